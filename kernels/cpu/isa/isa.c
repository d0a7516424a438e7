#include "kernels/cpu/isa/isa.h"

const CpuKernels KERNEL(kernels) = {
    .name = ISA_NAME,
    .int8_tile_rows = INT8_TILE_ROWS,
    .group_bytes = sizeof(Group),
    .quantize = KERNEL(quantize),
    .matmul_int8 = KERNEL(matmul_int8),
    .matmul_float = KERNEL(matmul_float),
    .store = KERNEL(store),
    .attend = KERNEL(attend),
    .add = KERNEL(add),
    .norm = KERNEL(norm),
    .activate = KERNEL(activate),
    .maximum = KERNEL(maximum),
    .exponentials = KERNEL(exponentials),
};
