/* Fine scales: a narrow number for each 16 or 32 weights of a row, under a wider one that many share. They
 * keep GGUF's types, MXFP4 and NVFP4 exactly, in about the bytes that their files take:
 *
 *     weight = level × (scale × fine) - minimum_scale × fine_minimum
 *
 * The level is levels[code] for a type that has levels, and otherwise the code. Codes count from 0 in a form
 * with levels or minimums, and otherwise from -2^(bits - 1).
 *
 *     Stored as          dtype        fine  minimums    Stored as     dtype  fine  minimums
 *     Q8_0               int8         fp16              Q3_K          int3   int8
 *     Q4_0, Q5_0         int4, int5   fp16              Q6_K          int6   int8
 *     Q4_1, Q5_1         int4, int5   fp16  yes         IQ4_NL        iq4    fp16
 *     Q4_K, Q5_K         int4, int5   int8  yes         IQ4_XS        iq4    int8
 *     Q2_K               int2         int8  yes         MXFP4, NVFP4  same   e8m0, e4m3
 *
 * Fine groups are counted from column 0 of the whole matrix, so a cut may fall inside one. */
#pragma once

#include "common/base.h"
#include "common/tensor/dtype.h"

typedef enum {
    FINE_NONE,
    FINE_FP16, /* under scales of 1 */
    FINE_INT8, /* under scales that fp16 holds exactly */
    FINE_E8M0, /* under scales of 1 */
    FINE_E4M3, /* under fp32 scales */
    FINE_TYPES,
} FineType;

typedef struct {
    FineType type;
    bool minimums;
} FineForm;

enum {
    FINE_RUN_COLUMNS = 32, /* a backend pads a segment's codes to a multiple of this */
    COARSE_COLUMNS = 128,  /* the two scales may change only at multiples of this, in the whole matrix */
};

/* Of one fine group, on its way to a backend. The minimum's two are 0 in a form without them. */
typedef struct {
    float scale, fine;
    float minimum_scale, fine_minimum;
} FineScale;

/* Whether it is one of the table's. */
bool fine_form_exists(Dtype dtype, FineForm form);

/* In a fine group. */
static inline int fine_columns(Dtype dtype) {
    bool is_short = dtype == DTYPE_INT2 || dtype == DTYPE_INT3 || dtype == DTYPE_INT6 || dtype == DTYPE_NVFP4;
    return is_short ? 16 : 32;
}

/* What makes a code count from 0. */
static inline int fine_code_bias(Dtype dtype, FineForm form) {
    return form.minimums || dtype_has_levels(dtype) ? 0 : 1 << (dtype_bits(dtype) - 1);
}

/* A form with minimums holds two of each kind of scale. */
static inline int fine_copies(FineForm form) {
    return form.minimums ? 2 : 1;
}

/* The bytes that hold a `fine` or a `fine_minimum`. */
static inline size_t fine_size(FineType type) {
    return type == FINE_FP16 ? 2 : 1;
}

/* The bytes that hold a `scale` or a `minimum_scale`: none, an fp16's or an fp32's. */
static inline size_t fine_scale_size(FineType type) {
    return type == FINE_INT8 ? 2 : type == FINE_E4M3 ? 4 : 0;
}

/* A `fine` or a `fine_minimum` in its fine_size bytes, and back. Both are exact. Stored bits that stand for
 * NaN give NaN. */
void fine_store(FineType type, float value, void *out);
float fine_load(FineType type, const void *from);

/* The same for a `scale` or a `minimum_scale`, in its fine_scale_size bytes. */
void fine_store_scale(FineType type, float value, void *out);
float fine_load_scale(FineType type, const void *from);

/* That hold the fine scales and minimums of FINE_RUN_COLUMNS of one row. */
static inline size_t fine_run_scale_size(Dtype dtype, FineForm form) {
    return (size_t)(FINE_RUN_COLUMNS / fine_columns(dtype) * fine_copies(form)) * fine_size(form.type);
}

/* The same with their codes. */
static inline size_t fine_run_size(Dtype dtype, FineForm form) {
    return fine_run_scale_size(dtype, form) + (size_t)(FINE_RUN_COLUMNS * dtype_bits(dtype) / 8);
}

static inline float fine_weight(float level, FineScale scale) {
    return level * (scale.scale * scale.fine) - scale.minimum_scale * scale.fine_minimum;
}
