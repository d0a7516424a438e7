/* Whether a draft model can guess another model's tokens. It is only ever handed ids, so all that matters is
 * that each id stands for the same text in both. Their special tokens may have other names, and either may be
 * padded further. */
#pragma once

#include "common/error.h"

/* Each is a model's folder or GGUF file, and its adapter's folder or an empty text. */
typedef struct {
    const char *model, *adapter;
} TokenizerSource;

/* Reads both tokenizers. A refusal names the first difference. Two models that have none pass. */
bool tokenizer_check_draft(TokenizerSource target, TokenizerSource draft, Error *err);
