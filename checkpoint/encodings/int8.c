#include "checkpoint/encodings/int8.h"

#include <math.h>
#include <stdlib.h>

/* Some columns of the piece's matrix, in the segments that its scales keep to. */
static MatrixShape stored_shape(const Piece *piece, Range columns) {
    return (MatrixShape){.dtype = DTYPE_INT8,
                         .columns = columns.count,
                         .unit = piece->scales.unit,
                         .first_column = columns.begin,
                         .scale_columns = piece->scales.scale_columns};
}

/* The place of a logical column among its row's: in columns if scales go by groups, or else in segments. */
static int column_place(const Piece *piece, int column) {
    int before = column - piece->rect.columns.begin;
    MatrixShape through = stored_shape(piece, (Range){piece->rect.columns.begin, before + 1});
    return piece->scales.group ? before : matrix_segments(&through) - 1;
}

/* One of the segments that are asked for. */
typedef struct {
    int number; /* in its shape */
    int place;
} Wanted;

/* Lists the shape's segments that lie in `columns`, and returns how many. */
static size_t list_segments(const Piece *piece, const MatrixShape *shape, Range columns, Wanted *out) {
    MatrixShape stored = stored_shape(piece, piece->rect.columns);
    size_t count = 0;
    int segment = 0, segment_end = matrix_segment_end(&stored, 0);
    for (int begin = 0, number = 0; begin < shape->columns;
         begin = matrix_segment_end(shape, begin), number++) {
        int column = shape->first_column + begin, own = column - piece->rect.columns.begin;
        if (column < columns.begin || column >= columns.begin + columns.count)
            continue;
        for (; segment_end <= own; segment++)
            segment_end = matrix_segment_end(&stored, segment_end);
        out[count++] = (Wanted){number, piece->scales.group ? own : segment};
    }
    return count;
}

/* Sets the scales of the shape's segments that lie in `rect`. `out` is [the rectangle's rows][segments]. */
static bool read_scales(const Piece *piece, Rect rect, const MatrixShape *shape, float *out, Error *err) {
    const Scales *scales = &piece->scales;
    Range own = piece->rect.columns;
    int64_t group = MAX(scales->group, 1), row_places = column_place(piece, own.begin + own.count - 1) + 1;
    int64_t top = scales->first + (rect.rows.begin - piece->rect.rows.begin) * row_places;
    int64_t first = top / group, count = (top + rect.rows.count * row_places - 1) / group + 1 - first;
    Piece run = {
        .rect = {{0, 1}, {0, (int)count}}, .stored = scales->stored, .first = first, .column_stride = 1};

    size_t segments = (size_t)matrix_segments(shape);
    Wanted *wanted = malloc(segments * sizeof *wanted);
    float *values = malloc((size_t)count * sizeof *values);
    bool ok = wanted && values ? piece_read(&run, run.rect, values, 0, err) : error_no_memory(err);
    for (int64_t i = 0; ok && i < count; i++)
        if (!isfinite(values[i] * 128))
            ok = error_input(err, "%s in %s has a scale of %g. The file is damaged; copy it again",
                             piece->stored->name, scales->stored->path, values[i]);
    size_t wanted_count = ok ? list_segments(piece, shape, rect.columns, wanted) : 0;
    for (int row = 0; row < rect.rows.count; row++, out += segments)
        for (size_t i = 0; i < wanted_count; i++)
            out[wanted[i].number] = values[(top + row * row_places + wanted[i].place) / group - first];
    free(wanted);
    free(values);
    return ok;
}

bool int8_read(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err) {
    Rect rect = rect_overlap(piece->rect, wanted);
    if (rect_area(rect) == 0)
        return true;
    size_t row = (size_t)(rect.rows.begin - wanted.rows.begin), pitch = (size_t)wanted.columns.count;
    int8_t *codes = (int8_t *)out->values + row * pitch + (rect.columns.begin - wanted.columns.begin);
    return piece_read(piece, rect, codes, pitch, err) &&
           read_scales(piece, rect, shape, out->scales + row * (size_t)matrix_segments(shape), err);
}

/* The codes are read into the end of each row's floats, so each is used before it is overwritten. */
bool int8_read_floats(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    MatrixShape shape = stored_shape(piece, rect.columns);
    float *scales = calloc((size_t)rect.rows.count * (size_t)matrix_segments(&shape), sizeof *scales);
    size_t skipped = (size_t)shape.columns * (sizeof *out - 1);
    bool ok = (scales || error_no_memory(err)) &&
              piece_read(piece, rect, (char *)out + skipped, pitch * sizeof *out, err) &&
              read_scales(piece, rect, &shape, scales, err);
    const float *scale = scales;
    for (int row = 0; ok && row < rect.rows.count; row++, out += pitch) {
        const int8_t *codes = (const int8_t *)out + skipped;
        for (int column = 0; column < shape.columns; scale++)
            for (int end = matrix_segment_end(&shape, column); column < end; column++)
                out[column] = (float)codes[column] * *scale;
    }
    free(scales);
    return ok;
}
