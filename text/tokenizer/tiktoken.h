/* Llama 3's tokenizer.model: on each line, a token in base64 and its id, which is also its rank. */
#pragma once

#include "text/tokenizer/recipe_build.h"

bool tiktoken_detect(Span file);

bool tiktoken_read(Recipe *recipe, Span file, Error *err);
