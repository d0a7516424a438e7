#include "common/weights.h"

size_t dtype_size(Dtype dtype) {
    return dtype == DTYPE_INT8 ? 1 : dtype == DTYPE_FP32 ? 4 : 2;
}

int matrix_unit_end(const MatrixShape *shape, int begin) {
    int left = shape->unit ? shape->unit - (shape->first_column + begin) % shape->unit : shape->columns;
    return MIN(begin + left, shape->columns);
}

int matrix_segment_end(const MatrixShape *shape, int begin) {
    int column = shape->first_column + begin, unit_end = matrix_unit_end(shape, begin);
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

uint64_t matrix_bytes(const MatrixShape *shape) {
    uint64_t row = (uint64_t)shape->columns * dtype_size(shape->dtype);
    if (shape->dtype == DTYPE_INT8)
        row += (uint64_t)matrix_segments(shape) * sizeof(float);
    return row * (uint64_t)ROUND_UP(shape->rows, PANEL_ROWS);
}
