/* Llama 3's tokenizer.model and Kimi's tiktoken.model: on each line, a token in base64 and its id, which is
 * also its rank. */
#pragma once

#include "text/tokenizer/recipe_build.h"

#define KIMI_RESERVED_IDS 256

bool tiktoken_detect(Span file);

bool tiktoken_read_llama3(Recipe *recipe, Span file, Error *err);

/* The pipeline's added tokens are then the KIMI_RESERVED_IDS that follow the list. */
bool tiktoken_read_kimi(Recipe *recipe, Span file, Error *err);

/* Whether a tokenizer_config.json, which may be NULL, names the class of Kimi's tokenizer. */
bool tiktoken_has_kimi_class(const json_t *config);
