/* The part of a recipe that a tokenizer.model gives, in either of its forms. */
#pragma once

#include "text/fields.h"
#include "text/recipe.h"

#define RECIPE_MODEL_MAX_BYTES (16 * MIB)
#define RECIPE_MODEL_MAX_TOKEN_BYTES 256

/* Sets the pipeline, the frame's flags and the config's default tokens. The config is read already. */
bool recipe_model_read(Recipe *recipe, Span file, Error *err);

/* Once the added tokens are gathered: those that the other files add are looked for in the raw text. */
bool recipe_model_finish(Recipe *recipe, Error *err);

/* For the readers of the two forms, which find an empty vocabulary and no added tokens in the pipeline. */

/* Gives valid UTF-8 `spelling` the next id. `rank` is as bpe_load describes. */
bool recipe_model_add_token(Recipe *recipe, Span spelling, uint32_t rank, Error *err);

/* Makes a token special, and gives it a role such as "bos_token", or NULL, unless the config names another.
 */
bool recipe_model_add_special(Recipe *recipe, Span content, const char *role, Error *err);

/* Puts the members of `stages` in the pipeline, and releases it. NULL means that memory ran out. */
bool recipe_model_set_stages(Recipe *recipe, json_t *stages, Error *err);

#define error_damaged(err, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), recipe_model_blame(err), error_false())
void recipe_model_blame(Error *err);
