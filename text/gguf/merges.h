/* The "merges" of a tokenizer.json, from a GGUF file. `vocabulary` maps the tokens' spellings to their ids.
 * The caller owns the result, which is NULL after a failure. */
#pragma once

#include "text/gguf/tokens.h"
#include "json/json.h"

#define GGUF_MAX_MERGES_BYTES (64 * MIB)
#define GGUF_MAX_SCORED_BYTES 256 /* finding a token's merges takes the square of its length */

/* Those that the file lists. */
json_t *gguf_merges_read(const GgufFile *file, const json_t *vocabulary, Error *err);

/* Those that SentencePiece's scores stand for, in the order that transformers gives them. */
json_t *gguf_merges_derive(const GgufFile *file, const GgufTokens *tokens, json_t *vocabulary, Error *err);
