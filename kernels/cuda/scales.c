/* Rounds scales and levels to the type of a matrix's product, as matrix_kernels.h describes them. */
#include "common/tensor/half.h"
#include "kernels/cuda/state.h"

#include <math.h>

/* bf16's leaves room for any level and divisor. */
float cuda_largest_weight(Dtype product) {
    return product == DTYPE_BF16 ? 0x1p117f : 65504;
}

bool cuda_refuse_range(Dtype product, Error *err) {
    if (product == DTYPE_BF16)
        return error_input(err, "a scale is too large for bf16, so the weights are damaged. Check them with "
                                "`llm-cluster inspect`");
    return error_input(err,
                       "a weight is too large for fp16, in which a GPU multiplies this quantized model. Set "
                       "\"dtype\" to \"bfloat16\" in its config.json, or use --dtype bf16");
}

int cuda_code_offset(Dtype dtype) {
    return dtype_has_levels(dtype) || dtype == DTYPE_FP8 ? 0 : 1 << (dtype_bits(dtype) - 1);
}

/* Of the eight factors, takes that whose product with a bf16 comes nearest. The first is 1, so a scale that
 * is a bf16 already stays exact. */
static void split_into_factors(float scale, int factors, PackedScale *out) {
    float least = INFINITY;
    for (int eighths = 0; eighths < factors; eighths++) {
        float factor = 1 + (float)eighths / 8;
        uint16_t other = bf16_from_float(scale / factor);
        float error = fabsf(bf16_to_float(other) * factor - scale);
        if (error < least) {
            least = error;
            out->scale = other;
            out->bf16.refinement = (uint8_t)(eighths << 4);
        }
    }
}

static void split_into_terms(float scale, PackedScale *out) {
    out->scale = bf16_from_float(scale);
    float kept = bf16_to_float(out->scale), share = kept == 0 ? 0 : (scale - kept) / kept;
    float biased = share * (1 << -REMAINDER_EXPONENT) + 128.5f;
    out->bf16.refinement = (uint8_t)MAX(0, MIN(biased, UINT8_MAX));
}

bool cuda_pack_scale(const PackedMatrix *packed, float scale, int zero_point, PackedScale *out) {
    float divisor = (float)code_divisor(packed->dtype, packed->product);
    int zero = cuda_code_offset(packed->dtype) + zero_point;
    scale *= divisor;
    if (!(fabsf(scale) <= cuda_largest_weight(packed->product) / 2))
        return false;
    if (packed->product == DTYPE_FP16) {
        *out = (PackedScale){fp16_from_float(scale), .zero = fp16_from_float((float)zero / divisor)};
        return true;
    }
    out->bf16.biased_zero = (uint8_t)(zero_point + 128);
    /* A zero far outside the codes leaves a factor no bits. */
    bool has_room = zero >= -1 && zero <= 16;
    if (packed->dtype == DTYPE_INT4 || packed->dtype == DTYPE_FP8)
        split_into_factors(scale, has_room ? 8 : 1, out);
    else
        split_into_terms(scale, out);
    return true;
}

void cuda_pack_levels(PackedMatrix *packed, const float *levels, float divisor) {
    for (int code = 0; code < LEVELS; code++) {
        float level = levels[code] / divisor;
        uint32_t bits = packed->product == DTYPE_BF16 ? bf16_from_float(level) : fp16_from_float(level);
        packed->level_bytes[0][code / 4] |= (bits & 0xff) << code % 4 * 8;
        packed->level_bytes[1][code / 4] |= (bits >> 8) << code % 4 * 8;
    }
}
