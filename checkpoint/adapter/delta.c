/* A weight's terms are added one by one in the order of their rank index, and each TERMS of them are scaled
 * and added to the weight. Vectors lie across columns, and no multiply is fused with an add, so neither the
 * tiles nor the instruction set can change a bit. */
#include "checkpoint/adapter/delta.h"

#include "checkpoint/encodings/floats.h"
#include "checkpoint/encodings/rounding.h"

#include <math.h>

enum {
    TERMS = 64,
    PATCH_ROWS = 256,
    PATCH_COLUMNS = 512,
    TILE_ROWS = 4,
    TILE_COLUMNS = 16,
    RIGHT_PITCH = PATCH_COLUMNS + TILE_COLUMNS, /* a power of 2 would put all terms in one cache set */
};

/* The parts of both factors that are in memory. A tile at the edge reads past them, and drops those sums. */
typedef struct {
    float left[PATCH_ROWS][TERMS], right[TERMS][RIGHT_PITCH];
    Rect rect;
    Range terms;
    float scale;
} Patch;

#define INLINED static inline __attribute__((always_inline))

INLINED void add_tile(const Patch *patch, int top, int side, float *restrict out, size_t pitch) {
    float sums[TILE_ROWS][TILE_COLUMNS] = {{0}};
    for (int term = 0; term < patch->terms.count; term++)
        for (int row = 0; row < TILE_ROWS; row++)
#pragma GCC unroll 1
            for (int column = 0; column < TILE_COLUMNS; column++)
                sums[row][column] += patch->left[top + row][term] * patch->right[term][side + column];
    int rows = MIN(patch->rect.rows.count - top, TILE_ROWS);
    int columns = MIN(patch->rect.columns.count - side, TILE_COLUMNS);
    for (int row = 0; row < rows; row++, out += pitch)
        for (int column = 0; column < columns; column++)
            out[column] += patch->scale * sums[row][column];
}

INLINED void add_tiles(const Patch *patch, float *out, size_t pitch) {
    for (int top = 0; top < patch->rect.rows.count; top += TILE_ROWS)
        for (int side = 0; side < patch->rect.columns.count; side += TILE_COLUMNS)
            add_tile(patch, top, side, out + (size_t)top * pitch + side, pitch);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void add_tiles_avx2(const Patch *patch, float *out, size_t pitch) {
    add_tiles(patch, out, pitch);
}
#endif

static void add_patch(const Patch *patch, float *out, size_t pitch) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        add_tiles_avx2(patch, out, pitch);
        return;
    }
#endif
    add_tiles(patch, out, pitch);
}

static Piece piece_of(const ThinMatrix *matrix) {
    return (Piece){.stored = matrix->stored,
                   .first = matrix->first,
                   .row_stride = matrix->row_stride,
                   .column_stride = matrix->column_stride};
}

static bool read_left(const Delta *delta, Patch *patch, Error *err) {
    Range rows = patch->rect.rows;
    for (int done = 0, count; done < rows.count; done += count) {
        int row = rows.begin + done;
        count = (int)MIN(rows.count - done, delta->rows.length - row % delta->rows.length);
        Piece run = piece_of(&delta->left);
        run.first += slice_stored_row(delta->rows, row) * run.row_stride;
        run.row_stride *= delta->rows.step;
        if (!floats_read(&run, (Rect){{0, count}, patch->terms}, patch->left[done], TERMS, err))
            return false;
    }
    return true;
}

/* The next at most `most` indices of `whole`, once `done` of them are behind. */
static Range next_range(Range whole, int done, int most) {
    return (Range){whole.begin + done, MIN(whole.count - done, most)};
}

/* Adds the patch's terms to the patch's rows, in all the columns of `rect`. */
static bool add_band(const Delta *delta, Patch *patch, Rect rect, float *weights, Error *err) {
    Piece right = piece_of(&delta->right);
    if (!read_left(delta, patch, err))
        return false;
    for (int done = 0; done < rect.columns.count; done += PATCH_COLUMNS) {
        patch->rect.columns = next_range(rect.columns, done, PATCH_COLUMNS);
        if (!floats_read(&right, (Rect){patch->terms, patch->rect.columns}, (float *)patch->right,
                         RIGHT_PITCH, err))
            return false;
        add_patch(patch, weights + rect_offset(rect, patch->rect), (size_t)rect.columns.count);
    }
    return true;
}

bool delta_add(const Delta *delta, Rect rect, float *weights, Error *err) {
    Patch patch = {.scale = delta->scale};
    for (int rows = 0; rows < rect.rows.count; rows += PATCH_ROWS) {
        patch.rect.rows = next_range(rect.rows, rows, PATCH_ROWS);
        for (int terms = 0; terms < delta->rank; terms += TERMS) {
            patch.terms = next_range((Range){0, delta->rank}, terms, TERMS);
            if (!add_band(delta, &patch, rect, weights, err))
                return false;
        }
    }
    return isfinite(rounding_largest_magnitude(weights, (size_t)rect_area(rect))) ||
           error_input(err, "%s in %s makes a weight too large for any type. Is the adapter damaged?",
                       delta->left.stored->name, delta->left.stored->path);
}
