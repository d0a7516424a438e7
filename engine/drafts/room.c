#include "engine/drafts/room.h"

#include "engine/drafts/policy.h"
#include "engine/drafts/shadow.h"
#include "engine/footprint.h"
#include "engine/step.h"

enum {
    PASS_ROWS = 128,
    MOST_CACHED_TOKENS = 1 << 16,
    MOST_RECURRENT_REQUESTS = 8, /* whose state may take tens of megabytes each */
};

/* It has a backend of its own, with another workspace for cuBLAS and another buffer for uploads. */
#define GPU_BACKEND_BYTES (GPU_SCRATCH_BYTES + 64 * MIB)

Dtype draft_dtype(const Model *draft, Dtype of_replica) {
    Dtype stored = model_stored_dtype(draft);
    if (dtype_is_quantized(stored))
        return stored;
    return dtype_is_quantized(of_replica) ? DTYPE_INT8 : of_replica;
}

static Limits widest_limits(const Model *draft, int context, int requests) {
    bool is_recurrent = footprint_is_recurrent(draft);
    Limits limits = {.vocabulary = draft->vocabulary,
                     .max_context = MIN(MIN(context, draft->context), MOST_CACHED_TOKENS),
                     .max_batch_tokens = PASS_ROWS,
                     .max_requests = MIN(requests, is_recurrent ? MOST_RECURRENT_REQUESTS : FULL_BATCH - 1)};
    limits.kv_pages = MIN(limits.max_requests * CEIL_DIV(limits.max_context, PAGE_TOKENS),
                          MOST_CACHED_TOKENS / PAGE_TOKENS);
    limits.state_slots = is_recurrent ? limits.max_requests * SHADOW_SLOTS : 0;
    return limits;
}

DraftRoom draft_room(const Model *draft, Dtype dtype, int context, int requests, int threads, bool on_gpu) {
    Shard shard = shard_of_everything(draft);
    DraftRoom room = {.dtype = dtype,
                      .limits = widest_limits(draft, context, requests),
                      .weights = shard_weight_bytes(draft, &shard, dtype)};
    room.work = footprint_work_bytes(draft, &shard, &room.limits, threads, on_gpu) +
                step_bytes_without_pages(&room.limits) + (on_gpu ? GPU_BACKEND_BYTES : 0);
    room.page = step_bytes_a_page();
    for (StateKind kind = 0; kind < STATE_KINDS; kind++)
        room.page += footprint_page_bytes(draft, &shard, kind, dtype, on_gpu);
    room.state = footprint_slot_bytes(draft, &shard) * (uint64_t)room.limits.state_slots;
    return room;
}

Limits draft_limits(const DraftRoom *room, int pages) {
    Limits limits = room->limits;
    limits.kv_pages = pages;
    limits.max_context = MIN(limits.max_context, pages * PAGE_TOKENS);
    return limits;
}
