/* The tokenizer.json that a GGUF file's keys stand for. */
#pragma once

#include "text/gguf/styles.h"
#include "text/gguf/tokens.h"
#include "json/json.h"

/* Adds that file's members to the object `out`. */
bool gguf_pipeline_describe(const GgufFile *file, const GgufStyle *style, const GgufTokens *tokens,
                            json_t *out, Error *err);
