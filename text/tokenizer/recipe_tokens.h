/* The part of a recipe that four files share: the added and special tokens. */
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/recipe.h"

/* Fills `recipe->added_tokens` from its pipeline and its config, and from `legacy_ids`, which is
 * added_tokens.json or NULL. */
bool recipe_gather_tokens(Recipe *recipe, json_t *legacy_ids, Error *err);

/* The text of a token, which the files give as a string or as an object with a "content". */
Span recipe_token_content(const json_t *token);

/* Whether the config's member `key` names a special token, as bos_token and image_token do. */
bool recipe_is_role(const char *key);
