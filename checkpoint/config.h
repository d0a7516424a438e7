/* Reads a Hugging Face folder's config.json, old or new, and its generation_config.json. What a config leaves
 * out gets transformers' default, but for the main sizes, which it must give. */
#pragma once

#include "model/families/family.h"
#include "json/json.h"

/* A key of ours, for files that were made from bf16 where "dtype" does not say so. */
#define CONFIG_ORIGINAL_DTYPE "original_dtype"

#define CONFIG_MAX_BYTES (16 * MIB)

/* Refuses, by name, a family or an option that would change the maths and is not built. */
bool config_read(const char *folder, Model *out, Error *err);

/* The same for a layout that has put its own config in config.json's terms. `source` is for messages. */
bool config_parse(const char *folder, const json_t *config, const char *source, Model *out, Error *err);
