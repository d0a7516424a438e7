/* The methods that transformers and vLLM name after their formats: fp8, mxfp8, fbgemm_fp8 and mxfp4. */
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/minifloats.h"

#include <strings.h>

static void read_with_block(ConfigReader *reader, ScaleBlock usual, Quantization *out) {
    const char *format = key_text(reader, "fmt", "e4m3"), *scales = key_text(reader, "scale_fmt", "float"),
               *experts = key_text(reader, "expert_dtype", "fp8");
    if (strcasecmp(format, "e4m3") != 0 && strcasecmp(format, "e4m3fn") != 0 &&
        strcasecmp(format, "float8_e4m3fn") != 0)
        key_fail(reader, "fp8 in the format \"%s\" is not supported; e4m3 is", format);
    if (strcasecmp(scales, "float") != 0 && strcasecmp(scales, "ue8m0") != 0)
        key_fail(reader, "fp8 with the \"scale_fmt\" \"%s\" is not supported; float and ue8m0 are", scales);
    if (strcasecmp(experts, "fp4") == 0)
        out->experts = minifloats_allow_fp4(DTYPE_MXFP4, out);
    else if (strcasecmp(experts, "fp8") != 0)
        key_fail(reader, "the \"expert_dtype\" \"%s\" is not supported; fp8 and fp4 are", experts);
    out->storage =
        minifloats_allow_fp8(reader, minifloats_read_block(reader, "weight_block_size", usual), out);
}

/* Without the key, vLLM takes no block and transformers takes its usual one, so the scales' shape decides. */
static void read_fp8(ConfigReader *reader, Quantization *out) {
    read_with_block(reader, NO_BLOCK, out);
    if (!json_object_get(reader->object, "weight_block_size"))
        minifloats_allow_fp8(reader, (ScaleBlock){128, 128}, out);
}

static void read_fbgemm_fp8(ConfigReader *reader, Quantization *out) {
    read_with_block(reader, NO_BLOCK, out);
}

static void read_mxfp8(ConfigReader *reader, Quantization *out) {
    read_with_block(reader, MX_BLOCK, out);
}

/* gpt-oss quantizes only its experts. */
static void read_mxfp4(ConfigReader *reader, Quantization *out) {
    (void)reader;
    out->experts = minifloats_allow_fp4(DTYPE_MXFP4, out);
}

const Method METHOD_FP8 = {"fp8", read_fp8, {MINIFLOAT_SCALES}, minifloats_describe};
const Method METHOD_FBGEMM_FP8 = {"fbgemm_fp8", read_fbgemm_fp8, {"weight_scale"}, minifloats_describe};
const Method METHOD_MXFP8 = {"mxfp8", read_mxfp8, {MINIFLOAT_SCALES}, minifloats_describe};
const Method METHOD_MXFP4 = {"mxfp4", read_mxfp4, {"blocks", "scales"}, minifloats_describe};
