/* For the readers of tokenizer.model's two forms, which find an empty vocabulary and no added tokens in the
 * pipeline. */
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/recipe.h"

#define RECIPE_MODEL_MAX_TOKEN_BYTES 256

/* Gives valid UTF-8 `spelling` the next id. `rank` is as bpe_load describes. */
bool recipe_add_token(Recipe *recipe, Span spelling, uint32_t rank, Error *err);

/* Makes a token special, and gives it a role such as "bos_token", or NULL, unless the config names another.
 */
bool recipe_add_special(Recipe *recipe, Span content, const char *role, Error *err);

/* Puts the members of `stages` in the pipeline, and releases it. NULL means that memory ran out. */
bool recipe_set_stages(Recipe *recipe, json_t *stages, Error *err);

#define error_damaged(err, ...) (error_set(err, ERROR_INPUT, __VA_ARGS__), recipe_blame(err), error_false())
void recipe_blame(Error *err);
