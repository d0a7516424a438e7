#include "checkpoint/encodings/table.h"

#include "checkpoint/encodings/floats.h"
#include "common/tensor/minifloat.h"

#include <stdlib.h>

enum {
    TILE_WORDS = 1 << 14,
    TILE_LONGEST = 1024, /* elements down a tile, where the file runs that way */
};

Table table_of(const StoredTensor *stored) {
    int dimensions = stored->dimensions;
    return (Table){.stored = stored,
                   .row_stride = dimensions > 1 ? stored->strides[0] : 0,
                   .column_stride = dimensions > 0 ? stored->strides[dimensions - 1] : 0};
}

Table table_of_unsigned(const StoredTensor *stored, int bits) {
    Table table = table_of(stored);
    table.bits = bits;
    table.centre = 1 << (bits - 1);
    return table;
}

Table table_of_signed(const StoredTensor *stored, int bits) {
    Table table = table_of_unsigned(stored, bits);
    table.addend = table.centre;
    return table;
}

Table table_transposed(Table table) {
    int64_t row_stride = table.row_stride;
    table.row_stride = table.column_stride;
    table.column_stride = row_stride;
    table.packing = table.packing == PACKED_COLUMNS ? PACKED_ROWS : PACKED_COLUMNS;
    return table;
}

static Piece piece_of(const Table *table) {
    return (Piece){.stored = table->stored,
                   .first = table->first,
                   .row_stride = table->row_stride,
                   .column_stride = table->column_stride,
                   .interleaved = table->interleaved};
}

/* Widens them in place, from the end, so that none is overwritten unread. */
static bool read_exponents(const Table *table, Rect rect, float *out, Error *err) {
    const uint8_t *bytes = (const uint8_t *)out;
    if (!table_read_elements(table, rect, out, err))
        return false;
    for (int64_t i = rect_area(rect) - 1; i >= 0; i--) {
        if (e8m0_is_nan(bytes[i]))
            return error_input(err, "%s in %s holds NaN. The file is damaged; copy it again",
                               table->stored->name, table->stored->path);
        out[i] = e8m0_to_float(bytes[i]);
    }
    return true;
}

bool table_read_floats(const Table *table, Rect rect, float *out, Error *err) {
    if (table->exponents)
        return read_exponents(table, rect, out, err);
    Piece piece = piece_of(table);
    return floats_read(&piece, rect, out, (size_t)rect.columns.count, err);
}

bool table_read_elements(const Table *table, Rect rect, void *out, Error *err) {
    Piece piece = piece_of(table);
    return piece_read(&piece, rect, out, (size_t)rect.columns.count, err);
}

bool table_read_raw(const StoredTensor *vector, Range elements, void *out, Error *err) {
    Table table = table_of(vector);
    return table_read_elements(&table, (Rect){{0, 1}, elements}, out, err);
}

/* A copy of what a table's integers mean, which a store to bytes cannot alias. */
typedef struct {
    uint8_t addend, mask, centre;
} Meaning;

static Meaning meaning_of(const Table *table) {
    return (Meaning){(uint8_t)table->addend, (uint8_t)((1 << table->bits) - 1), (uint8_t)table->centre};
}

static int8_t decode(Meaning meaning, unsigned bits) {
    return (int8_t)(((bits + meaning.addend) & meaning.mask) - meaning.centre);
}

static void unpack_row(Meaning meaning, const uint32_t *restrict words, int shift, int count,
                       int8_t *restrict out) {
    for (int i = 0; i < count; i++)
        out[i] = decode(meaning, words[i] >> shift);
}

static void unpack_bytes(Meaning meaning, const uint8_t *restrict bytes, int count, int8_t *restrict out) {
    for (int i = 0; i < count; i++)
        out[i] = decode(meaning, bytes[i]);
}

/* For widths that do not divide a byte, or do more than twice. A number may lie in two bytes. */
static bool read_odd_widths(const Table *table, Rect rect, int8_t *out, size_t pitch, Error *err) {
    Meaning meaning = meaning_of(table);
    int bits = table->bits, first = rect.columns.begin * bits / 8;
    Rect bytes = {rect.rows, {first, CEIL_DIV((rect.columns.begin + rect.columns.count) * bits, 8) - first}};
    uint8_t *stored = calloc((size_t)rect_area(bytes) + 1, 1);
    bool ok = stored ? table_read_elements(table, bytes, stored, err) : error_no_memory(err);
    for (size_t row = 0; ok && row < (size_t)rect.rows.count; row++, out += pitch) {
        const uint8_t *from = stored + row * (size_t)bytes.columns.count;
        for (int i = 0, bit = rect.columns.begin * bits % 8; i < rect.columns.count; i++, bit += bits)
            out[i] = decode(meaning, (unsigned)(from[bit / 8] | from[bit / 8 + 1] << 8) >> bit % 8);
    }
    free(stored);
    return ok;
}

/* `flip` is 4 if a byte's high half comes first, or else 0. */
static void unpack_nibbles(Meaning meaning, const uint8_t *restrict bytes, Range nibbles, int flip,
                           int8_t *restrict out) {
    size_t count = (size_t)nibbles.count;
    bytes += nibbles.begin / 2;
    if (nibbles.begin % 2) {
        *out++ = decode(meaning, (unsigned)*bytes++ >> (4 - flip));
        count--;
    }
    for (size_t i = 0; i < count / 2; i++) {
        unsigned low = bytes[i], high = bytes[i] >> 4;
        out[2 * i] = decode(meaning, flip ? high : low);
        out[2 * i + 1] = decode(meaning, flip ? low : high);
    }
    if (count % 2)
        out[count - 1] = decode(meaning, (unsigned)bytes[count / 2] >> flip);
}

/* How many of a table's rows and columns share a stored element. One of them is 1. */
typedef struct {
    int rows, columns;
} Sharing;

static Range elements_of(Range numbers, int sharing) {
    int begin = numbers.begin / sharing;
    return (Range){begin, CEIL_DIV(numbers.begin + numbers.count, sharing) - begin};
}

static Range numbers_of(Range elements, int sharing) {
    return (Range){elements.begin * sharing, elements.count * sharing};
}

/* Unpacks the first row of `part`, the numbers that are wanted of a `tile` of stored elements. */
static void unpack(const Table *table, Sharing sharing, Rect tile, const uint32_t *words, Rect part,
                   int8_t *out) {
    Meaning meaning = meaning_of(table);
    int row = part.rows.begin, place = row % sharing.rows;
    size_t before = (size_t)(row / sharing.rows - tile.rows.begin) * (size_t)tile.columns.count;
    const uint8_t *bytes = (const uint8_t *)words + before * table->stored->element_size;
    Range columns = {part.columns.begin - tile.columns.begin * sharing.columns, part.columns.count};
    if (table->packing == PACKED_ROWS_EVEN_FIRST)
        place = place / 2 + place % 2 * 4;
    if (sharing.rows > 1)
        unpack_row(meaning, words + before, place * table->bits, columns.count, out);
    else if (table->bits == 8)
        unpack_bytes(meaning, bytes + columns.begin, columns.count, out);
    else
        unpack_nibbles(meaning, bytes, columns, table->packing == PACKED_COLUMNS_HIGH_FIRST ? 4 : 0, out);
}

bool table_read_integers(const Table *table, Rect rect, int8_t *out, size_t pitch, Error *err) {
    if (table->bits != 4 && table->bits != 8)
        return read_odd_widths(table, rect, out, pitch, err);
    uint32_t words[TILE_WORDS];
    int size = (int)table->stored->element_size, each = size * 8 / table->bits,
        room = (int)sizeof words / size;
    Sharing sharing = table->packing >= PACKED_ROWS ? (Sharing){each, 1} : (Sharing){1, each};
    Rect all = {elements_of(rect.rows, sharing.rows), elements_of(rect.columns, sharing.columns)};
    bool runs_down = table->row_stride < table->column_stride;
    int width = MIN(all.columns.count, runs_down ? room / MIN(all.rows.count, TILE_LONGEST) : room);
    int height = room / width;

    Piece piece = piece_of(table);
    for (int top = 0; top < all.rows.count; top += height) {
        for (int left = 0; left < all.columns.count; left += width) {
            Rect tile =
                rect_overlap(all, (Rect){{all.rows.begin + top, height}, {all.columns.begin + left, width}});
            if (!piece_read(&piece, tile, words, (size_t)tile.columns.count, err))
                return false;
            Rect part = rect_overlap(
                rect, (Rect){numbers_of(tile.rows, sharing.rows), numbers_of(tile.columns, sharing.columns)});
            for (; part.rows.count > 0; part.rows.begin++, part.rows.count--)
                unpack(table, sharing, tile, words, part,
                       out + (size_t)(part.rows.begin - rect.rows.begin) * pitch +
                           (part.columns.begin - rect.columns.begin));
        }
    }
    return true;
}
