#include "common/dtype.h"

const char *dtype_name(Dtype dtype) {
    static const char *const NAMES[] = {[DTYPE_AUTO] = "auto",
                                        [DTYPE_FP32] = "fp32",
                                        [DTYPE_FP16] = "fp16",
                                        [DTYPE_BF16] = "bf16",
                                        [DTYPE_INT8] = "int8"};
    return NAMES[dtype];
}
