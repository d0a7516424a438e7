/* The memory of a draft model, which rank 0 holds whole, and the limits of its passes. */
#pragma once

#include "engine/request.h"
#include "model/model.h"

/* Plain data, so that rank 0 can tell the other ranks. All 0 where there is no draft model. */
typedef struct {
    Dtype dtype;
    Limits limits;          /* with the most pages of KV cache that it could use */
    uint64_t weights, work; /* bytes */
    uint64_t page, state;   /* bytes of one page of its KV cache, and of all its recurrent state */
} DraftRoom;

/* The replica's dtype, except that quantized files stay as they are, and that others get no fewer than 8
 * bits: a small model bears rounding badly, and its weights hardly count beside the replica's. */
Dtype draft_dtype(const Model *draft, Dtype of_replica);

/* `context` and `requests` are the most that the replica may have. */
DraftRoom draft_room(const Model *draft, Dtype dtype, int context, int requests, int threads, bool on_gpu);

/* Its limits, given the pages that the budget has granted. */
Limits draft_limits(const DraftRoom *room, int pages);
