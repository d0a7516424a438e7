#include "checkpoint/piece.h"

#include "checkpoint/checksums.h"
#include "common/tensor/transpose.h"

#include <string.h>

enum {
    CHUNK_BYTES = 65536,
    CACHE_LINE = 64,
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

size_t rect_offset(Rect whole, Rect part) {
    return (size_t)(part.rows.begin - whole.rows.begin) * (size_t)whole.columns.count +
           (size_t)(part.columns.begin - whole.columns.begin);
}

/* Rows or columns. The steps are in bytes. */
typedef struct {
    size_t count, file_step, out_step;
} Direction;

/* Where a rectangle lies in an open file: `lines` of elements along `line`, the way that the file runs. */
typedef struct {
    const StoredTensor *stored;
    const OpenFile *file;
    uint64_t offset;
    Direction line, lines;
    bool reads_gaps;
} Walk;

/* Says that `length` bytes will be read at `offset`, and after each further step of a direction. */
static void expect(const Walk *walk, uint64_t offset, uint64_t length, Direction steps) {
    checked_expect(walk->stored, walk->file, (Stripes){offset, length, steps.file_step, steps.count});
}

static bool read_line(const Walk *walk, uint64_t offset, char *out, char *chunk, Error *err) {
    const StoredTensor *stored = walk->stored;
    Direction line = walk->line;
    size_t size = stored->element_size;
    if (line.file_step == size && line.out_step == size)
        return checked_read(stored, walk->file, offset, line.count * size, out, err);
    size_t most = line.file_step > WIDEST_GAP ? 1 : CHUNK_BYTES / MAX(line.file_step, size);
    if (most == 1)
        expect(walk, offset, size, line);
    for (size_t done = 0; done < line.count; done += most) {
        size_t count = MIN(line.count - done, most);
        if (!checked_read(stored, walk->file, offset + done * line.file_step,
                          (count - 1) * line.file_step + size, chunk, err))
            return false;
        for (size_t i = 0; i < count; i++)
            memcpy(out + (done + i) * line.out_step, chunk + i * line.file_step, size);
    }
    return true;
}

/* For lines that become columns. Takes enough of them at a time to fill whole cache lines of `out`. */
static bool read_transposed(const Walk *walk, char *out, char *chunk, Error *err) {
    size_t size = walk->line.file_step, most_lines = CACHE_LINE / size, longest = CHUNK_BYTES / CACHE_LINE;
    for (size_t along = 0; along < walk->line.count; along += longest) {
        expect(walk, walk->offset + along * size, MIN(walk->line.count - along, longest) * size, walk->lines);
        for (size_t first = 0; first < walk->lines.count; first += most_lines) {
            Transposition tile = {.rows = MIN(walk->lines.count - first, most_lines),
                                  .columns = MIN(walk->line.count - along, longest),
                                  .size = size,
                                  .in_pitch = longest * size,
                                  .out_pitch = walk->line.out_step};
            uint64_t offset = walk->offset + first * walk->lines.file_step + along * size;
            for (size_t i = 0; i < tile.rows; i++, offset += walk->lines.file_step)
                if (!checked_read(walk->stored, walk->file, offset, tile.columns * size,
                                  chunk + i * tile.in_pitch, err))
                    return false;
            transpose(&tile, chunk, out + along * tile.out_pitch + first * size);
        }
    }
    return true;
}

/* Takes as many lines at a time as fit in the chunk, with what lies between them. */
static bool read_with_gaps(const Walk *walk, char *out, char *chunk, Error *err) {
    Direction lines = walk->lines;
    size_t length = walk->line.count * walk->line.file_step, most = CHUNK_BYTES / lines.file_step;
    for (size_t done = 0; done < lines.count; done += most) {
        size_t count = MIN(lines.count - done, most);
        if (!checked_read(walk->stored, walk->file, walk->offset + done * lines.file_step,
                          (count - 1) * lines.file_step + length, chunk, err))
            return false;
        for (size_t i = 0; i < count; i++)
            memcpy(out + (done + i) * lines.out_step, chunk + i * lines.file_step, length);
    }
    return true;
}

static bool read_lines(const Walk *walk, char *out, Error *err) {
    size_t size = walk->stored->element_size;
    char chunk[CHUNK_BYTES];
    if (walk->lines.count > 1 && walk->line.file_step == size && walk->lines.out_step == size)
        return read_transposed(walk, out, chunk, err);
    bool are_runs = walk->line.file_step == size && walk->line.out_step == size;
    if (walk->reads_gaps && are_runs && walk->line.count * size < walk->lines.file_step &&
        walk->lines.file_step <= CHUNK_BYTES)
        return read_with_gaps(walk, out, chunk, err);
    expect(walk, walk->offset, (walk->line.count - 1) * walk->line.file_step + size, walk->lines);
    for (size_t i = 0; i < walk->lines.count; i++)
        if (!read_line(walk, walk->offset + i * walk->lines.file_step, out + i * walk->lines.out_step, chunk,
                       err))
            return false;
    return true;
}

bool piece_read(const Piece *piece, Rect rect, void *out, size_t pitch, Error *err) {
    const StoredTensor *stored = piece->stored;
    size_t size = stored->element_size;
    int64_t first = piece->first + (rect.rows.begin - piece->rect.rows.begin) * piece->row_stride +
                    (rect.columns.begin - piece->rect.columns.begin) * piece->column_stride;
    Direction rows = {(size_t)rect.rows.count, (size_t)piece->row_stride * size, pitch * size};
    Direction columns = {(size_t)rect.columns.count, (size_t)piece->column_stride * size, size};
    bool by_rows = rows.count == 1 || (columns.count > 1 && columns.file_step <= rows.file_step);
    Direction line = by_rows ? columns : rows, lines = by_rows ? rows : columns;
    if (lines.file_step == line.count * line.file_step && lines.out_step == line.count * line.out_step) {
        line.count *= lines.count;
        lines.count = 1;
    }

    OpenFile file;
    if (!volume_open(stored->path, &file, err))
        return false;
    /* Reading gaps saves system calls, but is not worth sending them over a link. */
    bool reads_gaps = piece->interleaved && !file.volume->expect;
    Walk walk = {stored, &file, stored->offset + (uint64_t)first * size, line, lines, reads_gaps};
    bool ok = read_lines(&walk, out, err);
    /* Afterwards, so that a change during the read counts. It also explains a read that failed. */
    ok = stamp_check(stored->path, stored->stamp, volume_stamp(&file), err) && ok;
    volume_close(&file);
    return ok;
}
