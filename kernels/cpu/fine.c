#include "kernels/cpu/fine.h"

#include <string.h>

/* Writes `width` bits of each of a run's codes, from bit `shift`, to one lane of a plane's words. */
static inline void pack_plane(const uint32_t *quads, int width, int shift, char *lane) {
    uint32_t mask = 0x01010101u * ((1u << width) - 1);
    for (int word = 0; word < width; word++) {
        uint32_t bits = 0;
        for (int i = 0; i < 8 / width; i++)
            bits |= (*quads++ >> shift & mask) << i * width;
        memcpy(lane + word * WORD_BYTES, &bits, sizeof bits);
    }
}

/* The padding of a last run is zero; the activations that meet it are zero too. */
static void pack_run(const int8_t *restrict codes, int count, int bits, int bias, char *restrict lane) {
    uint32_t quads[RUN_QUADS] = {0};
    for (int column = 0; column < count; column++)
        ((uint8_t *)quads)[column] = (uint8_t)(codes[column] + bias);
    int low = fine_low_bits(bits);
    if (low == 8)
        pack_plane(quads, 8, 0, lane);
    else if (low == 4)
        pack_plane(quads, 4, 0, lane);
    else
        pack_plane(quads, 2, 0, lane);
    if (bits - low == 2)
        pack_plane(quads, 2, low, lane + low * WORD_BYTES);
    else if (bits - low == 1)
        pack_plane(quads, 1, low, lane + low * WORD_BYTES);
}

/* `scales` starts with that of the segment's first column. */
static void pack_segment(const Matrix *matrix, const Segment *segment, const int8_t *codes,
                         const FineScale *scales, char *panel, int lane) {
    Dtype dtype = matrix->shape.dtype;
    FineForm form = matrix->shape.fine;
    char *run = panel + segment->offset,
         *coarse = run - matrix->scale_bytes + (size_t)lane * fine_scale_size(form.type);
    fine_store_scale(form.type, scales->scale, coarse);
    if (form.minimums)
        fine_store_scale(form.type, scales->minimum_scale, coarse + coarse_vector_bytes(form.type));

    int bits = dtype_bits(dtype), bias = fine_code_bias(dtype, form);
    size_t scale_bytes = run_scale_bytes(dtype, form), vector = fine_vector_bytes(form.type);
    for (int done = 0; done < segment->count; done += FINE_RUN_COLUMNS) {
        int count = MIN(segment->count - done, FINE_RUN_COLUMNS);
        char *fine = run + (size_t)lane * fine_size(form.type);
        for (int column = 0; column < count; column += fine_columns(dtype), scales++) {
            fine_store(form.type, scales->fine, fine);
            if (form.minimums)
                fine_store(form.type, scales->fine_minimum, fine + vector);
            fine += (size_t)fine_copies(form) * vector;
        }
        pack_run(codes + done, count, bits, bias, run + scale_bytes + lane * QUAD);
        run += scale_bytes + (size_t)bits * WORD_BYTES;
    }
}

void fine_pack(const Matrix *matrix, const WeightBlock *block, char *panel) {
    const MatrixShape *shape = &matrix->shape;
    size_t groups = (size_t)matrix_fine_groups(shape), columns = (size_t)shape->columns;
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        const int8_t *codes = (const int8_t *)block->values + segment->begin;
        const FineScale *scales = block->fine + matrix_fine_group(shape, segment->begin);
        for (int r = 0; r < block->rows.count; r++, codes += columns, scales += groups)
            pack_segment(matrix, segment, codes, scales, panel, block->rows.begin % LANES + r);
    }
}

static int unpack_plane(const char *lane, int width, int column) {
    int bit = column / QUAD * width;
    return (uint8_t)lane[bit / 8 * WORD_BYTES + column % QUAD] >> bit % 8 & ((1 << width) - 1);
}

/* The weights of the fine group that starts at a segment's column `first`. Returns where the next go. */
static double *unpack_group(const Matrix *matrix, const Segment *segment, const char *panel, int lane,
                            int first, double *out) {
    Dtype dtype = matrix->shape.dtype;
    FineForm form = matrix->shape.fine;
    size_t vector = fine_vector_bytes(form.type);
    const char *coarse =
        panel + segment->offset - matrix->scale_bytes + (size_t)lane * fine_scale_size(form.type);
    const char *run = panel + segment->offset + (size_t)(first / FINE_RUN_COLUMNS) * run_bytes(dtype, form);
    int begin = first % FINE_RUN_COLUMNS, end = begin + MIN(fine_columns(dtype), segment->count - first);
    const char *fine = run + (size_t)(begin / fine_columns(dtype) * fine_copies(form)) * vector +
                       (size_t)lane * fine_size(form.type);
    FineScale scale = {.scale = fine_load_scale(form.type, coarse), .fine = fine_load(form.type, fine)};
    if (form.minimums) {
        scale.minimum_scale = fine_load_scale(form.type, coarse + coarse_vector_bytes(form.type));
        scale.fine_minimum = fine_load(form.type, fine + vector);
    }

    const char *words = run + run_scale_bytes(dtype, form) + lane * QUAD;
    int bits = dtype_bits(dtype), low = fine_low_bits(bits), bias = fine_code_bias(dtype, form);
    for (int column = begin; column < end; column++) {
        int code = unpack_plane(words, low, column);
        if (bits > low)
            code |= unpack_plane(words + low * WORD_BYTES, bits - low, column) << low;
        *out++ =
            fine_weight(dtype_has_levels(dtype) ? matrix->shape.levels[code] : (float)(code - bias), scale);
    }
    return out;
}

void fine_unpack_row(const Matrix *matrix, const char *panel, int lane, double *out) {
    for (const Segment *segment = matrix->segments; segment < matrix->segments + matrix->segment_count;
         segment++)
        for (int first = 0; first < segment->count; first += fine_columns(matrix->shape.dtype))
            out = unpack_group(matrix, segment, panel, lane, first, out);
}
