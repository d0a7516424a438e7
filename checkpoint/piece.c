#include "checkpoint/piece.h"

#include "common/weights.h"

#include <string.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 65536,
    WIDEST_GAP = 4096, /* bytes between two elements, past which it is cheaper to seek than to read them */
};

int64_t greatest_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

Range range_overlap(Range a, Range b) {
    int begin = MAX(a.begin, b.begin), end = MIN(a.begin + a.count, b.begin + b.count);
    return (Range){begin, MAX(end - begin, 0)};
}

Rect rect_overlap(Rect a, Rect b) {
    return (Rect){range_overlap(a.rows, b.rows), range_overlap(a.columns, b.columns)};
}

int64_t rect_area(Rect rect) {
    return (int64_t)rect.rows.count * rect.columns.count;
}

/* Rows or columns. The steps are in bytes. */
typedef struct {
    size_t count, file_step, out_step;
} Axis;

static bool read_line(int descriptor, const StoredTensor *stored, uint64_t offset, Axis line, char *out,
                      Error *err) {
    size_t size = dtype_size(stored->dtype);
    if (line.file_step == size && line.out_step == size)
        return store_read_file(descriptor, stored->path, offset, line.count * size, out, err);
    char chunk[CHUNK_BYTES];
    size_t most = line.file_step > WIDEST_GAP ? 1 : CHUNK_BYTES / MAX(line.file_step, size);
    for (size_t done = 0; done < line.count; done += most) {
        size_t count = MIN(line.count - done, most);
        if (!store_read_file(descriptor, stored->path, offset + done * line.file_step,
                             (count - 1) * line.file_step + size, chunk, err))
            return false;
        for (size_t i = 0; i < count; i++)
            memcpy(out + (done + i) * line.out_step, chunk + i * line.file_step, size);
    }
    return true;
}

bool piece_read(const Piece *piece, Rect rect, void *out, size_t pitch, Error *err) {
    const StoredTensor *stored = piece->stored;
    size_t size = dtype_size(stored->dtype);
    int64_t first = piece->first + (rect.rows.begin - piece->rect.rows.begin) * piece->row_stride +
                    (rect.columns.begin - piece->rect.columns.begin) * piece->column_stride;
    Axis rows = {(size_t)rect.rows.count, (size_t)piece->row_stride * size, pitch * size};
    Axis columns = {(size_t)rect.columns.count, (size_t)piece->column_stride * size, size};
    bool by_rows = rows.count == 1 || (columns.count > 1 && columns.file_step <= rows.file_step);
    Axis line = by_rows ? columns : rows, lines = by_rows ? rows : columns;
    if (lines.file_step == line.count * line.file_step && lines.out_step == line.count * line.out_step) {
        line.count *= lines.count;
        lines.count = 1;
    }

    uint64_t file_size, offset = stored->offset + (uint64_t)first * size;
    int descriptor = store_open_file(stored->path, &file_size, err);
    if (descriptor < 0)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < lines.count; i++)
        ok = read_line(descriptor, stored, offset + i * lines.file_step, line,
                       (char *)out + i * lines.out_step, err);
    close(descriptor);
    return ok;
}
