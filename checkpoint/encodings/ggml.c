#include "checkpoint/encodings/ggml.h"

#include "common/tensor/half.h"

#include <inttypes.h>

enum { SMALL = 32, LARGE = GGML_MAX_BLOCK }; /* weights in a block */

static float half_at(const uint8_t *bytes) {
    return fine_load(FINE_FP16, bytes);
}

/* ---- Codes ---- */

/* Fields of `bits`, in runs of `run` bytes. A run's bytes give their lowest fields to the first `run` codes,
 * their next fields to the next, and so on. Adds each field, moved up by `place` bits, to its code. */
static inline void add_fields(const uint8_t *restrict bytes, int run, int bits, int place, int count,
                              int8_t *restrict codes) {
    for (int8_t *end = codes + count; codes < end; bytes += run)
        for (int shift = 0; shift < 8; shift += bits, codes += run)
            for (int i = 0; i < run; i++)
                codes[i] = (int8_t)(codes[i] + ((bytes[i] >> shift & ((1 << bits) - 1)) << place));
}

static inline void start_nibbles(const uint8_t *bytes, int run, int lowest, int count, int8_t *codes) {
    memset(codes, lowest, (size_t)count);
    add_fields(bytes, run, 4, 0, count, codes);
}

/* Bit i of four bytes is the fifth bit of code i. */
static void add_fifth_bits(const uint8_t *restrict bytes, int8_t *restrict codes) {
    for (int i = 0; i < SMALL; i++)
        codes[i] = (int8_t)(codes[i] + ((bytes[i / 8] >> i % 8 & 1) << 4));
}

/* ---- Blocks of 32: a scale d, perhaps an offset m, and the codes ---- */

static FineScale scale_alone(const uint8_t *block) {
    return (FineScale){.scale = 1, .fine = half_at(block)};
}

static FineScale scale_and_offset(const uint8_t *block) {
    return (FineScale){1, half_at(block), 1, -half_at(block + 2)};
}

static void decode_q8_0(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_alone(block);
    memcpy(codes, block + 2, SMALL);
}

static void decode_q4_0(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_alone(block);
    start_nibbles(block + 2, 16, -8, SMALL, codes);
}

static void decode_q4_1(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_and_offset(block);
    start_nibbles(block + 4, 16, 0, SMALL, codes);
}

static void decode_q5_0(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_alone(block);
    start_nibbles(block + 6, 16, -16, SMALL, codes);
    add_fifth_bits(block + 2, codes);
}

static void decode_q5_1(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_and_offset(block);
    start_nibbles(block + 8, 16, 0, SMALL, codes);
    add_fifth_bits(block + 4, codes);
}

static void decode_iq4_nl(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = scale_alone(block);
    start_nibbles(block + 2, 16, 0, SMALL, codes);
}

static void decode_mxfp4(const uint8_t *block, int8_t *codes, FineScale *scales) {
    *scales = (FineScale){.scale = 1, .fine = fine_load(FINE_E8M0, block)};
    start_nibbles(block + 1, 16, 0, SMALL, codes);
}

/* ---- Blocks of 256: small integers multiply d and m, for each 16 or 32 weights ---- */

/* [16 pairs of nibbles][64 bytes of codes][d][m] */
static void decode_q2_k(const uint8_t *block, int8_t *codes, FineScale *scales) {
    float d = half_at(block + 80), m = half_at(block + 82);
    for (int j = 0; j < 16; j++)
        scales[j] = (FineScale){d, (float)(block[j] & 15), m, (float)(block[j] >> 4)};
    memset(codes, 0, LARGE);
    add_fields(block + 16, 32, 2, 0, LARGE, codes);
}

/* [32 bytes of third bits][64 of low bits][8 of the scales' low nibbles][4 of their top bits][d] */
static void decode_q3_k(const uint8_t *block, int8_t *codes, FineScale *scales) {
    int8_t multipliers[16];
    start_nibbles(block + 96, 8, -32, 16, multipliers);
    add_fields(block + 104, 4, 2, 4, 16, multipliers);
    float d = half_at(block + 108);
    for (int j = 0; j < 16; j++)
        scales[j] = (FineScale){.scale = d, .fine = multipliers[j]};
    memset(codes, -4, LARGE);
    add_fields(block + 32, 32, 2, 0, LARGE, codes);
    add_fields(block, 32, 1, 2, LARGE, codes);
}

/* [d][m][12 bytes with eight pairs of six bits]. The first four pairs are the low bits of eight bytes. The
 * others take their top bits from those bytes, and their low bits from the last four. */
static void decode_six_bit_scales(const uint8_t *block, FineScale *scales) {
    float d = half_at(block), m = half_at(block + 2);
    const uint8_t *own = block + 4, *minimums = block + 8, *rest = block + 12;
    for (int j = 0; j < 4; j++) {
        scales[j] = (FineScale){d, (float)(own[j] & 63), m, (float)(minimums[j] & 63)};
        scales[j + 4] = (FineScale){d, (float)((rest[j] & 15) | own[j] >> 6 << 4), m,
                                    (float)(rest[j] >> 4 | minimums[j] >> 6 << 4)};
    }
}

static void decode_q4_k(const uint8_t *block, int8_t *codes, FineScale *scales) {
    decode_six_bit_scales(block, scales);
    start_nibbles(block + 16, 32, 0, LARGE, codes);
}

static void decode_q5_k(const uint8_t *block, int8_t *codes, FineScale *scales) {
    decode_six_bit_scales(block, scales);
    start_nibbles(block + 48, 32, 0, LARGE, codes);
    add_fields(block + 16, 32, 1, 4, LARGE, codes);
}

/* [128 bytes of low nibbles][64 of top bits][16 signed multipliers][d] */
static void decode_q6_k(const uint8_t *block, int8_t *codes, FineScale *scales) {
    float d = half_at(block + 208);
    for (int j = 0; j < 16; j++)
        scales[j] = (FineScale){.scale = d, .fine = (int8_t)block[192 + j]};
    start_nibbles(block, 64, -32, LARGE, codes);
    add_fields(block + 128, 32, 2, 4, LARGE, codes);
}

/* [d][2 bytes of the scales' top bits][4 of their low nibbles][128 of codes] */
static void decode_iq4_xs(const uint8_t *block, int8_t *codes, FineScale *scales) {
    int8_t multipliers[8];
    start_nibbles(block + 4, 1, -32, 8, multipliers);
    add_fields(block + 2, 1, 2, 4, 8, multipliers);
    float d = half_at(block);
    for (int j = 0; j < 8; j++)
        scales[j] = (FineScale){.scale = d, .fine = multipliers[j]};
    start_nibbles(block + 8, 16, 0, LARGE, codes);
}

/* ---- The table ---- */

static const GgmlType TYPES[] = {
    [0] = {"F32", 1, 4, .dtype = DTYPE_FP32},
    [1] = {"F16", 1, 2, .dtype = DTYPE_FP16},
    [2] = {"Q4_0", SMALL, 18, DTYPE_INT4, {FINE_FP16, false}, decode_q4_0},
    [3] = {"Q4_1", SMALL, 20, DTYPE_INT4, {FINE_FP16, true}, decode_q4_1},
    [6] = {"Q5_0", SMALL, 22, DTYPE_INT5, {FINE_FP16, false}, decode_q5_0},
    [7] = {"Q5_1", SMALL, 24, DTYPE_INT5, {FINE_FP16, true}, decode_q5_1},
    [8] = {"Q8_0", SMALL, 34, DTYPE_INT8, {FINE_FP16, false}, decode_q8_0},
    [9] = {.name = "Q8_1"},
    [10] = {"Q2_K", LARGE, 84, DTYPE_INT2, {FINE_INT8, true}, decode_q2_k},
    [11] = {"Q3_K", LARGE, 110, DTYPE_INT3, {FINE_INT8, false}, decode_q3_k},
    [12] = {"Q4_K", LARGE, 144, DTYPE_INT4, {FINE_INT8, true}, decode_q4_k},
    [13] = {"Q5_K", LARGE, 176, DTYPE_INT5, {FINE_INT8, true}, decode_q5_k},
    [14] = {"Q6_K", LARGE, 210, DTYPE_INT6, {FINE_INT8, false}, decode_q6_k},
    [15] = {.name = "Q8_K"},
    [16] = {.name = "IQ2_XXS"},
    [17] = {.name = "IQ2_XS"},
    [18] = {.name = "IQ3_XXS"},
    [19] = {.name = "IQ1_S"},
    [20] = {"IQ4_NL", SMALL, 18, DTYPE_IQ4, {FINE_FP16, false}, decode_iq4_nl},
    [21] = {.name = "IQ3_S"},
    [22] = {.name = "IQ2_S"},
    [23] = {"IQ4_XS", LARGE, 136, DTYPE_IQ4, {FINE_INT8, false}, decode_iq4_xs},
    [24] = {.name = "I8"},
    [25] = {.name = "I16"},
    [26] = {"I32", 1, 4, .dtype = DTYPE_AUTO}, /* for tables of experts' numbers */
    [27] = {.name = "I64"},
    [28] = {.name = "F64"},
    [29] = {.name = "IQ1_M"},
    [30] = {"BF16", 1, 2, .dtype = DTYPE_BF16},
    [34] = {.name = "TQ1_0"},
    [35] = {.name = "TQ2_0"},
    [39] = {"MXFP4", SMALL, 17, DTYPE_MXFP4, {FINE_E8M0, false}, decode_mxfp4},
    [40] = {.name = "NVFP4"},
    [41] = {.name = "Q1_0"},
    [42] = {.name = "Q2_0"},
    [43] = {.name = "F8_E4M3"},
};

#define READ_TYPES "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL, IQ4_XS and MXFP4"

bool ggml_set_type(StoredTensor *tensor, uint32_t number, uint64_t *bytes, Error *err) {
    StoredText name = stored_text(tensor->name, strlen(tensor->name));
    const GgmlType *type = number < COUNT_OF(TYPES) ? &TYPES[number] : NULL;
    if (!type || !type->name)
        return error_input(err, "%s in %s has the unknown type %" PRIu32 "; " READ_TYPES " are read",
                           name.text, tensor->path, number);
    if (type->block_weights == 0)
        return error_input(err, "%s in %s has the type %s, which is not supported; " READ_TYPES " are",
                           name.text, tensor->path, type->name);
    int last = tensor->dimensions - 1;
    int64_t columns = last >= 0 ? tensor->shape[last] : 1;
    if (columns % type->block_weights)
        return error_input(err,
                           "%s in %s has rows of %" PRId64 " weights, but %s comes in blocks of %d. The file "
                           "is damaged; copy it again",
                           name.text, tensor->path, columns, type->name, type->block_weights);

    store_set_type(tensor, type->name);
    tensor->blocks = type->decode ? type : NULL;
    if (tensor->blocks)
        tensor->element_size = 1;
    int64_t elements = tensor->blocks ? columns / type->block_weights * type->block_bytes : columns;
    for (int i = last; i >= 0; i--) {
        tensor->strides[i] = i == last ? 1 : elements;
        elements *= i == last ? 1 : tensor->shape[i];
    }
    *bytes = (uint64_t)elements * tensor->element_size;
    return true;
}
