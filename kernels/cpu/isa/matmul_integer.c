/* int8 or int4 weights times activations quantized to 8 bits in groups. Within a group the sum is an exact
 * integer; groups are added in fp32 with their scales, and then segments with theirs. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

/* Adds the products of a group's word, which lies at `offset` in each panel. */
INLINE void dot_word(TileDots dots, const char *const *weights, size_t offset, const Group *groups, int word,
                     int panels, int rows, int bits) {
    if (bits == 8) {
        Quads loaded[MAX_TILE_PANELS];
        FOR_PANELS(p) loaded[p] = quads_load(weights[p] + offset);
        FOR_ROWS(r)
        FOR_PANELS(p) dots[p][r] = ints_add_dot(dots[p][r], loaded[p], groups[r].codes + word * QUAD);
        return;
    }
    UNROLLED for (int half = 0; half < 2; half++) {
        int column = (2 * word + half) * QUAD;
        FOR_PANELS(p) {
            Ints loaded = ints_and(ints_shift_right(ints_load(weights[p] + offset), half * 4), 0x0f0f0f0f);
            FOR_ROWS(r) dots[p][r] = nibble_dot_add(dots[p][r], loaded, groups[r].codes + column);
        }
    }
}

INLINE void add_group(TileSums sums, Prefetcher *prefetcher, const char *const *weights, size_t offset,
                      const Group *groups, int words, int panels, int rows, int bits) {
    TileDots dots;
    FOR_ROWS(r)
    FOR_PANELS(p) dots[p][r] = bits == 8 ? ints_set(groups[r].offset) : nibble_dot_begin(groups[r].offset);
    /* A short group is rare, and to unroll it as well would double the code. */
    if (__builtin_constant_p(words)) {
        UNROLLED for (int word = 0; word < words; word++, offset += WORD_BYTES) {
            dot_word(dots, weights, offset, groups, word, panels, rows, bits);
            tile_prefetch(prefetcher, weights, offset, panels, rows);
        }
    } else {
        NOT_UNROLLED for (int word = 0; word < words; word++, offset += WORD_BYTES) {
            dot_word(dots, weights, offset, groups, word, panels, rows, bits);
            tile_prefetch(prefetcher, weights, offset, panels, rows);
        }
    }
    if (bits == 4)
        FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = nibble_dot_end(dots[p][r], groups[r].offset);
    FOR_ROWS(r) {
        Lanes scale = lanes_set(groups[r].scale);
        FOR_PANELS(p) sums[p][r] = lanes_fma(ints_to_lanes(dots[p][r]), scale, sums[p][r]);
    }
}

/* Returns the next segment's groups. */
INLINE const Group *add_segment(TileSums unit, const Tile *tile, const Segment *segment,
                                const char *const *weights, const Group *groups, int panels, int rows,
                                int bits) {
    const Matrix *matrix = tile->op->matrix;
    int group_words = GROUP_COLUMNS * bits / 32, words = CEIL_DIV(segment->count * bits, 32);
    size_t offset = segment->offset, scales = offset - matrix->scale_bytes;
    Prefetcher prefetcher = tile_prefetcher(tile, scales);
    tile_prefetch(&prefetcher, weights, scales, panels, rows);
    if (matrix->shape.zero_points)
        tile_prefetch(&prefetcher, weights, scales + SCALE_BYTES, panels, rows);
    TileSums sums;
    tile_clear(sums, panels, rows);
    for (; words >= group_words; words -= group_words, groups += rows) {
        add_group(sums, &prefetcher, weights, offset, groups, group_words, panels, rows, bits);
        offset += (size_t)group_words * WORD_BYTES;
    }
    if (words > 0) {
        add_group(sums, &prefetcher, weights, offset, groups, words, panels, rows, bits);
        groups += rows;
    }
    if (matrix->shape.zero_points)
        FOR_PANELS(p) {
            Lanes zero = lanes_load_fp16(weights[p] + scales + SCALE_BYTES);
            FOR_ROWS(r) sums[p][r] = lanes_fma(zero, lanes_set(groups[r - rows].total), sums[p][r]);
        }
    FOR_PANELS(p) {
        Lanes scale = lanes_load((const float *)(weights[p] + scales));
        FOR_ROWS(r) unit[p][r] = lanes_fma(sums[p][r], scale, unit[p][r]);
    }
    return groups;
}

INLINE void multiply_tile(const Tile *tile, const Group *groups, int panels, int rows, int bits) {
    const Matrix *matrix = tile->op->matrix;
    const char *weights[MAX_TILE_PANELS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    tile_prefetch_output(tile, panels, rows);
    bool in_units = matrix->shape.unit > 0;
    TileSums unit;
    Units units;
    tile_clear(unit, panels, rows);
    units_begin(&units, tile);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        groups = add_segment(unit, tile, segment, weights, groups, panels, rows, bits);
        if (in_units && segment->ends_unit) {
            units_add(&units, unit, tile, panels, rows);
            tile_clear(unit, panels, rows);
        }
    }
    if (in_units)
        units_end(&units, tile, panels, rows);
    else
        tile_store(unit, tile, tile->op->bias, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows, int bits) {
    if (rows > INTEGER_TILE_ROWS)
        return; /* never called, so not compiled */
    Tile tile = tile_first(job, first_row, rows, task);
    do
        multiply_tile(&tile, tile_groups(job, first_row), INTEGER_TILE_PANELS(rows), rows, bits);
    while (tile_next(&tile, task, INTEGER_TILE_PANELS(rows)));
}

INLINE void multiply(const MatmulJob *job, Range task, int bits) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, share.begin, rows, bits)
    for (int tile = 0; tile < CEIL_DIV(job->op->rows, INTEGER_TILE_ROWS); tile++) {
        Range share = tile_share(job->op->rows, INTEGER_TILE_ROWS, tile);
        WITH_CONSTANT_ROWS(share.count, MULTIPLY_ROWS);
    }
}

/* In one function, the two would share out its registers worse. */
static __attribute__((noinline)) void multiply_int8(const MatmulJob *job, Range task) {
    multiply(job, task, 8);
}

static __attribute__((noinline)) void multiply_int4(const MatmulJob *job, Range task) {
    multiply(job, task, 4);
}

void KERNEL(matmul_integer)(const MatmulJob *job, Range task) {
    (job->op->matrix->shape.dtype == DTYPE_INT8 ? multiply_int8 : multiply_int4)(job, task);
}
