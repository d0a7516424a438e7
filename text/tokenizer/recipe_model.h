/* The part of a recipe that a tokenizer.model gives, in either of its forms, or a tiktoken.model. */
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/recipe.h"

#define RECIPE_MODEL_MAX_BYTES (16 * MIB)

/* Sets the pipeline, the frame's flags and the config's default tokens. The config is read already. `name`
 * is the file's, and is static. */
bool recipe_model_read(Recipe *recipe, const char *name, Span file, Error *err);

/* Once the added tokens are gathered: those that the other files add are looked for in the raw text. */
bool recipe_model_finish(Recipe *recipe, Error *err);
