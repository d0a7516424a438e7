#include "quantizer/awq_files.h"

#include "checkpoint/encodings/rounding.h"
#include "checkpoint/layouts/slice.h"
#include "checkpoint/saved/config_file.h"
#include "checkpoint/saved/format.h"
#include "common/tensor/half.h"
#include "quantizer/tensor_file.h"

#include <math.h>
#include <stdlib.h>

enum { ENDS = -1, CHUNK = 4096 };

/* ---- What each file holds ---- */

static ModuleName module_name(const Model *model, TensorId tensor) {
    return huggingface_module(model, tensor, model->family->names->parts[tensor.part]);
}

static RowRuns runs_of(const Model *model, TensorId tensor) {
    return slice_runs(model, tensor, slice_family_order(model, tensor.part),
                      model_rect(model, tensor).rows.count);
}

static bool is_packed(TensorId tensor) {
    return part_is_in_layer(tensor.part) && tensor_is_matrix(tensor);
}

/* Like the next two, this gives the offsets again once they are listed. */
static uint64_t list_floats(TensorFile *file, const Model *model, TensorId tensor) {
    int columns = tensor_is_vector(tensor) ? 0 : model_rect(model, tensor).columns.count;
    return tensor_file_list(file, module_name(model, tensor).text, tensor.bias ? "bias" : "weight", "F16",
                            (int)runs_of(model, tensor).stored, columns);
}

typedef struct {
    uint64_t codes, zeros, scales;
} PackedOffsets;

static PackedOffsets list_packed(TensorFile *file, const Quantizing *job, TensorId tensor) {
    const Model *model = checkpoint_model(job->checkpoint);
    ModuleName name = module_name(model, tensor);
    int rows = (int)runs_of(model, tensor).stored, columns = model_rect(model, tensor).columns.count;
    PackedOffsets offsets;
    offsets.codes = tensor_file_list(file, name.text, "qweight", "I32", columns, rows / AWQ_WORD_ROWS);
    offsets.zeros =
        tensor_file_list(file, name.text, "qzeros", "I32", columns / job->group_size, rows / AWQ_WORD_ROWS);
    offsets.scales = tensor_file_list(file, name.text, "scales", "F16", columns / job->group_size, rows);
    return offsets;
}

static uint64_t list_activation(TensorFile *file, const Model *model, int layer) {
    ModuleName name = huggingface_module(model, (TensorId){.part = PART_DOWN, .layer = layer},
                                         model->family->names->activation);
    return tensor_file_list(file, name.text, "scales", "F16", model->layers[layer].mlp, 0);
}

/* Steps through the tensors of a layer, or of the ENDS. Start with `*slot` at -1. */
static bool next_tensor(const Model *model, int layer, int *slot, TensorId *out) {
    while (++*slot < 2 * PART_COUNT) {
        *out = (TensorId){.part = (Part)(*slot / 2), .layer = MAX(layer, 0), .bias = *slot % 2};
        if ((!part_is_in_layer(out->part)) == (layer == ENDS) && model_has(model, *out))
            return true;
    }
    return false;
}

static void list_file(const Quantizing *job, int layer, TensorFile *file) {
    const Model *model = checkpoint_model(job->checkpoint);
    *file = (TensorFile){0};
    snprintf(file->name, sizeof file->name, "model-%05d-of-%05d.safetensors", layer + 2,
             model->layer_count + 1);
    TensorId tensor;
    for (int slot = -1; next_tensor(model, layer, &slot, &tensor);)
        if (is_packed(tensor))
            list_packed(file, job, tensor);
        else
            list_floats(file, model, tensor);
    if (layer != ENDS && model->family->names->activation)
        list_activation(file, model, layer);
}

bool awq_files_exist(const Quantizing *job, const Destination *destination, int layers) {
    for (int layer = ENDS; layer < layers; layer++) {
        TensorFile file;
        list_file(job, layer, &file);
        if (!tensor_file_exists(&file, destination))
            return false;
    }
    return true;
}

/* ---- Tensors ---- */

static bool check_range(const Quantizing *job, TensorId tensor, const float *values, size_t count,
                        Error *err) {
    float largest = rounding_largest_magnitude(values, count);
    return isfinite(fp16_to_float(fp16_from_float(largest))) ||
           error_input(err,
                       "%s in %s needs a value of %g, which is too large for the AWQ layout's fp16. Serve it "
                       "with --dtype bf16",
                       module_name(checkpoint_model(job->checkpoint), tensor).text, job->from, largest);
}

static bool write_halves(const TensorFile *file, uint64_t offset, const float *values, size_t count,
                         Error *err) {
    uint16_t halves[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t length = MIN(count - done, CHUNK);
        for (size_t i = 0; i < length; i++)
            halves[i] = fp16_from_float(values[done + i]);
        if (!tensor_file_write(file, offset + done * sizeof *halves, halves, length * sizeof *halves, err))
            return false;
    }
    return true;
}

static bool copy_tensor(const Quantizing *job, TensorFile *file, TensorId tensor, Error *err) {
    const Model *model = checkpoint_model(job->checkpoint);
    Rect whole = model_rect(model, tensor);
    int height = MAX((int)MIB / whole.columns.count, 1);
    float *values = calloc((size_t)height * (size_t)whole.columns.count, sizeof *values);
    bool ok = values || error_no_memory(err);
    for (int row = 0; ok && row < whole.rows.count; row += height) {
        Rect rect = rect_overlap(whole, (Rect){{row, height}, whole.columns});
        uint64_t offset = list_floats(file, model, tensor) + rect_offset(whole, rect) * sizeof(uint16_t);
        size_t count = (size_t)rect_area(rect);
        ok = checkpoint_read(job->checkpoint, tensor, rect, values, err) &&
             check_range(job, tensor, values, count, err) && write_halves(file, offset, values, count, err);
    }
    free(values);
    return ok;
}

bool awq_files_write_ends(const Quantizing *job, const Destination *destination, Error *err) {
    TensorFile file;
    list_file(job, ENDS, &file);
    bool ok = tensor_file_create(&file, destination, err);
    TensorId tensor;
    for (int slot = -1; ok && next_tensor(checkpoint_model(job->checkpoint), ENDS, &slot, &tensor);)
        ok = copy_tensor(job, &file, tensor, err);
    return tensor_file_close(&file, ok, err);
}

static bool write_vector(const FloatLayer *layer, TensorFile *file, TensorId tensor, const float *values,
                         Error *err) {
    RowRuns runs = runs_of(layer->model, tensor);
    uint64_t offset = list_floats(file, layer->model, tensor);
    for (int row = 0; row < model_rect(layer->model, tensor).rows.count; row += (int)runs.length)
        if (!write_halves(file, offset + (uint64_t)slice_stored_row(runs, row) * sizeof(uint16_t),
                          values + row, (size_t)runs.length, err))
            return false;
    return true;
}

/* Parts that the family fuses are written when the last one's turn comes. */
static bool write_matrix(const FloatLayer *layer, TensorFile *file, TensorId tensor, Error *err) {
    bool fused = slice_family_order(layer->model, tensor.part) != ROWS_PLAIN;
    Range parts = fused ? part_stack(tensor.part) : (Range){(int)tensor.part, 1};
    if (range_has(parts, tensor.part + 1))
        return true;
    size_t rows = (size_t)runs_of(layer->model, tensor).stored,
           columns = (size_t)model_rect(layer->model, tensor).columns.count;
    size_t groups = rows * columns / (size_t)layer->job->group_size;
    Packed packed = {(int)rows, calloc(rows * columns / 2, 1), calloc(groups / 2, 1),
                     calloc(groups, sizeof(uint16_t))};
    bool ok = (packed.codes && packed.zeros && packed.scales) || error_no_memory(err);
    for (Part part = (Part)parts.begin; ok && range_has(parts, part); part++)
        ok = packing_add(layer, part, &packed, err);
    PackedOffsets offsets = list_packed(file, layer->job, tensor);
    double share = (double)offsets.scales / (double)file->data_bytes;
    ok = ok && tensor_file_write(file, offsets.codes, packed.codes, rows * columns / 2, err) &&
         tensor_file_write(file, offsets.zeros, packed.zeros, groups / 2, err) &&
         tensor_file_write(file, offsets.scales, packed.scales, groups * sizeof(uint16_t), err) &&
         quantizer_report(layer->job, layer->number, SHARE_CLIPPING + (1 - SHARE_CLIPPING) * share, err);
    free(packed.codes);
    free(packed.zeros);
    free(packed.scales);
    return ok;
}

/* The layout has scales for some families' activations. Ours are all 1, so a reader needs no step for them.
 */
static bool write_activation(const FloatLayer *layer, TensorFile *file, Error *err) {
    size_t count = (size_t)layer->model->layers[layer->number].mlp;
    float *ones = calloc(count, sizeof *ones);
    for (size_t i = 0; ones && i < count; i++)
        ones[i] = 1;
    bool ok = ones ? write_halves(file, list_activation(file, layer->model, layer->number), ones, count, err)
                   : error_no_memory(err);
    free(ones);
    return ok;
}

bool awq_files_write_layer(const FloatLayer *layer, const Destination *destination, Error *err) {
    TensorFile file;
    list_file(layer->job, layer->number, &file);
    bool ok = tensor_file_create(&file, destination, err);
    TensorId tensor;
    for (int slot = -1; ok && next_tensor(layer->model, layer->number, &slot, &tensor);) {
        const float *values = (tensor.bias ? layer->biases : layer->weights)[tensor.part];
        ok = check_range(layer->job, tensor, values, (size_t)rect_area(model_rect(layer->model, tensor)),
                         err) &&
             (is_packed(tensor) ? write_matrix(layer, &file, tensor, err)
                                : write_vector(layer, &file, tensor, values, err));
    }
    ok = ok && (!layer->model->family->names->activation || write_activation(layer, &file, err));
    return tensor_file_close(&file, ok, err);
}

/* ---- JSON ---- */

bool awq_files_write_config(const Quantizing *job, const Destination *destination, Error *err) {
    json_t *keys =
        json_pack("{s:s, s:s, s:{s:s, s:s, s:i, s:i, s:b, s:n}}", "dtype", "float16", "torch_dtype",
                  "float16", "quantization_config", "quant_method", "awq", "version", "gemm", "bits", 4,
                  "group_size", job->group_size, "zero_point", true, "modules_to_not_convert");
    bool ok = (keys || error_no_memory(err)) &&
              destination_copy_companions(destination, job->from, checkpoint_adapter(job->checkpoint), err) &&
              config_file_save(checkpoint_model(job->checkpoint), job->from, keys, destination, err);
    json_decref(keys);
    return ok;
}

bool awq_files_finish(const Quantizing *job, Destination *destination, Error *err) {
    json_t *map = json_object();
    json_int_t total = 0;
    bool ok = true;
    for (int layer = ENDS; layer < checkpoint_model(job->checkpoint)->layer_count; layer++) {
        TensorFile file;
        list_file(job, layer, &file);
        total += (json_int_t)file.data_bytes;
        for (int i = 0; ok && i < file.count; i++)
            ok = json_object_set_new(map, file.tensor_names[i], json_string(file.name)) == 0;
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
    Bytes text = {0};
    ok = ((ok && index) || error_no_memory(err)) && saved_json_text(index, &text, err) &&
         destination_finish(destination, text, err);
    free(text.data);
    json_decref(index);
    return ok;
}
