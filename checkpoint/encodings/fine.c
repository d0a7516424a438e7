#include "checkpoint/encodings/fine.h"

#include "checkpoint/encodings/ggml.h"
#include "checkpoint/encodings/table.h"
#include "common/tensor/transpose.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BAND_WEIGHTS = 1 << 17 }; /* that are read at a time, unless one row has more */

/* Where a rectangle's codes and scales go. A row's first scale is that of the rectangle's first column. */
typedef struct {
    int8_t *codes;
    FineScale *scales;
    size_t code_pitch, scale_pitch;
} Place;

/* The runs of `size` that some columns touch. */
static Range runs_of(Range columns, int size) {
    int first = columns.begin / size;
    return (Range){first, CEIL_DIV(columns.begin + columns.count, size) - first};
}

/* One of the piece's tables, with only the piece's rows, from the first of `rect`. */
static Table rows_of(const Piece *piece, Table table, Rect rect) {
    int64_t step = MAX(piece->codes.row_step, 1);
    table.first +=
        (piece->codes.first_row + (rect.rows.begin - piece->rect.rows.begin) * step) * table.row_stride;
    table.row_stride *= step;
    table.interleaved = step > 1;
    return table;
}

/* ---- GGUF's blocks, whose columns count from the start of a stored row ---- */

static void decode_row(const GgmlType *type, const uint8_t *block, Range columns, int8_t *codes,
                       FineScale *scales) {
    int size = type->block_weights, group = fine_columns(type->dtype), end = columns.begin + columns.count;
    for (int begin = columns.begin / size * size; begin < end; begin += size, block += type->block_bytes) {
        Range wanted = range_overlap((Range){0, size}, (Range){columns.begin - begin, columns.count});
        Range groups = runs_of(wanted, group);
        if (wanted.count == size) {
            type->decode(block, codes, scales);
        } else {
            int8_t all_codes[GGML_MAX_BLOCK];
            FineScale all_scales[GGML_MAX_BLOCK / 16];
            type->decode(block, all_codes, all_scales);
            memcpy(codes, all_codes + wanted.begin, (size_t)wanted.count);
            memcpy(scales, all_scales + groups.begin, (size_t)groups.count * sizeof *scales);
        }
        codes += wanted.count;
        scales += groups.count;
    }
}

static bool read_blocks(const Piece *piece, Rect rect, Place out, Error *err) {
    const GgmlType *type = piece->stored->blocks;
    Range blocks = runs_of(rect.columns, type->block_weights);
    Rect bytes = {{0, rect.rows.count}, {blocks.begin * type->block_bytes, blocks.count * type->block_bytes}};
    Table table = rows_of(piece, piece->codes.values, rect);
    uint8_t *stored = malloc((size_t)rect_area(bytes));
    bool ok = stored ? table_read_elements(&table, bytes, stored, err) : error_no_memory(err);
    for (size_t row = 0; ok && row < (size_t)rect.rows.count; row++)
        decode_row(type, stored + row * (size_t)bytes.columns.count, rect.columns,
                   out.codes + row * out.code_pitch, out.scales + row * out.scale_pitch);
    free(stored);
    return ok;
}

/* ---- Tables ---- */

/* The cells of a table of scales that go with `rect`, where one serves `size` columns. */
static Rect cells_of(const Piece *piece, Rect rect, int size) {
    Range runs = runs_of(rect.columns, size);
    int copies = fine_copies(piece->codes.fine), first = runs.begin - piece->rect.columns.begin / size;
    return (Rect){{0, rect.rows.count}, {first * copies, runs.count * copies}};
}

/* `fine` and `coarse` are one row's cells. `coarse` is NULL where the scales are 1. */
static void join_scales(const Codes *codes, Range columns, const char *fine, const float *coarse,
                        FineScale *out) {
    int size = fine_columns(codes->dtype), copies = fine_copies(codes->fine);
    size_t bytes = fine_size(codes->fine.type);
    Range groups = runs_of(columns, size);
    for (int i = 0; i < groups.count; i++, fine += (size_t)copies * bytes) {
        int place = ((groups.begin + i) * size / COARSE_COLUMNS - columns.begin / COARSE_COLUMNS) * copies;
        float scale = coarse ? coarse[place] : 1;
        out[i] = (FineScale){.scale = codes->scales_divide ? 1 / scale : scale,
                             .fine = fine_load(codes->fine.type, fine)};
        if (codes->fine.minimums) {
            out[i].minimum_scale = coarse ? coarse[place + 1] : 1;
            out[i].fine_minimum = fine_load(codes->fine.type, fine + bytes);
        }
    }
}

static bool read_tables(const Piece *piece, Rect rect, Place out, Error *err) {
    const Codes *codes = &piece->codes;
    Table values = rows_of(piece, codes->values, rect), fines = rows_of(piece, codes->fine_scales, rect),
          scales = rows_of(piece, codes->scales, rect);
    Rect own = {{0, rect.rows.count}, {rect.columns.begin - piece->rect.columns.begin, rect.columns.count}};
    Rect fine_cells = cells_of(piece, rect, fine_columns(codes->dtype)),
         coarse_cells = cells_of(piece, rect, COARSE_COLUMNS);
    size_t fine_pitch = (size_t)fine_cells.columns.count * fine_size(codes->fine.type);
    char *fine = malloc((size_t)rect.rows.count * fine_pitch);
    float *coarse = calloc((size_t)rect_area(coarse_cells), sizeof *coarse);
    bool ok = (fine && coarse) || error_no_memory(err);
    ok = ok && table_read_integers(&values, own, out.codes, out.code_pitch, err) &&
         table_read_elements(&fines, fine_cells, fine, err) &&
         (!scales.stored || table_read_floats(&scales, coarse_cells, coarse, err));
    for (size_t row = 0; ok && row < (size_t)rect.rows.count; row++)
        join_scales(codes, rect.columns, fine + row * fine_pitch,
                    scales.stored ? coarse + row * (size_t)coarse_cells.columns.count : NULL,
                    out.scales + row * out.scale_pitch);
    free(fine);
    free(coarse);
    return ok;
}

/* ---- Either ---- */

static bool check_scales(const Piece *piece, const FineScale *scales, int count, Error *err) {
    enum { LARGEST_LEVEL = 256 };
    const Codes *codes = &piece->codes;
    for (const FineScale *at = scales; at < scales + count; at++) {
        bool scale_fits =
            isfinite(at->scale * LARGEST_LEVEL); /* kernels may enlarge it before they apply the rest */
        if (scale_fits && isfinite(fine_weight(LARGEST_LEVEL, *at)))
            continue;
        const StoredTensor *stored = !codes->fine_scales.stored ? piece->stored
                                     : scale_fits               ? codes->fine_scales.stored
                                                                : codes->scales.stored;
        return error_input(err, "%s in %s has a scale that is %s. The file is damaged; copy it again",
                           stored->name, stored->path,
                           isnan(at->scale + at->fine + at->minimum_scale + at->fine_minimum) ? "NaN"
                                                                                              : "too large");
    }
    return true;
}

static bool read_band(const Piece *piece, Rect band, Place out, Error *err) {
    int groups = runs_of(band.columns, fine_columns(piece->codes.dtype)).count;
    bool ok = (piece->stored->blocks ? read_blocks : read_tables)(piece, band, out, err);
    for (size_t row = 0; ok && row < (size_t)band.rows.count; row++)
        ok = check_scales(piece, out.scales + row * out.scale_pitch, groups, err);
    return ok;
}

/* The rows of `rect` that are read together, after `done` of them. */
static Rect band_of(Rect rect, int done) {
    int most = MAX(BAND_WEIGHTS / MAX(rect.columns.count, GGML_MAX_BLOCK), 1);
    return (Rect){{rect.rows.begin + done, MIN(most, rect.rows.count - done)}, rect.columns};
}

bool fine_copy(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err) {
    Rect rect = rect_overlap(piece->rect, wanted), band;
    size_t groups = (size_t)matrix_fine_groups(shape);
    for (int done = 0; rect.columns.count > 0 && done < rect.rows.count; done += band.rows.count) {
        band = band_of(rect, done);
        Place place = {.codes = (int8_t *)out->values + rect_offset(wanted, band),
                       .scales = out->fine + (size_t)(band.rows.begin - wanted.rows.begin) * groups +
                                 matrix_fine_group(shape, band.columns.begin - wanted.columns.begin),
                       .code_pitch = (size_t)wanted.columns.count,
                       .scale_pitch = groups};
        band.columns.begin += piece->codes.column_shift;
        if (!read_band(piece, band, place, err))
            return false;
    }
    return true;
}

static void dequantize_row(const Codes *form, Range columns, const int8_t *codes, const FineScale *scales,
                           float *out) {
    int size = fine_columns(form->dtype);
    bool has_levels = dtype_has_levels(form->dtype);
    for (int i = 0; i < columns.count; scales++) {
        int end = MIN(i + size - (columns.begin + i) % size, columns.count);
        for (FineScale scale = *scales; i < end; i++)
            out[i] = fine_weight(has_levels ? form->levels[codes[i]] : (float)codes[i], scale);
    }
}

static bool read_floats(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    rect.columns.begin += piece->codes.column_shift;
    Rect band = band_of(rect, 0);
    size_t groups = (size_t)runs_of(rect.columns, fine_columns(piece->codes.dtype)).count;
    Place place = {.codes = calloc((size_t)rect_area(band), 1),
                   .scales = calloc((size_t)band.rows.count * groups, sizeof(FineScale)),
                   .code_pitch = (size_t)rect.columns.count,
                   .scale_pitch = groups};
    bool ok = (place.codes && place.scales) || error_no_memory(err);
    for (int done = 0; ok && done < rect.rows.count; done += band.rows.count) {
        band = band_of(rect, done);
        ok = read_band(piece, band, place, err);
        for (size_t row = 0; ok && row < (size_t)band.rows.count; row++, out += pitch)
            dequantize_row(&piece->codes, rect.columns, place.codes + row * place.code_pitch,
                           place.scales + row * groups, out);
    }
    free(place.codes);
    free(place.scales);
    return ok;
}

static bool read_transposed(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    Piece turned = *piece;
    turned.rect = (Rect){piece->rect.columns, {0, piece->rect.rows.count}};
    Rect wanted = {rect.columns, {rect.rows.begin - piece->rect.rows.begin, rect.rows.count}};
    size_t rows = (size_t)wanted.rows.count, columns = (size_t)wanted.columns.count, size = sizeof *out;
    float *stored = calloc(rows * columns, size);
    if (!stored)
        return error_no_memory(err);
    bool ok = read_floats(&turned, wanted, stored, columns, err);
    if (ok)
        transpose(&(Transposition){rows, columns, size, columns * size, pitch * size}, stored, out);
    free(stored);
    return ok;
}

bool fine_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    return (piece->codes.transposed ? read_transposed : read_floats)(piece, rect, out, pitch, err);
}
