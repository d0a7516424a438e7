/* Where a model keeps its tokenizer.model, which both the tokenizer and a saved copy of the model need. */
#pragma once

#include "common/file.h"

#define TOKENIZER_MODEL_FILE "tokenizer.model"
#define TIKTOKEN_MODEL_FILE "tiktoken.model" /* Kimi's, which has only this name */

/* Mistral puts a version after the name, and Meta's first downloads keep one file above the models' folders.
 * `out` need not exist. */
bool tokenizer_file_find(const char *folder, Path *out, Error *err);
