#include "checkpoint/layouts/gguf/rearranged.h"

#include "checkpoint/encodings/ggml.h"

#include <string.h>

#define PARTS_BY_VALUE_HEAD                                                                               \
    (PART_BIT(PART_RECURRENT_VALUE) | PART_BIT(PART_RECURRENT_GATE) | PART_BIT(PART_RECURRENT_STRENGTH) | \
     PART_BIT(PART_RECURRENT_STEP) | PART_BIT(PART_VALUE_TAPS) | PART_BIT(PART_LOG_RATES) |               \
     PART_BIT(PART_STEP_BIASES) | PART_BIT(PART_RECURRENT_OUTPUT))

/* ---- Shapes ---- */

/* The converter squeezes some tensors and gives others a dimension for their heads, and llama-quantize drops
 * leading dimensions of 1. None of that moves a weight. A tensor that has as many weights as `shape`, in rows
 * as long, takes that shape. Any other is left for the check to refuse. */
static void reshape(Index *index, const StoredTensor *stored, const int64_t *shape, int dimensions) {
    int64_t held = 1, wanted = 1, row = shape[dimensions - 1];
    for (int i = 0; i < stored->dimensions; i++)
        held *= stored->shape[i];
    for (int i = 0; i < dimensions; i++)
        wanted *= shape[i];
    bool is_vector = dimensions == 1 && !stored->blocks;
    if (held != wanted || stored->dimensions == 0 ||
        (!is_vector && stored->shape[stored->dimensions - 1] != row))
        return;
    StoredTensor *own = &index->store.tensors[stored - index->store.tensors];
    int64_t stride = own->blocks ? row / own->blocks->block_weights * own->blocks->block_bytes : row;
    own->dimensions = dimensions;
    memcpy(own->shape, shape, (size_t)dimensions * sizeof *shape);
    own->strides[dimensions - 1] = 1;
    for (int i = dimensions - 2; i >= 0; stride *= shape[i--])
        own->strides[i] = stride;
}

static void reshape_as_slices_are(Index *index, const Model *model, TensorId tensor, const Slice *slice) {
    Rect rect = slice->piece.rect;
    int64_t rows = slice_runs(model, tensor, slice->order, rect.rows.count).stored;
    if (tensor_columns(tensor) == AXIS_TAPS)
        reshape(index, slice->piece.stored, (const int64_t[]){rows, 1, rect.columns.count}, 3);
    else if (!slice->stacked)
        reshape(index, slice->piece.stored, (const int64_t[]){rows, rect.columns.count},
                tensor_is_vector(tensor) ? 1 : 2);
}

/* ---- Latent attention's keys, which are stored [head][latent][channel] ---- */

static bool add_turned_heads(Index *index, const Model *model, TensorId tensor, const Slice *slice,
                             Error *err) {
    const StoredTensor *stored = slice->piece.stored;
    const Layer *layer = &model->layers[tensor.layer];
    int channels = layer->head_size - layer->rotary_key;
    if (stored->dtype == DTYPE_AUTO && !stored->blocks)
        return slice_check(model, tensor, slice, err); /* which refuses the type */
    const int64_t by_head[] = {layer->heads, layer->latent, channels};
    reshape(index, stored, by_head, 3);
    if (!slice_check_shape(stored, by_head, 3, slice->config, err))
        return false;
    reshape(index, stored, (const int64_t[]){by_head[0] * by_head[1], channels}, 2);
    for (int head = 0; head < layer->heads; head++) {
        Piece piece = slice_piece(model, tensor, slice, (int64_t)head * layer->latent);
        piece.rect.rows = (Range){head * channels, channels};
        piece.column_stride = piece.row_stride;
        piece.row_stride = 1;
        piece.codes.transposed = piece.codes.only_as_floats = stored->blocks;
        if (!index_add(index, model, tensor, &piece, err))
            return false;
    }
    return true;
}

/* ---- Value heads, which are stored [a head's place in its group][key head] ---- */

/* Whether columns that move by whole heads stay with others of the same scales. */
static bool scales_move_with_heads(const Codes *codes, int head_size) {
    return head_size % (codes->fine.type == FINE_INT8 ? COARSE_COLUMNS : fine_columns(codes->dtype)) == 0;
}

static Piece tiled_head(const Model *model, TensorId tensor, const Slice *slice, int head) {
    const Layer *layer = &model->layers[tensor.layer];
    int group = layer->heads / layer->kv_heads, place = head % group * layer->kv_heads + head / group;
    if (tensor.part != PART_RECURRENT_OUTPUT) {
        int rows = slice->piece.rect.rows.count, size = rows / layer->heads;
        RowRuns runs = slice_runs(model, tensor, slice->order, rows);
        Piece piece = slice_piece(model, tensor, slice, slice_stored_row(runs, place * size));
        piece.rect.rows = (Range){head * size, size};
        return piece;
    }
    Piece piece = slice_piece(model, tensor, slice, 0);
    piece.rect.columns = (Range){head * layer->head_size, layer->head_size};
    piece.first = (int64_t)place * layer->head_size;
    piece.codes.column_shift = (place - head) * layer->head_size;
    piece.codes.only_as_floats =
        piece.stored->blocks && !scales_move_with_heads(&piece.codes, layer->head_size);
    return piece;
}

static bool add_tiled_heads(Index *index, const Model *model, TensorId tensor, const Slice *slice,
                            Error *err) {
    if (!slice_check(model, tensor, slice, err))
        return false;
    for (int head = 0; head < model->layers[tensor.layer].heads; head++) {
        Piece piece = tiled_head(model, tensor, slice, head);
        if (!index_add(index, model, tensor, &piece, err))
            return false;
    }
    return true;
}

bool gguf_add_slice(Index *index, const Model *model, const GgufArchitecture *architecture, TensorId tensor,
                    const Slice *slice, Error *err) {
    if (tensor.part == PART_KEY_UP && slice->order == ROWS_PLAIN)
        return add_turned_heads(index, model, tensor, slice, err);
    reshape_as_slices_are(index, model, tensor, slice);
    const Layer *layer = &model->layers[tensor.layer];
    bool is_tiled = architecture->tiles_heads && (PARTS_BY_VALUE_HEAD & PART_BIT(tensor.part)) &&
                    layer->heads > layer->kv_heads;
    return (is_tiled ? add_tiled_heads : slice_add)(index, model, tensor, slice, err);
}
