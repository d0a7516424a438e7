#include "common/weights.h"

size_t dtype_size(Dtype dtype) {
    return dtype == DTYPE_INT8 ? 1 : dtype == DTYPE_FP32 ? 4 : 2;
}

int matrix_unit_end(const MatrixShape *shape, int begin) {
    return shape->unit ? MIN(shape->columns, ROUND_UP(begin + 1, shape->unit)) : shape->columns;
}

int matrix_segment_end(const MatrixShape *shape, int begin) {
    int unit_end = matrix_unit_end(shape, begin);
    return MIN(begin + SEGMENT_COLUMNS, unit_end);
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
