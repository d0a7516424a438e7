/* SentencePiece's tokenizer.model, for BPE: a protobuf message of pieces with scores, and the settings. */
#pragma once

#include "text/tokenizer/recipe_build.h"

#define SENTENCEPIECE_SPACE "\u2581"
#define SENTENCEPIECE_MAX_PIECES (1 << 20)

/* A file that is no whole model is no error: `*is_model` is then false, and the recipe is as it was. */
bool sentencepiece_read(Recipe *recipe, Span file, bool *is_model, Error *err);
