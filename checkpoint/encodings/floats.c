#include "checkpoint/encodings/floats.h"

#include "checkpoint/encodings/rounding.h"

#include "common/tensor/half.h"

#include <float.h>
#include <math.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

static float largest_stored(Dtype dtype, const void *values, size_t count) {
    if (dtype == DTYPE_FP32)
        return rounding_largest_magnitude(values, count);
    const int16_t *halves = values;
    int16_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        int16_t bits = (int16_t)(halves[i] & INT16_MAX);
        largest = (int16_t)MAX(largest, bits);
    }
    return (dtype == DTYPE_FP16 ? fp16_to_float : bf16_to_float)((uint16_t)largest);
}

/* The rows of `rect`, or one run of them all where they are adjacent. */
typedef struct {
    size_t count, length;
} Runs;

static Runs runs_of(Rect rect, size_t pitch) {
    size_t rows = (size_t)rect.rows.count, columns = (size_t)rect.columns.count;
    return pitch == columns ? (Runs){1, rows * columns} : (Runs){rows, columns};
}

static bool read_finite(const Piece *piece, Rect rect, char *out, size_t pitch, Error *err) {
    const StoredTensor *stored = piece->stored;
    if (!piece_read(piece, rect, out, pitch, err))
        return false;
    Runs runs = runs_of(rect, pitch);
    for (size_t i = 0; i < runs.count; i++) {
        float largest =
            largest_stored(stored->dtype, out + i * pitch * dtype_size(stored->dtype), runs.length);
        if (!isfinite(largest))
            return error_input(err, "%s in %s holds %s. The file is damaged; copy it again", stored->name,
                               stored->path, isnan(largest) ? "NaN" : "an infinity");
    }
    return true;
}

bool floats_copy(const Piece *piece, Rect wanted, void *out, Error *err) {
    Rect rect = rect_overlap(piece->rect, wanted);
    return rect_area(rect) == 0 ||
           read_finite(piece, rect,
                       (char *)out + rect_offset(wanted, rect) * dtype_size(piece->stored->dtype),
                       (size_t)wanted.columns.count, err);
}

/* Turns the 16-bit floats at the start of `values` into fp32. From the end, so that none is overwritten
 * unread. */
static void widen_in_place(Dtype dtype, float *values, size_t count) {
    enum { CHUNK = 1024 };
    uint16_t halves[CHUNK];
    while (count > 0) {
        size_t length = MIN(count, CHUNK);
        count -= length;
        memcpy(halves, (const char *)values + count * sizeof *halves, length * sizeof *halves);
        for (size_t i = 0; i < length; i++)
            values[count + i] = dtype == DTYPE_FP16 ? fp16_to_float(halves[i]) : bf16_to_float(halves[i]);
    }
}

static bool read_widened(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    Dtype dtype = piece->stored->dtype;
    if (dtype == DTYPE_FP32)
        return read_finite(piece, rect, (char *)out, pitch, err);
    if (!read_finite(piece, rect, (char *)out, pitch == (size_t)rect.columns.count ? pitch : 2 * pitch, err))
        return false;
    Runs runs = runs_of(rect, pitch);
    for (size_t i = 0; i < runs.count; i++)
        widen_in_place(dtype, out + i * pitch, runs.length);
    return true;
}

/* A value that was rounded to 0 gets the least logarithm that a normal float has. */
static bool undo_negated_exp(const StoredTensor *stored, float *value, Error *err) {
    if (*value > 0)
        return error_input(err, "%s in %s holds %g, but must have nothing above 0. Convert the model again",
                           stored->name, stored->path, *value);
    *value = (float)log(fmax(-(double)*value, FLT_MIN));
    return true;
}

/* Taking 1 from a rounded 1 + w is exact, so the engine gets the stored value back when it adds the 1. */
bool floats_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    if (!read_widened(piece, rect, out, pitch, err))
        return false;
    for (int row = 0; piece->has_one_added && row < rect.rows.count; row++)
        out[(size_t)row * pitch] -= 1;
    for (int row = 0; piece->is_negated_exp && row < rect.rows.count; row++)
        if (!undo_negated_exp(piece->stored, out + (size_t)row * pitch, err))
            return false;
    return true;
}
