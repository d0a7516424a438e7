/* Packs and unpacks the rows of a matrix that has no fine scales. */
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/formats.cuh"

template <Dtype PRODUCT>
DEVICE uint4 load_codes(const PackedMatrix &matrix, size_t index, const uint32_t (&scales)[8]) {
    if (matrix.dtype == DTYPE_INT8 || matrix.dtype == DTYPE_FP8) {
        uint2 bytes = static_cast<const uint2 *>(matrix.values)[index];
        return matrix.dtype == DTYPE_INT8 ? dequantize_mixed<DTYPE_INT8, PRODUCT>(matrix, bytes, scales)
                                          : dequantize_mixed<DTYPE_FP8, PRODUCT>(matrix, bytes, scales);
    }
    uint2 nibbles = {static_cast<const uint32_t *>(matrix.values)[index]};
    return matrix.dtype == DTYPE_INT4 ? dequantize_mixed<DTYPE_INT4, PRODUCT>(matrix, nibbles, scales)
                                      : dequantize_mixed<DTYPE_NF4, PRODUCT>(matrix, nibbles, scales);
}

/* Eight weights in the product's type, from a column that is a multiple of 8. */
DEVICE uint4 load_weights(const PackedMatrix &matrix, int row, int column) {
    size_t index = ((size_t)row * matrix.stride + column) / 8;
    if (!matrix.scales)
        return static_cast<const uint4 *>(matrix.values)[index];
    const uint32_t *own = row_scales(matrix, row);
    uint32_t scales[8] = {own[group_of(matrix, column) * PANEL_ROWS]};
    UNROLLED(i, 7) {
        scales[i + 1] = matrix.mixed ? own[matrix.column_groups[column + i + 1] * PANEL_ROWS] : scales[0];
    }
    return matrix.product == DTYPE_BF16 ? load_codes<DTYPE_BF16>(matrix, index, scales)
                                        : load_codes<DTYPE_FP16>(matrix, index, scales);
}

static __global__ void embed(StepView step, PackedMatrix table, int first_token, Rows output) {
    int row = blockIdx.x, column = own_column(8), index = step.rows[row].token - first_token;
    if (column >= output.stride)
        return;
    Eight x = {};
    if (index >= 0 && index < table.rows)
        x = unpack_eight(table.product, load_weights(table, index, column));
    store_embedding(table, x, output, row, column);
}

cudaError_t launch_embed(const Queue *queue, StepView step, int rows, PackedMatrix table, int first_token,
                         Rows output) {
    if (table.fine.form.type)
        return launch_embed_fine(queue, step, rows, table, first_token, output);
    return launch_across(embed, queue, rows, output.stride, 8, step, table, first_token, output);
}

static __global__ void place_scales(PackedMatrix matrix, int first_row, int first_group, int count,
                                    const uint32_t *scales) {
    int index = own_column(1), group = first_group + index;
    if (index < count)
        row_scales(matrix, first_row + group / matrix.groups)[group % matrix.groups * PANEL_ROWS] =
            scales[index];
}

cudaError_t launch_place_scales(const Queue *queue, PackedMatrix matrix, size_t first, int count,
                                const PackedScale *scales) {
    return launch_across(place_scales, queue, 1, count, 1, matrix, int(first / matrix.groups),
                         int(first % matrix.groups), count, reinterpret_cast<const uint32_t *>(scales));
}
