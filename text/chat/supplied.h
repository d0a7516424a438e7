/* The templates in supplied/, which stand in for Python code that a model's folder has. */
#pragma once

#include "text/buffer.h"

/* The chat template of a model of this type that has none of its own; empty for most types. */
Span supplied_chat_template(Span model_type);

/* Writes the variable `tools` as Kimi K2.5's tokenizer does for its chat template. */
Span supplied_kimi_tools(void);
