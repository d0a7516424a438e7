#include "kernels/cpu/matrix.h"

#include "common/half.h"

static size_t segment_bytes(const Segment *segment) {
    return LANES * (sizeof(float) + (size_t)ROUND_UP(segment->count, QUAD));
}

void matrix_lay_out(Matrix *matrix, const MatrixShape *shape, Segment *segments) {
    *matrix = (Matrix){.shape = *shape, .panels = CEIL_DIV(shape->rows, LANES), .segments = segments};
    for (int begin = 0, end; begin < shape->columns; begin = end) {
        end = matrix_segment_end(shape, begin);
        Segment *segment = &segments[matrix->segment_count++];
        *segment = (Segment){begin, end - begin, shape->unit && end == matrix_unit_end(shape, begin)};
        matrix->group_count += CEIL_DIV(segment->count, GROUP_COLUMNS);
        matrix->panel_bytes += segment_bytes(segment);
    }
    if (shape->dtype != DTYPE_INT8)
        matrix->panel_bytes = (size_t)shape->columns * LANES * dtype_size(shape->dtype);
}

static char *panel_of(const Matrix *matrix, int row) {
    return matrix->data + (size_t)(row / LANES) * matrix->panel_bytes;
}

/* Where a row's weight for a segment's column lies, counting from the segment's start. */
static size_t code_offset(int lane, int column) {
    return LANES * sizeof(float) + (size_t)((column / QUAD * LANES + lane) * QUAD + column % QUAD);
}

/* A quad's padding stays zero; the activations that meet it are zero too. */
static void pack_int8_row(Matrix *matrix, int row, const uint8_t *codes, const float *scales) {
    char *at = panel_of(matrix, row);
    int lane = row % LANES;
    for (int s = 0; s < matrix->segment_count; s++) {
        Segment segment = matrix->segments[s];
        ((float *)at)[lane] = scales[s];
        int column = 0;
        for (; column + QUAD <= segment.count; column += QUAD) {
            uint32_t quad;
            memcpy(&quad, codes + segment.begin + column, QUAD);
            quad ^= 0x80808080;
            memcpy(at + code_offset(lane, column), &quad, QUAD);
        }
        for (; column < segment.count; column++)
            at[code_offset(lane, column)] = (char)(codes[segment.begin + column] ^ 0x80);
        at += segment_bytes(&segment);
    }
}

/* `rows` rows, all in one panel. Column by column, so that the writes are in order. */
static inline void pack_float_rows(Matrix *matrix, int row, size_t rows, const char *values, size_t size) {
    size_t columns = (size_t)matrix->shape.columns;
    char *out = panel_of(matrix, row) + (size_t)(row % LANES) * size;
    enum { RUN = 32 }; /* columns, so that each row is read a whole cache line at a time */
    for (size_t begin = 0; begin < columns; begin += RUN)
        for (size_t r = 0; r < rows; r++)
            for (size_t column = begin; column < MIN(begin + RUN, columns); column++)
                memcpy(out + (column * LANES + r) * size, values + (r * columns + column) * size, size);
}

void matrix_pack(Matrix *matrix, const WeightBlock *block) {
    Dtype dtype = matrix->shape.dtype;
    size_t row_bytes = (size_t)matrix->shape.columns * dtype_size(dtype);
    for (int done = 0, count; done < block->rows.count; done += count) {
        int row = block->rows.begin + done;
        const void *values = (const char *)block->values + (size_t)done * row_bytes;
        count = dtype == DTYPE_INT8 ? 1 : MIN(LANES - row % LANES, block->rows.count - done);
        if (dtype == DTYPE_INT8)
            pack_int8_row(matrix, row, values, block->scales + (size_t)done * (size_t)matrix->segment_count);
        else if (dtype == DTYPE_FP32)
            pack_float_rows(matrix, row, (size_t)count, values, sizeof(float));
        else
            pack_float_rows(matrix, row, (size_t)count, values, sizeof(uint16_t));
    }
}

void matrix_unpack_row(const Matrix *matrix, int row, double *out) {
    const char *at = panel_of(matrix, row);
    int lane = row % LANES;
    Dtype dtype = matrix->shape.dtype;
    if (dtype != DTYPE_INT8) {
        for (int column = 0, i = lane; column < matrix->shape.columns; column++, i += LANES)
            out[column] = dtype == DTYPE_FP32   ? ((const float *)at)[i]
                          : dtype == DTYPE_FP16 ? fp16_to_float(((const uint16_t *)at)[i])
                                                : bf16_to_float(((const uint16_t *)at)[i]);
        return;
    }
    for (const Segment *segment = matrix->segments; segment < matrix->segments + matrix->segment_count;
         segment++) {
        float scale = ((const float *)at)[lane];
        for (int column = 0; column < segment->count; column++)
            out[segment->begin + column] = (float)((uint8_t)at[code_offset(lane, column)] - 128) * scale;
        at += segment_bytes(segment);
    }
}
