#include "checkpoint/index.h"

#include "checkpoint/encodings/floats.h"

#include <stdlib.h>
#include <unistd.h>

enum { CHUNK_ELEMENTS = 16384 };

bool index_add(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err) {
    if (!index->tensors) {
        index->tensors = calloc((size_t)model_tensor_slots(model), sizeof *index->tensors);
        if (!index->tensors)
            return error_no_memory(err);
        index->slots = model_tensor_slots(model);
    }
    PieceList *list = &index->tensors[model_tensor_slot(tensor)];
    if (list->count == list->capacity) {
        Piece *grown = realloc(list->pieces, (2 * list->capacity + 1) * sizeof *grown);
        if (!grown)
            return error_no_memory(err);
        list->pieces = grown;
        list->capacity = 2 * list->capacity + 1;
    }
    list->pieces[list->count++] = *piece;
    return true;
}

static Range range_overlap(Range a, Range b) {
    int begin = MAX(a.begin, b.begin), end = MIN(a.begin + a.count, b.begin + b.count);
    return (Range){begin, MAX(end - begin, 0)};
}

static Rect rect_overlap(Rect a, Rect b) {
    return (Rect){range_overlap(a.rows, b.rows), range_overlap(a.columns, b.columns)};
}

static int64_t rect_area(Rect rect) {
    return (int64_t)rect.rows.count * rect.columns.count;
}

static int compare_first_rows(const void *left, const void *right) {
    return ((const Piece *)left)->rect.rows.begin - ((const Piece *)right)->rect.rows.begin;
}

static bool check_tensor(PieceList *list, Rect whole, Error *err) {
    if (list->count == 0)
        return error_input(err, "the checkpoint lacks one of the model's tensors");
    qsort(list->pieces, list->count, sizeof *list->pieces, compare_first_rows);
    const Piece *end = list->pieces + list->count;
    int64_t covered = 0;
    for (const Piece *piece = list->pieces; piece < end; piece++) {
        Rect rect = piece->rect;
        if (rect_area(rect_overlap(rect, whole)) != rect_area(rect))
            return error_input(err, "%s in %s is larger than config.json says", piece->stored->name,
                               piece->stored->path);
        covered += rect_area(rect);
        for (const Piece *next = piece + 1; next < end && range_overlap(rect.rows, next->rect.rows).count;
             next++)
            if (range_overlap(rect.columns, next->rect.columns).count)
                return error_input(err, "the pieces of %s in %s and %s overlap", piece->stored->name,
                                   piece->stored->path, next->stored->path);
    }
    return covered == rect_area(whole) ||
           error_input(err, "the pieces of %s leave a gap. Is a shard missing?", list->pieces->stored->name);
}

bool index_check(Index *index, const Model *model, Error *err) {
    for (int slot = 0; slot < index->slots; slot++) {
        TensorId tensor = model_slot_tensor(slot);
        if (model_has(model, tensor) && !check_tensor(&index->tensors[slot], model_rect(model, tensor), err))
            return false;
    }
    return true;
}

const Piece *index_first_piece(const Index *index, TensorId tensor) {
    return index->tensors[model_tensor_slot(tensor)].pieces;
}

/* Elements that are adjacent in a file. */
typedef struct {
    int64_t first, count;
    float *out;
    int64_t out_stride;
} Run;

static bool read_run(int descriptor, const StoredTensor *stored, Run run, Error *err) {
    size_t size = dtype_size(stored->dtype);
    union {
        float floats[CHUNK_ELEMENTS];
        uint16_t halves[CHUNK_ELEMENTS];
    } raw;
    float decoded[CHUNK_ELEMENTS];
    for (int64_t done = 0; done < run.count; done += CHUNK_ELEMENTS) {
        int64_t count = MIN(run.count - done, CHUNK_ELEMENTS);
        uint64_t offset = stored->offset + (uint64_t)(run.first + done) * size;
        if (!store_read_file(descriptor, stored->path, offset, (size_t)count * size, &raw, err))
            return false;
        floats_decode(stored->dtype, &raw, (size_t)count, run.out_stride == 1 ? run.out + done : decoded);
        for (int64_t i = 0; run.out_stride != 1 && i < count; i++)
            run.out[(done + i) * run.out_stride] = decoded[i];
    }
    return true;
}

static bool read_piece(const Piece *piece, Rect wanted, float *out, Error *err) {
    Rect rect = rect_overlap(piece->rect, wanted);
    if (rect_area(rect) == 0)
        return true;
    int64_t width = wanted.columns.count;
    Run run = {.first = piece->first + (rect.rows.begin - piece->rect.rows.begin) * piece->row_stride +
                        (rect.columns.begin - piece->rect.columns.begin) * piece->column_stride,
               .out = out + (rect.rows.begin - wanted.rows.begin) * width + rect.columns.begin -
                      wanted.columns.begin};
    bool by_rows = piece->column_stride == 1;
    int runs = by_rows ? rect.rows.count : rect.columns.count;
    run.count = by_rows ? rect.columns.count : rect.rows.count;
    run.out_stride = by_rows ? 1 : width;
    if (by_rows && run.count == width && piece->row_stride == width) {
        run.count *= runs;
        runs = 1;
    }

    uint64_t size;
    int descriptor = store_open_file(piece->stored->path, &size, err);
    if (descriptor < 0)
        return false;
    bool ok = true;
    for (int64_t i = 0; ok && i < runs; i++) {
        Run next = run;
        next.first += i * (by_rows ? piece->row_stride : piece->column_stride);
        next.out += i * (by_rows ? width : 1);
        ok = read_run(descriptor, piece->stored, next, err);
    }
    close(descriptor);
    return ok;
}

bool index_read(const Index *index, TensorId tensor, Rect rect, float *out, Error *err) {
    const PieceList *list = &index->tensors[model_tensor_slot(tensor)];
    for (size_t i = 0; i < list->count; i++)
        if (!read_piece(&list->pieces[i], rect, out, err))
            return false;
    return true;
}

void index_free(Index *index) {
    for (int slot = 0; slot < index->slots; slot++)
        free(index->tensors[slot].pieces);
    free(index->tensors);
    store_free(&index->store);
    *index = (Index){0};
}
