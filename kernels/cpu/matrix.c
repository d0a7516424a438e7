#include "kernels/cpu/matrix.h"

#include "common/half.h"
#include "common/transpose.h"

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

/* Each of these packs `rows`, which are all in one panel. */

/* A quad's padding is zero; the activations that meet it are zero too. */
static void pack_int8(Matrix *matrix, Range rows, const uint8_t *codes, const float *scales) {
    char *at = panel_of(matrix, rows.begin);
    int lane = rows.begin % LANES;
    for (int s = 0; s < matrix->segment_count; s++) {
        Segment segment = matrix->segments[s];
        uint8_t shifted[LANES][SEGMENT_COLUMNS];
        for (int r = 0; r < rows.count; r++) {
            ((float *)at)[lane + r] = scales[r * matrix->segment_count + s];
            const uint8_t *row = codes + r * matrix->shape.columns + segment.begin;
            for (int column = 0; column < segment.count; column++)
                shifted[r][column] = row[column] ^ 0x80;
            for (int column = segment.count; column % QUAD; column++)
                shifted[r][column] = 0;
        }
        Transposition quads = {(size_t)rows.count, (size_t)CEIL_DIV(segment.count, QUAD), QUAD,
                               SEGMENT_COLUMNS, LANES * QUAD};
        transpose(&quads, shifted, at + code_offset(lane, 0));
        at += segment_bytes(&segment);
    }
}

static void pack_floats(Matrix *matrix, Range rows, const void *values) {
    size_t columns = (size_t)matrix->shape.columns, size = dtype_size(matrix->shape.dtype);
    Transposition panel = {(size_t)rows.count, columns, size, columns * size, LANES * size};
    transpose(&panel, values, panel_of(matrix, rows.begin) + (size_t)(rows.begin % LANES) * size);
}

void matrix_pack(Matrix *matrix, const WeightBlock *block) {
    size_t row_bytes = (size_t)matrix->shape.columns * dtype_size(matrix->shape.dtype);
    for (int done = 0; done < block->rows.count;) {
        int first = block->rows.begin + done;
        Range rows = {first, MIN(LANES - first % LANES, block->rows.count - done)};
        const void *values = (const char *)block->values + (size_t)done * row_bytes;
        if (matrix->shape.dtype == DTYPE_INT8)
            pack_int8(matrix, rows, values, block->scales + (size_t)done * (size_t)matrix->segment_count);
        else
            pack_floats(matrix, rows, values);
        done += rows.count;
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
