#include "checkpoint/index.h"

#include "checkpoint/encodings/floats.h"
#include "checkpoint/encodings/ids.h"
#include "checkpoint/encodings/quantized.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/stack.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static PieceList *pieces_of(const Index *index, TensorId tensor) {
    return &index->tensors[model_tensor_slot(index->model, tensor)];
}

bool index_add(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err) {
    if (!index->tensors) {
        index->tensors = calloc((size_t)model_tensor_slots(model), sizeof *index->tensors);
        if (!index->tensors)
            return error_no_memory(err);
        index->model = model;
        index->slots = model_tensor_slots(model);
    }
    PieceList *list = pieces_of(index, tensor);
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
    pieces_of(index, tensor)->copies = true;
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

static void add_to_stack(const Index *index, TensorId tensor, Range parts, Stack *stack) {
    stack_begin_matrix(stack);
    for (tensor.part = (Part)parts.begin; range_has(parts, tensor.part); tensor.part++) {
        const PieceList *list = pieces_of(index, tensor);
        for (size_t i = 0; i < list->count; i++)
            stack_add(stack, &list->pieces[i]);
    }
}

/* The one form that holds some parts, in all the experts of the tensor's layer. */
static Storage common_storage(const Index *index, const Model *model, TensorId tensor, Range parts) {
    Stack stack = {0};
    for (; model_has(model, tensor); tensor.expert++)
        add_to_stack(index, tensor, parts, &stack);
    return stack.storage;
}

/* A stack without the DELICATE parts at its end that a tool left in floats, which would widen the others. */
static Range without_delicate_floats(const Index *index, const Model *model, TensorId tensor, Range parts) {
    for (; parts.count > 0; parts.count--) {
        Range last = {parts.begin + parts.count - 1, 1};
        if (!part_is((Part)last.begin, DELICATE) ||
            dtype_is_quantized(common_storage(index, model, tensor, last).dtype))
            break;
    }
    return parts;
}

/* Gives the parts of the tensor's stack one form, or each its own if one of them cannot share a form. */
static bool set_storage(const Index *index, Model *model, TensorId tensor, Error *err) {
    Range parts = part_stack(tensor.part), shared = without_delicate_floats(index, model, tensor, parts);
    bool apart = false;
    for (int part = parts.begin; range_has(parts, part); part++) {
        Storage own = common_storage(index, model, tensor, (Range){part, 1});
        apart |= !stack_mixes(&own);
    }
    TensorId each = tensor;
    for (each.part = (Part)parts.begin; range_has(parts, each.part); each.part++) {
        bool alone = apart || !range_has(shared, each.part);
        Storage storage = common_storage(index, model, tensor, alone ? (Range){(int)each.part, 1} : shared);
        if (!model_set_storage(model, each, &storage))
            return error_input(
                err, "the layers are stored in more than %d different forms, which is not supported",
                MODEL_MAX_OTHER_STORAGE);
    }
    return true;
}

bool index_check(Index *index, Model *model, Error *err) {
    memset(model->storage, 0, sizeof model->storage);
    memset(model->other_storage, 0, sizeof model->other_storage);
    memset(model->exceptions, 0, sizeof model->exceptions);
    for (int slot = 0; slot < index->slots; slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (model_has(model, tensor) && !check_tensor(&index->tensors[slot], model_rect(model, tensor), err))
            return false;
    }
    for (int slot = 0; slot < index->slots; slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        bool ends_stack =
            !tensor.bias && tensor.expert == 0 && !range_has(part_stack(tensor.part), tensor.part + 1);
        if (ends_stack && model_has(model, tensor) && !set_storage(index, model, tensor, err))
            return false;
    }
    return true;
}

const Piece *index_first_piece(const Index *index, TensorId tensor) {
    return pieces_of(index, tensor)->pieces;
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

static bool divide_columns(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    const StoredTensor *stored = piece->divisors;
    Piece vector = {.stored = stored, .column_stride = stored->strides[0]};
    float *divisors = calloc((size_t)rect.columns.count, sizeof *divisors);
    bool ok = divisors ? floats_read(&vector, (Rect){{0, 1}, rect.columns}, divisors, 0, err)
                       : error_no_memory(err);
    for (int row = 0; ok && row < rect.rows.count; row++, out += pitch) {
        for (int column = 0; column < rect.columns.count; column++)
            out[column] /= divisors[column];
        if (!isfinite(rounding_largest_magnitude(out, (size_t)rect.columns.count)))
            ok = error_input(err, "%s in %s holds a scale of 0. The file is damaged; copy it again",
                             stored->name, stored->path);
    }
    free(divisors);
    return ok;
}

static bool read_piece(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    if (piece->id_count)
        return ids_read(piece, rect, out, pitch, err);
    return (piece->codes.dtype ? quantized_read : floats_read)(piece, rect, out, pitch, err);
}

bool index_read(const Index *index, TensorId tensor, Rect rect, float *out, Error *err) {
    const PieceList *list = pieces_of(index, tensor);
    if (list->copies)
        return read_mean(list, rect.rows, out, err);
    size_t pitch = (size_t)rect.columns.count;
    for (const Piece *piece = list->pieces; piece < list->pieces + list->count; piece++) {
        Rect part = rect_overlap(piece->rect, rect);
        if (rect_area(part) == 0)
            continue;
        float *corner = out + rect_offset(rect, part);
        if (!read_piece(piece, part, corner, pitch, err) ||
            (piece->divisors && !divide_columns(piece, part, corner, pitch, err)))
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
    const PieceList *list = pieces_of(index, tensor);
    for (size_t i = 0; i < list->count; i++)
        if (list->pieces[i].stored->dtype != dtype || list->pieces[i].codes.dtype || list->pieces[i].divisors)
            return false;
    return true;
}

bool index_copy(const Index *index, TensorId tensor, Rect rect, const MatrixShape *shape, WeightBlock *out,
                Error *err) {
    const PieceList *list = pieces_of(index, tensor);
    for (const Piece *piece = list->pieces; piece < list->pieces + list->count; piece++)
        if (!(piece->codes.dtype ? quantized_copy(piece, rect, shape, out, err)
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
