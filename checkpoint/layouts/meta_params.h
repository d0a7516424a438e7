/* Meta's and Mistral's params.json, in the terms of config.json. */
#pragma once

#include "json/json.h"

/* The caller owns the result. It has no "vocab_size" where the file leaves that to the weights. */
json_t *meta_params_read(const char *path, Error *err);
