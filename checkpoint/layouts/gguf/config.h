/* A GGUF model as a config.json, so that each family's own parser reads it, and `reshard` can save it. */
#pragma once

#include "json/json.h"

/* `path` is the model's first file. The caller owns the result. */
json_t *gguf_config(const char *path, Error *err);
