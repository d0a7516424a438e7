#include "common/tensor/weights.h"

size_t dtype_size(Dtype dtype) {
    return (size_t)CEIL_DIV(dtype_bits(dtype), 8);
}

int matrix_unit_end(const MatrixShape *shape, int begin) {
    int left = shape->unit ? shape->unit - (shape->first_column + begin) % shape->unit : shape->columns;
    return MIN(begin + left, shape->columns);
}

int matrix_segment_end(const MatrixShape *shape, int begin) {
    int column = shape->first_column + begin, unit_end = matrix_unit_end(shape, begin);
    if (shape->fine.type) {
        int group = fine_columns(shape->dtype), stop = column % group ? group : COARSE_COLUMNS;
        return MIN(begin + stop - column % stop, unit_end);
    }
    int left = SEGMENT_COLUMNS - (shape->unit ? column % shape->unit : column) % SEGMENT_COLUMNS;
    if (shape->scale_columns)
        left = MIN(left, shape->scale_columns - column % shape->scale_columns);
    return MIN(begin + left, unit_end);
}

int matrix_segments(const MatrixShape *shape) {
    int count = 0;
    for (int column = 0; column < shape->columns; column = matrix_segment_end(shape, column))
        count++;
    return count;
}

int matrix_groups(const MatrixShape *shape) {
    if (!dtype_is_quantized(shape->dtype) || shape->fine.type || shape->columns == 0)
        return 0;
    return shape->scattered_groups ? shape->scattered_groups : matrix_segments(shape);
}

int matrix_fine_groups(const MatrixShape *shape) {
    return shape->fine.type && shape->columns > 0 ? matrix_fine_group(shape, shape->columns - 1) + 1 : 0;
}

static uint64_t fine_row_bytes(const MatrixShape *shape) {
    size_t scales = (size_t)fine_copies(shape->fine) * fine_scale_size(shape->fine.type),
           run = fine_run_size(shape->dtype, shape->fine);
    uint64_t bytes = 0;
    for (int begin = 0, end; begin < shape->columns; begin = end) {
        end = matrix_segment_end(shape, begin);
        bytes += scales + (size_t)CEIL_DIV(end - begin, FINE_RUN_COLUMNS) * run;
    }
    return bytes;
}

/* A segment's codes fill whole 32-bit words, and a zero point is held in 16 bits. */
uint64_t matrix_bytes(const MatrixShape *shape) {
    uint64_t row = (uint64_t)matrix_groups(shape) * (sizeof(float) + (shape->zero_points ? 2 : 0));
    if (!dtype_is_quantized(shape->dtype))
        row += (uint64_t)shape->columns * dtype_size(shape->dtype);
    else if (shape->fine.type)
        row += fine_row_bytes(shape);
    else
        for (int begin = 0, end; begin < shape->columns; begin = end) {
            end = matrix_segment_end(shape, begin);
            row += (uint64_t)CEIL_DIV((end - begin) * dtype_bits(shape->dtype), 32) * sizeof(uint32_t);
        }
    return row * (uint64_t)ROUND_UP(shape->rows, PANEL_ROWS);
}
