/* The text that a command works on. A path of "-" is stdin. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* As file_read_text. The caller frees `out->data`, on failure too. */
bool input_read(const char *path, size_t limit, Bytes *out, Error *err);

/* For messages. */
const char *input_name(const char *path);

/* Opens the tokenizer of `model`, which is as --model gives it. */
Tokenizer *input_open_tokenizer(const char *model, Error *err);

/* The tokens of a whole text, as a prompt with Unix line ends. The caller frees `out->ids`. */
bool input_read_tokens(const char *model, const char *path, TokenIds *out, Error *err);
