/* The tokens that a model expects around a prompt, such as BOS. */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/recipe.h"

#define FRAME_MAX_IDS 16

typedef struct {
    int32_t ids[FRAME_MAX_IDS];
    size_t count;
} FrameSide;

/* Starts as {0}. */
typedef struct {
    FrameSide before, after;
} Frame;

/* From the recipe's post-processor, or from its add_bos and add_eos. Ids must be below `size`. */
bool frame_load(Frame *frame, const Recipe *recipe, const AddedTokens *added, int32_t size, Error *err);

static inline Span frame_side_bytes(const FrameSide *side) {
    return (Span){(const char *)side->ids, side->count * sizeof *side->ids};
}
