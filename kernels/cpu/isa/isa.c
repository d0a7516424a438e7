#include "kernels/cpu/isa/isa.h"

const CpuKernels KERNEL(kernels) = {
    .name = ISA_NAME,
    .integer_tile_rows = INTEGER_TILE_ROWS,
    .group_bytes = sizeof(Group),
    .quantize = KERNEL(quantize),
    .gather = KERNEL(gather),
    .matmul = {[MATMUL_FLOAT] = KERNEL(matmul_float),
               [MATMUL_INTEGER] = KERNEL(matmul_integer),
               [MATMUL_DEQUANTIZE] = KERNEL(matmul_dequantize)},
    .store = KERNEL(store),
    .attend = KERNEL(attend),
    .add = KERNEL(add),
    .scale = KERNEL(scale),
    .norm = KERNEL(norm),
    .square_heads = KERNEL(square_heads),
    .norm_heads = KERNEL(norm_heads),
    .activate = KERNEL(activate),
    .maximum = KERNEL(maximum),
    .exponentials = KERNEL(exponentials),
    .sigmoids = KERNEL(sigmoids),
    .sum_below = KERNEL(sum_below),
};
