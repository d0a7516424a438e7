/* SentencePiece's tokenizer.model, for BPE: a protobuf message of pieces with scores, and the settings. */
#pragma once

#include "text/recipe_model.h"

#define SENTENCEPIECE_MAX_PIECES (1 << 20)

bool sentencepiece_read(Recipe *recipe, Span file, Error *err);
