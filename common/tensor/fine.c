#include "common/tensor/fine.h"

#include "common/tensor/minifloat.h"

#include <math.h>

bool fine_form_exists(Dtype dtype, FineForm form) {
    bool in_blocks = form.type == FINE_INT8, alone = form.type == FINE_FP16;
    switch (dtype) {
    case DTYPE_INT8: return alone && !form.minimums;
    case DTYPE_INT4:
    case DTYPE_INT5: return alone || (in_blocks && form.minimums);
    case DTYPE_INT2: return in_blocks && form.minimums;
    case DTYPE_INT3:
    case DTYPE_INT6: return in_blocks && !form.minimums;
    case DTYPE_IQ4: return (alone || in_blocks) && !form.minimums;
    case DTYPE_MXFP4: return form.type == FINE_E8M0 && !form.minimums;
    case DTYPE_NVFP4: return form.type == FINE_E4M3 && !form.minimums;
    default: return false;
    }
}

void fine_store(FineType type, float value, void *out) {
    uint16_t half;
    switch (type) {
    case FINE_FP16:
        half = fp16_from_float(value);
        memcpy(out, &half, sizeof half);
        break;
    case FINE_E8M0: *(uint8_t *)out = e8m0_from_float(value); break;
    case FINE_E4M3: *(uint8_t *)out = e4m3_from_float(value); break;
    default: *(int8_t *)out = (int8_t)value;
    }
}

float fine_load(FineType type, const void *from) {
    uint8_t byte = *(const uint8_t *)from;
    uint16_t half;
    switch (type) {
    case FINE_FP16: memcpy(&half, from, sizeof half); return fp16_to_float(half);
    case FINE_E8M0: return e8m0_is_nan(byte) ? NAN : e8m0_to_float(byte);
    case FINE_E4M3: return e4m3_is_nan(byte) ? NAN : e4m3_to_float(byte);
    default: return (int8_t)byte;
    }
}

void fine_store_scale(FineType type, float value, void *out) {
    if (fine_scale_size(type) == sizeof value)
        memcpy(out, &value, sizeof value);
    else if (fine_scale_size(type) > 0)
        fine_store(FINE_FP16, value, out);
}

float fine_load_scale(FineType type, const void *from) {
    float value = 1;
    if (fine_scale_size(type) == sizeof value)
        memcpy(&value, from, sizeof value);
    else if (fine_scale_size(type) > 0)
        value = fine_load(FINE_FP16, from);
    return value;
}
