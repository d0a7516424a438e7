#include "kernels/cpu/matrix.h"

#include "common/tensor/minifloat.h"
#include "common/tensor/transpose.h"
#include "kernels/cpu/fine.h"

static int word_count(const Matrix *matrix, const Segment *segment) {
    return CEIL_DIV(segment->count * dtype_bits(matrix->shape.dtype), 32);
}

static MatmulKernel choose_kernel(const MatrixShape *shape) {
    if (!dtype_is_quantized(shape->dtype))
        return MATMUL_FLOAT;
    if (shape->fine.type)
        return MATMUL_FINE;
    if (shape->dtype == DTYPE_FP8)
        return MATMUL_FP8;
    return dtype_has_levels(shape->dtype) || shape->scattered_groups ? MATMUL_DEQUANTIZE : MATMUL_INTEGER;
}

static size_t scale_bytes(const MatrixShape *shape) {
    if (shape->fine.type)
        return (size_t)fine_copies(shape->fine) * coarse_vector_bytes(shape->fine.type);
    return SCALE_BYTES + (shape->zero_points ? ZERO_BYTES : 0);
}

/* What follows a segment's scales. */
static size_t code_bytes(const Matrix *matrix, const Segment *segment) {
    const MatrixShape *shape = &matrix->shape;
    if (shape->fine.type)
        return (size_t)CEIL_DIV(segment->count, FINE_RUN_COLUMNS) * run_bytes(shape->dtype, shape->fine);
    return (size_t)word_count(matrix, segment) * WORD_BYTES;
}

void matrix_lay_out(Matrix *matrix, const MatrixShape *shape, Segment *segments, int32_t *column_groups) {
    Dtype dtype = shape->dtype;
    *matrix = (Matrix){.shape = *shape,
                       .kernel = choose_kernel(shape),
                       .panels = CEIL_DIV(shape->rows, LANES),
                       .scale_bytes = scale_bytes(shape),
                       .segments = segments,
                       .column_groups = column_groups};
    size_t offset = shape->scattered_groups ? (size_t)matrix_groups(shape) * matrix->scale_bytes : 0;
    for (int begin = 0, end; begin < shape->columns; begin = end) {
        end = matrix_segment_end(shape, begin);
        offset += shape->scattered_groups ? 0 : matrix->scale_bytes;
        Segment *segment = &segments[matrix->segment_count++];
        *segment = (Segment){begin, end - begin, offset, shape->unit && end == matrix_unit_end(shape, begin)};
        matrix->group_count += CEIL_DIV(segment->count, GROUP_COLUMNS);
        offset += code_bytes(matrix, segment);
    }
    matrix->panel_bytes =
        matrix->kernel == MATMUL_FLOAT ? (size_t)shape->columns * LANES * dtype_size(dtype) : offset;
}

static char *panel_of(const Matrix *matrix, int row) {
    return matrix->data + (size_t)(row / LANES) * matrix->panel_bytes;
}

/* Each of these packs a block whose rows are all in one panel. */

static void pack_floats(Matrix *matrix, const WeightBlock *block) {
    size_t columns = (size_t)matrix->shape.columns, size = dtype_size(matrix->shape.dtype);
    Transposition panel = {(size_t)block->rows.count, columns, size, columns * size, LANES * size};
    transpose(&panel, block->values,
              panel_of(matrix, block->rows.begin) + (size_t)(block->rows.begin % LANES) * size);
}

/* A last word's padding is zero; the activations that meet it are zero too. */
static void fill_words(const uint8_t *restrict codes, int count, Dtype dtype, uint8_t *restrict out) {
    uint8_t bias = (uint8_t)code_bias(dtype), unsigned_codes[SEGMENT_COLUMNS];
    uint8_t *bytes = dtype == DTYPE_INT8 ? out : unsigned_codes;
    for (int column = 0; column < count; column++)
        bytes[column] = (uint8_t)(codes[column] + bias);
    for (int column = count; column % (2 * QUAD); column++)
        bytes[column] = 0;
    for (int column = 0; dtype != DTYPE_INT8 && column < count; column += 2 * QUAD) {
        uint64_t eight;
        memcpy(&eight, bytes + column, sizeof eight);
        uint32_t word = (uint32_t)(eight | eight >> 28);
        memcpy(out + column / 2, &word, sizeof word);
    }
}

static void pack_codes(Matrix *matrix, const WeightBlock *block) {
    char *lane = panel_of(matrix, block->rows.begin) + block->rows.begin % LANES * QUAD;
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        uint8_t words[LANES][SEGMENT_COLUMNS];
        for (int r = 0; r < block->rows.count; r++)
            fill_words((const uint8_t *)block->values + r * matrix->shape.columns + segment->begin,
                       segment->count, matrix->shape.dtype, words[r]);
        Transposition panel = {(size_t)block->rows.count, (size_t)word_count(matrix, segment), QUAD,
                               SEGMENT_COLUMNS, WORD_BYTES};
        transpose(&panel, words, lane + segment->offset);
    }
}

static size_t fp8_offset(int lane, int column) {
    return (size_t)(column / 2) * FP8_PAIR_BYTES + (size_t)(2 * lane) + (size_t)(column % 2);
}

static void pack_fp8(Matrix *matrix, const WeightBlock *block) {
    size_t columns = (size_t)matrix->shape.columns;
    int lane = block->rows.begin % LANES;
    for (const Segment *segment = matrix->segments; segment < matrix->segments + matrix->segment_count;
         segment++) {
        const char *codes = (const char *)block->values + segment->begin;
        char *out = panel_of(matrix, block->rows.begin) + segment->offset;
        Transposition pairs = {(size_t)block->rows.count, (size_t)segment->count / 2, 2, columns,
                               FP8_PAIR_BYTES};
        transpose(&pairs, codes, out + fp8_offset(lane, 0));
        for (int r = 0, last = segment->count - 1; segment->count % 2 && r < block->rows.count;
             r++, codes += columns)
            out[fp8_offset(lane + r, last)] = codes[last];
    }
}

static void pack_scales(Matrix *matrix, const WeightBlock *block, int groups) {
    const MatrixShape *shape = &matrix->shape;
    int lane = block->rows.begin % LANES, bias = shape->scattered_groups ? code_bias(shape->dtype) : 0;
    for (int g = 0; g < groups; g++) {
        char *at = panel_of(matrix, block->rows.begin) + group_offset(matrix, g);
        for (int r = 0; r < block->rows.count; r++) {
            ((float *)at)[lane + r] = block->scales[r * groups + g];
            if (block->zeros)
                ((uint16_t *)(at + SCALE_BYTES))[lane + r] =
                    fp16_from_float((float)(block->zeros[r * groups + g] + bias));
        }
    }
}

void matrix_pack(Matrix *matrix, const WeightBlock *block) {
    const MatrixShape *shape = &matrix->shape;
    size_t row_bytes = (size_t)shape->columns * dtype_size(shape->dtype);
    int groups = matrix_groups(shape);
    if (shape->scattered_groups && block->rows.begin == 0)
        memcpy(matrix->column_groups, block->column_groups, (size_t)shape->columns * sizeof(int32_t));
    for (int done = 0; done < block->rows.count;) {
        int first = block->rows.begin + done;
        WeightBlock part = {.rows = {first, MIN(LANES - first % LANES, block->rows.count - done)},
                            .values = (char *)block->values + (size_t)done * row_bytes};
        if (matrix->kernel == MATMUL_FLOAT) {
            pack_floats(matrix, &part);
        } else if (matrix->kernel == MATMUL_FINE) {
            part.fine = block->fine + (size_t)done * (size_t)matrix_fine_groups(shape);
            fine_pack(matrix, &part, panel_of(matrix, first));
        } else {
            part.scales = block->scales + (size_t)done * (size_t)groups;
            part.zeros = shape->zero_points ? block->zeros + (size_t)done * (size_t)groups : NULL;
            (matrix->kernel == MATMUL_FP8 ? pack_fp8 : pack_codes)(matrix, &part);
            pack_scales(matrix, &part, groups);
        }
        done += part.rows.count;
    }
}

/* The weight of a row, at a column counted from the start of segment `s`. */
static float unpack_code(const Matrix *matrix, int row, int s, int column) {
    const MatrixShape *shape = &matrix->shape;
    const Segment *segment = &matrix->segments[s];
    const char *panel = panel_of(matrix, row);
    int lane = row % LANES, bits = dtype_bits(shape->dtype);
    uint32_t word = ((const uint32_t *)(panel + segment->offset + word_offset(column, bits)))[lane];
    int code = (int)(word >> code_shift(column, bits)) & ((1 << bits) - 1);
    int group = shape->scattered_groups ? matrix->column_groups[segment->begin + column] : s;
    const char *scales = panel + group_offset(matrix, group);
    float level = dtype_has_levels(shape->dtype)
                      ? shape->levels[code]
                      : (float)(code - (shape->scattered_groups ? 0 : code_bias(shape->dtype)));
    if (shape->zero_points)
        level -= fp16_to_float(((const uint16_t *)(scales + SCALE_BYTES))[lane]);
    return level * ((const float *)scales)[lane];
}

static float unpack_fp8(const Matrix *matrix, int row, int s, int column) {
    const char *codes = panel_of(matrix, row) + matrix->segments[s].offset;
    int lane = row % LANES;
    return e4m3_to_float((uint8_t)codes[fp8_offset(lane, column)]) *
           ((const float *)(codes - SCALE_BYTES))[lane];
}

void matrix_unpack_row(const Matrix *matrix, int row, double *out) {
    const char *at = panel_of(matrix, row);
    Dtype dtype = matrix->shape.dtype;
    if (matrix->kernel == MATMUL_FLOAT) {
        for (int column = 0, i = row % LANES; column < matrix->shape.columns; column++, i += LANES)
            out[column] = dtype == DTYPE_FP32   ? ((const float *)at)[i]
                          : dtype == DTYPE_FP16 ? fp16_to_float(((const uint16_t *)at)[i])
                                                : bf16_to_float(((const uint16_t *)at)[i]);
        return;
    }
    if (matrix->kernel == MATMUL_FINE) {
        fine_unpack_row(matrix, at, row % LANES, out);
        return;
    }
    for (int s = 0; s < matrix->segment_count; s++)
        for (int column = 0; column < matrix->segments[s].count; column++)
            *out++ = (matrix->kernel == MATMUL_FP8 ? unpack_fp8 : unpack_code)(matrix, row, s, column);
}
