/* How a matrix lies on the GPU, and the kernels that pack and unpack it, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LANE_BITS = 128 }; /* of a row of weights, that a thread loads at once */

/* weight = (code - zero point) / code_divisor × scale. Only integers have zero points. */
typedef struct {
    uint16_t scale; /* in the product's type */
    union {
        uint16_t zero; /* in fp16: that of the unsigned codes, over the divisor */
        /* A bf16 has only 8 bits, so a byte refines it. Where a code has at most 4 bits, the byte is the
         * mantissa of a factor from 1 to 15/8, whose product with the code is exact. Otherwise the scale has
         * a remainder, of scale × (refinement - 128) × 2^REMAINDER_EXPONENT. */
        struct {
            uint8_t refinement, biased_zero; /* the zero point plus 128 */
        } bf16;
    };
} PackedScale;

enum { REMAINDER_EXPONENT = -15 };

/* In fp16 it makes the scale about as large as its weights, so that it is precise wherever they are. */
static inline int code_divisor(Dtype dtype, Dtype product) {
    if (product == DTYPE_BF16)
        return dtype == DTYPE_INT8 || dtype == DTYPE_INT4 ? 64 : 1;
    return dtype == DTYPE_FP8 ? 256 : dtype == DTYPE_INT8 ? 128 : dtype == DTYPE_INT4 ? 16 : 1;
}

/* What a matrix with fine scales has besides its codes. device/fine_formats.cuh says how they lie. */
typedef struct {
    FineForm form;
    void *fines, *coarse;
    int lead;      /* columns of padding before the first, which make each run begin with a fine group */
    int first_run; /* where its first run is among those that share a coarse scale */
} PackedFine;

/* [rows][stride], both padded, as cuBLAS takes floats. Codes are unsigned, and a low nibble comes first.
 * But a word of int4 has its even columns in its low half, so that one mask takes two neighbours.
 * With fine scales, `groups` counts a row's coarse scales, and the other fields about groups are not used. */
typedef struct {
    void *values;
    Dtype dtype;
    Dtype product; /* in which it meets its input: fp16 or bf16, or fp32 for a router */
    int rows, columns, stride;
    /* The rest is for codes: */
    PackedScale *scales; /* [panel][groups][8][2]: those of rows q and q + 8 are neighbours */
    int groups;
    int32_t *column_groups; /* [stride]; or NULL, and a column's group is column >> group_shift */
    int group_shift;
    bool mixed; /* a group may change within LANE_BITS */
    /* The low bytes of the levels in the product's type, then the high ones. An E2M1's are over its divisor.
     * iq4's levels need only the first, and have 128 added. */
    uint32_t level_bytes[2][LEVELS / 4];
    PackedFine fine;
} PackedMatrix;

/* ---- weight_rows.cu ---- */

cudaError_t launch_embed(const Queue *, StepView, int rows, PackedMatrix table, int first_token, Rows output);

/* Puts scales in their places. They start at `first`, counting as in [rows][groups]. */
cudaError_t launch_place_scales(const Queue *, PackedMatrix, size_t first, int count,
                                const PackedScale *scales);

/* ---- fine_rows.cu ---- */

/* One row's run, on its way to the GPU. */
typedef struct {
    uint8_t codes[FINE_RUN_COLUMNS];
    uint8_t fines[4], coarse[4]; /* in each, the scales and then the minimums */
} StagedRun;

/* How much of a StagedRun a form uses. */
typedef struct {
    int bits;                                  /* of a code */
    bool levels;                               /* the codes choose among some */
    int fines, fine_size, coarse, coarse_size; /* how many numbers, and the bytes of one */
} RunSizes;

/* Packs runs into their places. They start at `first`, counting as in [rows][runs]. */
cudaError_t launch_place_runs(const Queue *, PackedMatrix, RunSizes, size_t first, int count,
                              const StagedRun *staged);

/* launch_embed calls this for a matrix with fine scales. A table has no lead. */
cudaError_t launch_embed_fine(const Queue *, StepView, int rows, PackedMatrix table, int first_token,
                              Rows output);

#ifdef __cplusplus
}
#endif
