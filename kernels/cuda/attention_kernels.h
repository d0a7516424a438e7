/* The kernels of plain attention, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* [page][head][keys, values][PAGE_TOKENS][stride], in the activations' type. */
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

/* ---- attention.cu and attention_wide.cu ---- */

enum { TENSOR_CORE_HEAD_SIZE = 256 }; /* a warp's registers hold the sums of no larger head */

typedef struct {
    Rows qkv, slopes, sinks, output;
    PagedCache cache;
    int heads, group, group_offset, window;
    float scale;
} Attention;
cudaError_t attention_prepare(void);
/* `context` is the longest that any step will have. */
cudaError_t launch_attend_decode(const Queue *, StepView, Range runs, int context, const Attention *);
cudaError_t launch_attend_prefill(const Queue *, StepView, Range runs, const Attention *);
/* For larger heads, in prefill and in decode. */
cudaError_t launch_attend_wide(const Queue *, StepView, int rows, const Attention *);
size_t attention_scratch_bytes(const Queue *);

#ifdef __cplusplus
}
#endif
