/* Gathers what a folder's several files say about its tokenizer into one recipe. */
#pragma once

#include "text/files.h"
#include "text/tokenizer/recipe.h"

/* Call recipe_free after a failure too. */
bool recipe_read(Recipe *recipe, const TextFiles *files, Error *err);

void recipe_free(Recipe *recipe);
