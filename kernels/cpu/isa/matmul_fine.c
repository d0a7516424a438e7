/* Weights with fine scales, times activations quantized to 8 bits in groups. Within a fine group the sum is
 * an exact integer, which is added in fp32 with both sides' scales. A minimum multiplies the sum of the
 * group's activations. kernels/cpu/fine.h says how the weights lie. */
#include "kernels/cpu/fine.h"
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

/* All but `operands` are constants where the functions below are inlined. */
typedef struct {
    Dtype dtype;
    int bits;
    FineForm fine;
    ByteTable operands; /* for each code, if the type has levels */
} Form;

/* One quad's bits of a plane, moved to bit `place` of each byte. */
INLINE Ints load_plane(const char *plane, int width, int quad, int place) {
    int bit = quad * width, shift = bit % 8 - place;
    Ints word = ints_load(plane + bit / 8 * WORD_BYTES);
    return ints_and(shift < 0 ? ints_shift_left(word, -shift) : ints_shift_right(word, shift),
                    0x01010101 * (((1 << width) - 1) << place));
}

INLINE Ints load_operands(const char *words, int quad, const Form *form) {
    int low = fine_low_bits(form->bits);
    Ints codes = load_plane(words, low, quad, 0);
    if (form->bits > low)
        return ints_or(codes, load_plane(words + low * WORD_BYTES, form->bits - low, quad, low));
    return dtype_has_levels(form->dtype) ? ints_look_up_bytes(form->operands, codes) : codes;
}

/* Whether a fine group's products are small enough for nibble_dot_add. */
INLINE bool is_narrow(const Form *form) {
    return form->dtype == DTYPE_NVFP4 || (form->bits <= 4 && !dtype_has_levels(form->dtype));
}

/* The integer sums of fine group `g` of a run. */
INLINE void dot_group(TileDots dots, Prefetcher *prefetcher, const char *const *weights, size_t offset,
                      const Group *groups, int g, int panels, int rows, const Form *form) {
    int32_t starts[MAX_TILE_ROWS];
    FOR_ROWS(r) starts[r] = form->fine.minimums ? 0 : groups[r].fine_offsets[g];
    FOR_ROWS(r)
    FOR_PANELS(p) dots[p][r] = is_narrow(form) ? nibble_dot_begin(starts[r]) : ints_set(starts[r]);
    int quads = fine_columns(form->dtype) / QUAD;
    UNROLLED for (int quad = g * quads; quad < (g + 1) * quads; quad++) {
        FOR_PANELS(p) {
            const char *words = weights[p] + offset;
            if (form->bits == 8) {
                Quads loaded = quads_load(words + quad * WORD_BYTES);
                FOR_ROWS(r) dots[p][r] = ints_add_dot(dots[p][r], loaded, groups[r].codes + quad * QUAD);
                continue;
            }
            Ints loaded = load_operands(words, quad, form);
            FOR_ROWS(r) {
                const int8_t *codes = groups[r].codes + quad * QUAD;
                dots[p][r] = is_narrow(form) ? nibble_dot_add(dots[p][r], loaded, codes)
                                             : byte_dot_add(dots[p][r], loaded, codes);
            }
        }
        bool begins_word = quad * form->bits % RUN_QUADS < form->bits; /* as if the planes were one */
        if (begins_word)
            tile_prefetch(prefetcher, weights, offset + (size_t)(quad * form->bits / RUN_QUADS) * WORD_BYTES,
                          panels, rows);
    }
    if (is_narrow(form))
        FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = nibble_dot_end(dots[p][r], starts[r]);
}

/* A segment's scales, and then those of its minimums, for each panel. */
typedef Lanes CoarseScales[MAX_TILE_PANELS][2];

INLINE void load_coarse_scales(CoarseScales out, const char *const *weights, size_t offset, int panels,
                               FineForm form) {
    FOR_PANELS(p) {
        UNROLLED for (int which = 0; which < fine_copies(form); which++) {
            const void *from = weights[p] + offset + (size_t)which * coarse_vector_bytes(form.type);
            out[p][which] = form.type == FINE_INT8 ? lanes_load_fp16(from)
                            : form.type == FINE_E4M3
                                ? lanes_multiply(lanes_load(from), lanes_set(E4M3_OVER_FP16))
                                : lanes_set(1);
        }
    }
}

/* A fine group's scales or its minimums, times the segment's. */
INLINE Lanes load_scales(const char *fine, Lanes coarse, FineType type) {
    switch (type) {
    case FINE_INT8: return lanes_multiply(coarse, lanes_load_int8(fine));
    case FINE_E4M3: return lanes_multiply(coarse, lanes_load_e4m3(fine));
    case FINE_E8M0: return lanes_load_e8m0(fine);
    default: return lanes_load_fp16(fine);
    }
}

/* `offset` is where the run lies in each panel. */
INLINE void add_run(TileSums sums, Prefetcher *prefetcher, const char *const *weights, CoarseScales coarse,
                    size_t offset, const Group *groups, int panels, int rows, const Form *form) {
    FineType type = form->fine.type;
    size_t words = offset + run_scale_bytes(form->dtype, form->fine);
    tile_prefetch(prefetcher, weights, offset, panels, rows);
    UNROLLED for (int g = 0; g < FINE_RUN_COLUMNS / fine_columns(form->dtype); g++) {
        TileDots dots;
        dot_group(dots, prefetcher, weights, words, groups, g, panels, rows, form);
        size_t fine = offset + (size_t)(g * fine_copies(form->fine)) * fine_vector_bytes(type);
        FOR_PANELS(p) {
            Lanes scale = load_scales(weights[p] + fine, coarse[p][0], type);
            FOR_ROWS(r) {
                Lanes both = lanes_multiply(scale, lanes_set(groups[r].scale));
                sums[p][r] = lanes_fma(ints_to_lanes(dots[p][r]), both, sums[p][r]);
            }
            if (!form->fine.minimums)
                continue;
            Lanes minimum = load_scales(weights[p] + fine + fine_vector_bytes(type), coarse[p][1], type);
            FOR_ROWS(r) sums[p][r] = lanes_fma(minimum, lanes_set(groups[r].fine_totals[g]), sums[p][r]);
        }
    }
}

INLINE void multiply_tile(const Tile *tile, const Group *groups, int panels, int rows, const Form *form) {
    const Matrix *matrix = tile->op->matrix;
    const char *weights[MAX_TILE_PANELS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    tile_prefetch_output(tile, panels, rows);
    size_t step = run_scale_bytes(form->dtype, form->fine) + (size_t)form->bits * WORD_BYTES;
    TileSums sums;
    Units units;
    tile_clear(sums, panels, rows);
    units_begin(&units, tile);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        size_t offset = segment->offset, scales = offset - matrix->scale_bytes;
        Prefetcher prefetcher = tile_prefetcher(tile, scales);
        if (rows > 1 && scales < offset)
            tile_prefetch(&prefetcher, weights, scales, panels, rows);
        CoarseScales coarse;
        load_coarse_scales(coarse, weights, scales, panels, form->fine);
        for (int left = segment->count; left > 0; left -= FINE_RUN_COLUMNS, offset += step, groups += rows)
            add_run(sums, &prefetcher, weights, coarse, offset, groups, panels, rows, form);
        if (segment->ends_unit) {
            units_add(&units, sums, tile, panels, rows);
            tile_clear(sums, panels, rows);
        }
    }
    if (matrix->shape.unit)
        units_end(&units, tile, panels, rows);
    else
        tile_store(sums, tile, tile->op->bias, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows, const Form *form) {
    if (rows > INTEGER_TILE_ROWS)
        return; /* never called, so not compiled */
    Tile tile = tile_first(job, first_row, rows, task);
    do
        multiply_tile(&tile, tile_groups(job, first_row), INTEGER_TILE_PANELS(rows), rows, form);
    while (tile_next(&tile, task, INTEGER_TILE_PANELS(rows)));
}

INLINE ByteTable tabulate_operands(const MatrixShape *shape) {
    uint8_t bytes[LEVELS];
    int bias = fine_operand_bias(shape->dtype, shape->fine);
    for (int code = 0; code < LEVELS; code++)
        bytes[code] = (uint8_t)((int)(shape->levels[code] * fine_level_factor(shape->dtype)) + bias);
    return byte_table_load(bytes);
}

INLINE void multiply(const MatmulJob *job, Range task, Form form) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, share.begin, rows, &form)
    if (dtype_has_levels(form.dtype))
        form.operands = tabulate_operands(&job->op->matrix->shape);
    for (int tile = 0; tile < CEIL_DIV(job->op->rows, INTEGER_TILE_ROWS); tile++) {
        Range share = tile_share(job->op->rows, INTEGER_TILE_ROWS, tile);
        WITH_CONSTANT_ROWS(share.count, MULTIPLY_ROWS);
    }
}

/* Each form is a function of its own, since compilers are slow on one that holds them all. */
#define EACH_FORM(X)     \
    X(INT2, 2, INT8, 1)  \
    X(INT3, 3, INT8, 0)  \
    X(INT4, 4, FP16, 0)  \
    X(INT4, 4, FP16, 1)  \
    X(INT4, 4, INT8, 1)  \
    X(INT5, 5, FP16, 0)  \
    X(INT5, 5, FP16, 1)  \
    X(INT5, 5, INT8, 1)  \
    X(INT6, 6, INT8, 0)  \
    X(INT8, 8, FP16, 0)  \
    X(IQ4, 4, FP16, 0)   \
    X(IQ4, 4, INT8, 0)   \
    X(MXFP4, 4, E8M0, 0) \
    X(NVFP4, 4, E4M3, 0)

#define DEFINE_FORM(DTYPE, BITS, TYPE, MINIMUMS)                                                   \
    static void multiply_##DTYPE##_##TYPE##_##MINIMUMS(const MatmulJob *job, Range task) {         \
        multiply(job, task,                                                                        \
                 (Form){.dtype = DTYPE_##DTYPE, .bits = (BITS), .fine = {FINE_##TYPE, MINIMUMS}}); \
    }
EACH_FORM(DEFINE_FORM)

void KERNEL(matmul_fine)(const MatmulJob *job, Range task) {
#define LIST_FORM(DTYPE, BITS, TYPE, MINIMUMS) \
    [DTYPE_##DTYPE][FINE_##TYPE][MINIMUMS] = multiply_##DTYPE##_##TYPE##_##MINIMUMS,
    static void (*const FORMS[DTYPE_COUNT][FINE_TYPES][2])(const MatmulJob *, Range) = {EACH_FORM(LIST_FORM)};
    const MatrixShape *shape = &job->op->matrix->shape;
    FORMS[shape->dtype][shape->fine.type][shape->fine.minimums](job, task);
}
