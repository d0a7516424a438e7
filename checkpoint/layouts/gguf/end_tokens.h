/* The tokens that end an answer. A GGUF file has keys for three of them, where a generation_config.json may
 * have listed more, so others are known by their text. */
#pragma once

#include "gguf/header.h"
#include "json/json.h"

/* Appends their ids to a list, some perhaps twice. */
bool gguf_end_tokens(const GgufFile *file, json_t *ids, Error *err);
