#include "checkpoint/index.h"

#include "checkpoint/encodings/floats.h"
#include "checkpoint/encodings/int8.h"

#include <stdlib.h>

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

bool index_add_copy(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err) {
    if (!index_add(index, model, tensor, piece, err))
        return false;
    index->tensors[model_tensor_slot(tensor)].copies = true;
    return true;
}

static int compare_first_rows(const void *left, const void *right) {
    return ((const Piece *)left)->rect.rows.begin - ((const Piece *)right)->rect.rows.begin;
}

static bool check_tensor(PieceList *list, Rect whole, Error *err) {
    if (list->count == 0)
        return error_input(err, "the checkpoint lacks one of the model's tensors");
    if (list->copies)
        return true;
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

/* The part whose storage this one shares, since a rank holds them as one matrix. */
static Part stack_of(Part part) {
    return PARTS_QKV & PART_BIT(part) ? PART_VALUE : part == PART_GATE ? PART_UP : part;
}

/* `first` is the first piece of the stack, in any layer. */
static bool add_storage(const PieceList *list, const Piece *first, Storage *storage, Error *err) {
    storage->dtype = first->stored->dtype;
    for (const Piece *piece = list->pieces; piece < list->pieces + list->count; piece++) {
        if ((piece->stored->dtype == DTYPE_INT8) != (storage->dtype == DTYPE_INT8))
            return error_input(err, "%s in %s is %s, but %s in %s is %s. Are they of different checkpoints?",
                               piece->stored->name, piece->stored->path, dtype_name(piece->stored->dtype),
                               first->stored->name, first->stored->path, dtype_name(storage->dtype));
        storage->scale_columns = (int)greatest_divisor(storage->scale_columns, piece->scales.scale_columns);
    }
    return true;
}

bool index_check(Index *index, Model *model, Error *err) {
    const Piece *firsts[PART_COUNT] = {0};
    Storage stacks[PART_COUNT] = {0};
    for (int slot = 0; slot < index->slots; slot++) {
        TensorId tensor = model_slot_tensor(slot);
        PieceList *list = &index->tensors[slot];
        if (!model_has(model, tensor))
            continue;
        if (!check_tensor(list, model_rect(model, tensor), err))
            return false;
        if (tensor.bias)
            continue;
        Part stack = stack_of(tensor.part);
        firsts[stack] = firsts[stack] ? firsts[stack] : list->pieces;
        if (!add_storage(list, firsts[stack], &stacks[stack], err))
            return false;
    }
    for (Part part = 0; part < PART_COUNT; part++)
        model->storage[part] = stacks[stack_of(part)];
    return true;
}

const Piece *index_first_piece(const Index *index, TensorId tensor) {
    return index->tensors[model_tensor_slot(tensor)].pieces;
}

/* The sums are doubles, so the mean of equal copies is exact. */
static bool read_mean(const PieceList *list, Range rows, float *out, Error *err) {
    enum { CHUNK = 2048 };
    for (int done = 0; done < rows.count; done += CHUNK) {
        Rect rect = {{rows.begin + done, MIN(rows.count - done, CHUNK)}, {0, 1}};
        double sums[CHUNK] = {0};
        for (size_t copy = 0; copy < list->count; copy++) {
            if (!floats_read(&list->pieces[copy], rect, out + done, 1, err))
                return false;
            for (int i = 0; i < rect.rows.count; i++)
                sums[i] += out[done + i];
        }
        for (int i = 0; i < rect.rows.count; i++)
            out[done + i] = (float)(sums[i] / (double)list->count);
    }
    return true;
}

bool index_read(const Index *index, TensorId tensor, Rect rect, float *out, Error *err) {
    const PieceList *list = &index->tensors[model_tensor_slot(tensor)];
    if (list->copies)
        return read_mean(list, rect.rows, out, err);
    size_t pitch = (size_t)rect.columns.count;
    for (const Piece *piece = list->pieces; piece < list->pieces + list->count; piece++) {
        Rect part = rect_overlap(piece->rect, rect);
        if (rect_area(part) == 0)
            continue;
        float *corner = out + rect_offset(rect, part);
        if (!(piece->stored->dtype == DTYPE_INT8 ? int8_read_floats : floats_read)(piece, part, corner, pitch,
                                                                                   err))
            return false;
    }
    return true;
}

/* Training an untied head moves all its rows, so a few of them tell. */
bool index_untie_if_different(const Index *index, Model *model, Error *err) {
    enum { ROWS = 8, COLUMNS = 64 };
    TensorId head = {.part = PART_HEAD}, embedding = {.part = PART_EMBEDDING};
    for (int i = 0; i < ROWS; i++) {
        Rect rect = {{(model->vocabulary - 1) * i / (ROWS - 1), 1}, {0, MIN(model->hidden, COLUMNS)}};
        float a[COLUMNS] = {0}, b[COLUMNS] = {0};
        if (!index_read(index, head, rect, a, err) || !index_read(index, embedding, rect, b, err))
            return false;
        for (int column = 0; column < rect.columns.count; column++)
            model->tied = model->tied && a[column] == b[column];
    }
    return true;
}

bool index_is_stored_as(const Index *index, TensorId tensor, Dtype dtype) {
    const PieceList *list = &index->tensors[model_tensor_slot(tensor)];
    for (size_t i = 0; i < list->count; i++)
        if (list->pieces[i].stored->dtype != dtype)
            return false;
    return true;
}

bool index_copy(const Index *index, TensorId tensor, Rect rect, const MatrixShape *shape, WeightBlock *out,
                Error *err) {
    const PieceList *list = &index->tensors[model_tensor_slot(tensor)];
    for (const Piece *piece = list->pieces; piece < list->pieces + list->count; piece++)
        if (!(shape->dtype == DTYPE_INT8 ? int8_read(piece, rect, shape, out, err)
                                         : floats_copy(piece, rect, out->values, err)))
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
