#include "checkpoint/encodings/quantized.h"

#include "checkpoint/encodings/fine.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/encodings/table.h"
#include "common/tensor/minifloat.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Storage quantized_storage(const Codes *codes) {
    Storage storage = {.dtype = codes->dtype,
                       .scale_columns = codes->scale_columns,
                       .scattered_groups = codes->scattered_groups,
                       .zero_points = codes->zeros.stored || codes->scattered_groups,
                       .fine = codes->fine};
    memcpy(storage.levels, codes->levels, sizeof storage.levels);
    return storage;
}

/* Some columns of the piece's matrix, in the groups that its scales keep to. */
static MatrixShape stored_shape(const Piece *piece, Range columns) {
    return (MatrixShape){.dtype = piece->codes.dtype,
                         .columns = columns.count,
                         .unit = piece->codes.unit,
                         .first_column = columns.begin,
                         .scale_columns = piece->codes.scale_columns,
                         .scattered_groups = piece->codes.scattered_groups,
                         .zero_points = true};
}

/* From the logical tensor's rows and columns to those of the piece's codes. */
static Rect stored_rect(const Piece *piece, Rect rect) {
    rect.rows.begin += piece->codes.first_row - piece->rect.rows.begin;
    rect.columns.begin -= piece->rect.columns.begin;
    return rect;
}

/* ---- Scales and zero points ---- */

/* One of the groups that are asked for. */
typedef struct {
    int number; /* in its shape */
    int place;  /* its column in the tables; where they go by runs, its first column of codes */
} Wanted;

/* Lists the shape's groups that lie in `columns`, in order, and returns how many. */
static int list_groups(const Piece *piece, const MatrixShape *shape, Range columns, Wanted *out) {
    const Codes *codes = &piece->codes;
    int count = 0;
    if (codes->grouping == GROUPS_SCATTERED) {
        for (; count < codes->scattered_groups; count++)
            out[count] = (Wanted){count, count};
        return count;
    }
    MatrixShape stored = stored_shape(piece, piece->rect.columns);
    int segment = 0, segment_end = matrix_segment_end(&stored, 0);
    for (int begin = 0, number = 0; begin < shape->columns;
         begin = matrix_segment_end(shape, begin), number++) {
        int column = shape->first_column + begin, own = column - piece->rect.columns.begin;
        if (column < columns.begin || column >= columns.begin + columns.count)
            continue;
        for (; codes->grouping == GROUPS_OF_SEGMENTS && segment_end <= own; segment++)
            segment_end = matrix_segment_end(&stored, segment_end);
        out[count++] = (Wanted){number, codes->grouping == GROUPS_OF_SEGMENTS ? segment
                                        : codes->grouping == GROUPS_OF_RUNS   ? own
                                                                              : (int)(own / codes->group)};
    }
    return count;
}

typedef struct {
    int row, column;
} Cell;

/* Where the tables keep a group of one row of codes. */
static Cell cell_of(const Piece *piece, int row, Wanted group) {
    if (piece->codes.grouping != GROUPS_OF_RUNS)
        return (Cell){row / MAX(piece->codes.group_rows, 1), group.place};
    return (Cell){0, (int)(((int64_t)row * piece->rect.columns.count + group.place) / piece->codes.group)};
}

static bool read_nested_scales(const Codes *codes, Rect cells, int8_t *scratch, float *out, Error *err) {
    enum { BYTE_LEVELS = 256 };
    const NestedScales *nested = &codes->nested;
    Table level_table = table_of(nested->levels), scale_table = table_of(nested->scales);
    float levels[BYTE_LEVELS];
    if (!table_read_floats(&level_table, (Rect){{0, 1}, {0, BYTE_LEVELS}}, levels, err) ||
        !table_read_integers(&codes->scales, cells, scratch, (size_t)cells.columns.count, err))
        return false;
    int begin = cells.columns.begin, first = begin / nested->group;
    Range outer = {first, (begin + cells.columns.count - 1) / nested->group + 1 - first};
    if (!table_read_floats(&scale_table, (Rect){{0, 1}, outer}, out, err))
        return false;
    for (int i = cells.columns.count - 1; i >= 0; i--) /* from the end, so that none is overwritten unread */
        out[i] = levels[scratch[i] + codes->scales.centre] * out[(begin + i) / nested->group - first] +
                 nested->offset;
    return true;
}

/* Reads a rectangle of both tables. */
static bool read_cells(const Codes *codes, Rect cells, float *scales, int8_t *zeros, Error *err) {
    size_t count = (size_t)rect_area(cells);
    if (!(codes->nested.levels ? read_nested_scales(codes, cells, zeros, scales, err)
                               : table_read_floats(&codes->scales, cells, scales, err)))
        return false;
    for (size_t i = 0; codes->scale_divisor != 0 && i < count; i++)
        scales[i] /= codes->scale_divisor;
    float largest = rounding_largest_magnitude(scales, count);
    if (!isfinite(largest * (codes->dtype == DTYPE_FP8 ? E4M3_LARGEST : 256)))
        return error_input(err, "%s in %s has a scale of %g. The file is damaged; copy it again",
                           codes->scales.stored->name, codes->scales.stored->path, largest);
    memset(zeros, 0, count);
    return !codes->zeros.stored ||
           table_read_integers(&codes->zeros, cells, zeros, (size_t)cells.columns.count, err);
}

/* Sets those of the shape's groups that lie in `rect`, for a block that starts at the rectangle's first row.
 */
static bool read_groups(const Piece *piece, Rect rect, const MatrixShape *shape, const WeightBlock *out,
                        Error *err) {
    size_t groups = (size_t)matrix_groups(shape);
    Wanted *wanted = calloc(groups, sizeof *wanted);
    if (!wanted)
        return error_no_memory(err);
    int count = list_groups(piece, shape, rect.columns, wanted), top = stored_rect(piece, rect).rows.begin;
    Cell first = cell_of(piece, top, wanted[0]),
         last = cell_of(piece, top + rect.rows.count - 1, wanted[count - 1]);
    Rect cells = {{first.row, last.row + 1 - first.row}, {first.column, last.column + 1 - first.column}};
    float *scales = calloc((size_t)rect_area(cells), sizeof *scales);
    int8_t *zeros = calloc((size_t)rect_area(cells), sizeof *zeros);
    bool ok = scales && zeros ? read_cells(&piece->codes, cells, scales, zeros, err) : error_no_memory(err);
    for (int row = 0; ok && row < rect.rows.count; row++) {
        for (int i = 0; i < count; i++) {
            Cell cell = cell_of(piece, top + row, wanted[i]);
            size_t from = (size_t)(cell.row - first.row) * (size_t)cells.columns.count +
                          (size_t)(cell.column - first.column);
            size_t to = (size_t)row * groups + (size_t)wanted[i].number;
            out->scales[to] = scales[from];
            if (shape->zero_points)
                out->zeros[to] = zeros[from];
        }
    }
    free(wanted);
    free(scales);
    free(zeros);
    return ok;
}

bool quantized_read_map(const Piece *piece, Range columns, int32_t *out, Error *err) {
    const StoredTensor *map = piece->codes.map;
    if (!table_read_raw(map, (Range){columns.begin - piece->rect.columns.begin, columns.count}, out, err))
        return false;
    for (int i = 0; i < columns.count; i++)
        if (out[i] < 0 || out[i] >= piece->codes.scattered_groups)
            return error_input(
                err, "%s in %s names group %d, but there are %d. The file is damaged; copy it again",
                map->name, map->path, out[i], piece->codes.scattered_groups);
    return true;
}

/* ---- Whole weights ---- */

static bool check_e4m3(const StoredTensor *stored, Rect rect, const uint8_t *codes, size_t pitch,
                       Error *err) {
    int any_nan = 0;
    for (int row = 0; row < rect.rows.count; row++, codes += pitch)
        for (int column = 0; column < rect.columns.count; column++)
            any_nan |= e4m3_is_nan(codes[column]);
    return !any_nan || error_input(err, "%s in %s holds NaN. The file is damaged; copy it again",
                                   stored->name, stored->path);
}

/* For a block that starts at the corner of `rect`, with rows of codes `pitch` apart. */
static bool read_rect(const Piece *piece, Rect rect, const MatrixShape *shape, const WeightBlock *out,
                      size_t pitch, Error *err) {
    return table_read_integers(&piece->codes.values, stored_rect(piece, rect), out->values, pitch, err) &&
           (shape->dtype != DTYPE_FP8 || check_e4m3(piece->stored, rect, out->values, pitch, err)) &&
           read_groups(piece, rect, shape, out, err) &&
           (!shape->scattered_groups || quantized_read_map(piece, rect.columns, out->column_groups, err));
}

bool quantized_copy(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err) {
    if (piece->codes.fine.type)
        return fine_copy(piece, wanted, shape, out, err);
    Rect rect = rect_overlap(piece->rect, wanted);
    if (rect_area(rect) == 0)
        return true;
    size_t groups_before = (size_t)(rect.rows.begin - wanted.rows.begin) * (size_t)matrix_groups(shape);
    WeightBlock corner = {.values = (int8_t *)out->values + rect_offset(wanted, rect),
                          .scales = out->scales + groups_before};
    if (shape->zero_points)
        corner.zeros = out->zeros + groups_before;
    if (shape->scattered_groups)
        corner.column_groups = out->column_groups + (rect.columns.begin - wanted.columns.begin);
    return read_rect(piece, rect, shape, &corner, (size_t)wanted.columns.count, err);
}

/* The first row of a block. Its codes may lie at the end of `out`: each is used before it is overwritten. */
static void dequantize_row(const MatrixShape *shape, const float *levels, const WeightBlock *row,
                           float *out) {
    const int8_t *codes = row->values;
    for (int column = 0, segment = 0; column < shape->columns; segment++) {
        for (int end = matrix_segment_end(shape, column); column < end; column++) {
            int group = shape->scattered_groups ? row->column_groups[column] : segment;
            float level = dtype_has_levels(shape->dtype) ? levels[codes[column]]
                          : shape->dtype == DTYPE_FP8    ? e4m3_to_float((uint8_t)codes[column])
                                                         : (float)(codes[column] - row->zeros[group]);
            out[column] = level * row->scales[group];
        }
    }
}

bool quantized_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    if (piece->codes.fine.type)
        return fine_read(piece, rect, out, pitch, err);
    MatrixShape shape = stored_shape(piece, rect.columns);
    size_t groups = (size_t)matrix_groups(&shape), columns = (size_t)shape.columns;
    WeightBlock block = {.values = (int8_t *)(out + columns) - columns,
                         .scales = calloc((size_t)rect.rows.count * groups, sizeof(float)),
                         .zeros = calloc((size_t)rect.rows.count, groups),
                         .column_groups = calloc(columns, sizeof(int32_t))};
    bool ok = block.scales && block.zeros && block.column_groups
                  ? read_rect(piece, rect, &shape, &block, pitch * sizeof *out, err)
                  : error_no_memory(err);
    for (size_t i = 0; ok && i < (size_t)rect.rows.count; i++, out += pitch) {
        WeightBlock row = {.values = (int8_t *)(out + columns) - columns,
                           .scales = block.scales + i * groups,
                           .zeros = block.zeros + i * groups,
                           .column_groups = block.column_groups};
        dequantize_row(&shape, piece->codes.levels, &row, out);
    }
    free(block.scales);
    free(block.zeros);
    free(block.column_groups);
    return ok;
}
