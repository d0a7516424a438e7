/* The model and the text that a command works on. A path of "-" is stdin. */
#pragma once

#include "checkpoint/paths.h"
#include "common/settings/settings.h"
#include "text/tokenizer/tokenizer.h"

/* As file_read_text. The caller frees `out->data`, on failure too. */
bool input_read(const char *path, size_t limit, Bytes *out, Error *err);

/* For messages. */
const char *input_name(const char *path);

/* model_paths_find for a command that loads the weights. It logs an adapter that will be merged. */
bool input_find_model(const Settings *settings, ModelPaths *out, Error *err);

Tokenizer *input_open_tokenizer(const Settings *settings, Error *err);

/* The tokens of a whole text, as a prompt with Unix line ends. The caller frees `out->ids`. */
bool input_read_tokens(const Settings *settings, const char *path, TokenIds *out, Error *err);
