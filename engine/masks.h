/* Which tokens a request may choose at a position: those that its constraint allows, less those that would
 * end it before its min_tokens. */
#pragma once

#include "engine/request.h"
#include "model/model.h"

/* Starts as {0} but for the model. Its owner frees `words`. */
typedef struct {
    const Model *model;
    uint32_t *words; /* `room` masks, one after another */
    int room;
} Masks;

/* Whether the token at this position has a mask. If so, those of all the output before it have one too. */
bool masks_apply_at(const Request *request, int position);

/* Makes the mask of a position, if it has one, at a place in `masks`. Any constraint must stand just before
 * that position. */
bool masks_make(Masks *masks, int place, const Request *request, int position, Error *err);

const uint32_t *masks_at(const Masks *masks, int place);
