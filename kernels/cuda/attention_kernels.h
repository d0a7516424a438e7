/* The kernels of plain attention, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* [page][head][keys, values][PAGE_TOKENS][stride], in the activations' type. Values are finite: where
 * one would not be, its key is NaN. */
typedef struct {
    uint16_t *data;
    int heads, head_size, stride;
    StateKind kind;
} PagedCache;

/* ---- store.cu ---- */

typedef struct {
    Rows qkv, query_norm, key_norm, angles;
    PagedCache cache;
    int heads;
    float epsilon;
    RotaryPairing pairing;
    bool norms_values;
} RotateStore;
cudaError_t launch_rotate_store(const Queue *, StepView, int rows, const RotateStore *);

/* ---- attention_decode.cu, attention_prefill.cu and attention_wide.cu ---- */

enum { TENSOR_CORE_HEAD_SIZE = 256 }; /* a warp's registers hold the sums of no larger head */

typedef struct {
    Rows qkv, slopes, sinks, output;
    PagedCache cache;
    int heads, group, group_offset, window;
    float scale;
} Attention;

/* A BatchSequence with one kind of pages, which is one load. */
typedef struct __attribute__((aligned(16))) {
    int32_t row, count, position, pages;
} ListedSequence;

/* The sequences that one launch attends for, in the step's copy. Empty ones may follow the others. */
typedef struct {
    const ListedSequence *sequences;
    int count;
    const int32_t *page_tables;
} AttentionList;

/* For sequences of at most 1 + MAX_DRAFT_ROWS rows. It also does `store`, unless that is NULL, but leaves the
 * queries in qkv as they were. The launch does not depend on what is in the list. */
cudaError_t launch_attend_decode(const Queue *, AttentionList, const Attention *, const RotateStore *store);
cudaError_t attend_decode_prepare(void);
size_t attend_decode_scratch_bytes(const Queue *);

/* The longest contexts must come first. `on_host` has the same sequences. It may take two launches. */
cudaError_t launch_attend_prefill(const Queue *, AttentionList, const ListedSequence *on_host,
                                  const Attention *);
cudaError_t attend_prefill_prepare(void);
size_t attend_prefill_scratch_bytes(const Queue *);

/* For larger heads, in prefill and in decode. */
cudaError_t launch_attend_wide(const Queue *, StepView, int rows, const Attention *);

#ifdef __cplusplus
}
#endif
