/* Makes, from a GGUF file's keys, the files that a model's folder has for its tokenizer and its chat
 * templates. They are in transformers' forms, so the rest of text/ knows nothing of GGUF, and a folder that
 * holds them tokenizes and renders chats as the GGUF file does. text_files_read gives them all for a model's
 * path. */
#pragma once

#include "gguf/header.h"

/* Gives the text of the file `name`, followed by a NUL, and the caller frees it. The keys can make
 * tokenizer.json, tokenizer_config.json, generation_config.json, chat_template.jinja and
 * additional_chat_templates/tool_use.jinja. `out` is {0} for any other name, and where the keys are absent.
 */
bool gguf_convert_text(const GgufFile *file, const char *name, Bytes *out, Error *err);
