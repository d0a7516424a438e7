#include "checkpoint/layouts/slice.h"

#include "checkpoint/encodings/ggml.h"
#include "checkpoint/encodings/ids.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

RowOrder slice_gate_up_order(GateUpOrder order) {
    static const RowOrder ORDERS[] = {[GATE_UP_APART] = ROWS_PLAIN,
                                      [GATE_UP_STACKED] = ROWS_GATE_UP,
                                      [GATE_UP_INTERLEAVED] = ROWS_GATE_UP_INTERLEAVED};
    return ORDERS[order];
}

static const Fusion *find_fusion(const Model *model, Part part) {
    const Fusion *fusions = model->family->names->fusions;
    for (const Fusion *fusion = fusions; fusion < fusions + MOST_FUSIONS; fusion++)
        for (int i = 0; i < fusion->count; i++)
            if (fusion->parts[i] == part)
                return fusion;
    return NULL;
}

static RowRuns fused_runs(const Model *model, TensorId tensor, const Fusion *fusion) {
    const Layer *layer = &model->layers[tensor.layer];
    int shares = fusion->by == FUSED_BY_HEAD      ? layer->heads
                 : fusion->by == FUSED_BY_KV_HEAD ? layer->kv_heads
                                                  : 1;
    RowRuns runs = {.step = 1};
    for (int i = 0; i < fusion->count; i++) {
        int rows = model_axis(model, tensor.layer, PARTS[fusion->parts[i]].rows).count / shares;
        if (fusion->parts[i] == tensor.part) {
            runs.first = runs.period;
            runs.length = rows;
        }
        runs.period += rows;
    }
    runs.stored = runs.period * shares;
    return runs;
}

RowOrder slice_family_order(const Model *model, Part part) {
    static const RowOrder ORDERS[] = {[QKV_APART] = ROWS_PLAIN,
                                      [QKV_STACKED] = ROWS_QKV_STACKED,
                                      [QKV_PER_HEAD] = ROWS_QKV_GROUPED,
                                      [QKV_FOUR_BLOCKS] = ROWS_QKV_FOUR_BLOCKS};
    if (find_fusion(model, part))
        return ROWS_FUSED;
    if (part == PART_GATE || part == PART_UP)
        return slice_gate_up_order(model->family->gate_up);
    return PARTS_QKV & PART_BIT(part) ? ORDERS[model->family->qkv] : ROWS_PLAIN;
}

RowRuns slice_runs(const Model *model, TensorId tensor, RowOrder order, int rows) {
    static const Fusion RECURRENT_QKV = {
        FUSED_WHOLE, 3, {PART_RECURRENT_QUERY, PART_RECURRENT_KEY, PART_RECURRENT_VALUE}};
    Part part = tensor.part;
    bool is_up = part == PART_UP || part == PART_EXPERT_UP;
    if (order == ROWS_FUSED)
        return fused_runs(model, tensor, find_fusion(model, part));
    if (order == ROWS_RECURRENT_QKV)
        return fused_runs(model, tensor, &RECURRENT_QKV);
    if (order == ROWS_GATE_UP)
        return (RowRuns){2 * (int64_t)rows, is_up ? rows : 0, rows, 0, 1};
    if (order == ROWS_GATE_UP_INTERLEAVED)
        return (RowRuns){2 * (int64_t)rows, is_up, rows, 0, 2};
    if (order < ROWS_QKV_STACKED)
        return (RowRuns){rows, 0, rows, 0, 1};
    /* Sizes are counted in shares as large as K's: Q has `queries` of them, and K and V one each. */
    int64_t queries = model->layers[tensor.layer].heads / model->layers[tensor.layer].kv_heads,
            own = part == PART_QUERY ? queries : 1;
    Part last = order == ROWS_QKV_FOUR_BLOCKS ? PART_KEY : PART_VALUE;
    int64_t before = part == PART_QUERY ? 0 : part == last ? queries + 1 : queries;
    int64_t key_rows = rows / own, stored = (queries + 2) * key_rows;
    if (order == ROWS_QKV_INTERLEAVED)
        return (RowRuns){stored, before, rows, 0, 3};
    int64_t share = order == ROWS_QKV_GROUPED       ? model->layers[tensor.layer].head_size
                    : order == ROWS_QKV_FOUR_BLOCKS ? key_rows / 4
                                                    : key_rows;
    return (RowRuns){stored, before * share, own * share, (queries + 2) * share, 1};
}

static StoredText shape_text(const int64_t *shape, int dimensions) {
    StoredText out = {""};
    for (int i = 0, used = 0; i < dimensions && (size_t)used < sizeof out.text; i++)
        used +=
            snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%" PRId64, i ? ", " : "", shape[i]);
    return out;
}

bool slice_check_shape(const StoredTensor *stored, const int64_t *shape, int dimensions, const char *config,
                       Error *err) {
    if (stored->dimensions == dimensions &&
        memcmp(stored->shape, shape, (size_t)dimensions * sizeof *shape) == 0)
        return true;
    return error_input(err, "%s in %s has the shape [%s], but %s makes it [%s]. Are they of one model?",
                       stored->name, stored->path, shape_text(stored->shape, stored->dimensions).text, config,
                       shape_text(shape, dimensions).text);
}

/* PyTorch keeps a convolution as [channels][1][taps]. */
static bool is_convolution(TensorId tensor, const Slice *slice) {
    return slice->order == ROWS_FUSED && tensor_columns(tensor) == AXIS_TAPS;
}

bool slice_check(const Model *model, TensorId tensor, const Slice *slice, Error *err) {
    const Piece *piece = &slice->piece;
    const StoredTensor *stored = piece->stored;
    bool vector = tensor_is_vector(tensor), transposed = slice->transposed && !vector;
    bool in_floats = stored->dtype != DTYPE_AUTO && stored->dtype != DTYPE_INT8;
    bool in_codes =
        stored->blocks ? !vector && !transposed : stored->dtype == DTYPE_INT8 && piece->codes.dtype;
    if (strcmp(stored->type_name, "F8_E4M3") == 0 && !vector)
        return error_input(
            err,
            "%s in %s is in fp8 (F8_E4M3), which is read only with its scale, from a Hugging Face "
            "folder whose config.json has a \"quantization_config\". Copy all of such a folder",
            stored->name, stored->path);
    bool holds_ids = tensor.part == PART_ROUTER_TABLE;
    if (holds_ids && !ids_check_type(stored, err))
        return false;
    if (!holds_ids && !in_floats && !in_codes)
        return error_input(err, "%s in %s has the type %s; only F32, F16 and BF16 are read", stored->name,
                           stored->path, stored->type_name);
    int64_t whole[3] = {model->layers[tensor.layer].experts}, *shape = whole + slice->stacked;
    shape[transposed] = slice_runs(model, tensor, slice->order, piece->rect.rows.count).stored;
    shape[!transposed] = piece->rect.columns.count;
    if (is_convolution(tensor, slice))
        return slice_check_shape(stored, (const int64_t[]){shape[0], 1, shape[1]}, 3, slice->config, err);
    return slice_check_shape(stored, whole, slice->stacked + (vector ? 1 : 2), slice->config, err);
}

bool slice_add(Index *index, const Model *model, TensorId tensor, const Slice *slice, Error *err) {
    return slice_check(model, tensor, slice, err) && slice_place(index, model, tensor, slice, err);
}

/* For the matrix that begins at byte `first` of a tensor in GGUF's blocks. */
static Codes describe_blocks(const StoredTensor *stored, int64_t first, int64_t row_bytes) {
    Codes codes = {.dtype = stored->blocks->dtype,
                   .values = {.stored = stored, .first = first, .row_stride = row_bytes, .column_stride = 1},
                   .fine = stored->blocks->fine};
    dtype_fixed_levels(codes.dtype, codes.levels);
    return codes;
}

Piece slice_piece(const Model *model, TensorId tensor, const Slice *slice, int64_t row) {
    Piece piece = slice->piece;
    bool vector = tensor_is_vector(tensor), transposed = slice->transposed && !vector;
    const int64_t *strides = piece.stored->strides + slice->stacked;
    int64_t stride = strides[transposed],
            start = slice->stacked ? tensor.expert * piece.stored->strides[0] : 0;
    if (tensor.part == PART_ROUTER_TABLE)
        piece.id_count = model->layers[tensor.layer].experts;
    if (piece.stored->blocks)
        piece.codes = describe_blocks(piece.stored, start, stride);
    piece.codes.row_step = slice->order == ROWS_ADJACENT_PAIRS
                               ? 2
                               : (int)slice_runs(model, tensor, slice->order, piece.rect.rows.count).step;
    piece.row_stride = stride * piece.codes.row_step;
    piece.column_stride = vector ? 1 : strides[is_convolution(tensor, slice) ? 2 : !transposed];
    piece.first = start + row * stride;
    piece.codes.first_row = (int)row;
    return piece;
}

bool slice_place(Index *index, const Model *model, TensorId tensor, const Slice *slice, Error *err) {
    Range rows = range_overlap(slice->piece.rect.rows, model_rect(model, tensor).rows);
    RowRuns runs = slice_runs(model, tensor, slice->order, slice->piece.rect.rows.count);
    bool pairs = slice->order == ROWS_ADJACENT_PAIRS;
    int length = pairs ? model->layers[tensor.layer].head_size / 2 : (int)runs.length;
    for (int run = 0, done = 0; done < rows.count; run++, done += length) {
        int64_t row = pairs ? run / 2 * model->layers[tensor.layer].head_size + run % 2
                            : runs.first + run * runs.period;
        Piece piece = slice_piece(model, tensor, slice, row);
        piece.rect.rows = (Range){rows.begin + done, MIN(length, rows.count - done)};
        if (piece.codes.dtype && !piece.codes.fine.type && piece.codes.row_step > 1)
            return error_input(
                err, "%s in %s has the rows of several matrices in turn, which is not supported in %s",
                piece.stored->name, piece.stored->path, dtype_name(piece.codes.dtype));
        if (!index_add(index, model, tensor, &piece, err))
            return false;
    }
    return true;
}
