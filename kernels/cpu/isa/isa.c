#include "kernels/cpu/isa/isa.h"

const CpuKernels KERNEL(kernels) = {
    .name = ISA_NAME,
    .integer_tile_rows = INTEGER_TILE_ROWS,
    .group_bytes = sizeof(Group),
    .quantize = KERNEL(quantize),
    .matmul = {[MATMUL_FLOAT] = KERNEL(matmul_float),
               [MATMUL_INTEGER] = KERNEL(matmul_integer),
               [MATMUL_DEQUANTIZE] = KERNEL(matmul_dequantize)},
    .store = KERNEL(store),
    .attend = KERNEL(attend),
    .add = KERNEL(add),
    .norm = KERNEL(norm),
    .activate = KERNEL(activate),
    .maximum = KERNEL(maximum),
    .exponentials = KERNEL(exponentials),
    .sum_below = KERNEL(sum_below),
};
