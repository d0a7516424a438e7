/* Which of a model's text files come from its adapter's folder, for the tokenizer and for a saved copy. */
#pragma once

#include <stdbool.h>

/* Whether the file `name`, such as "tokenizer.json", is to be looked for in `adapter` instead of with the
 * base model. `adapter` may be NULL or empty, for none. */
bool adapter_text_decides(const char *adapter, const char *name);
