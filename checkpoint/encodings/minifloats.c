#include "checkpoint/encodings/minifloats.h"

#include "checkpoint/encodings/scale_grid.h"
#include "checkpoint/encodings/table.h"
#include "checkpoint/layouts/slice.h"

#include <string.h>

/* ---- Configs ---- */

ScaleBlock minifloats_read_block(ConfigReader *reader, const char *keys, ScaleBlock fallback) {
    const json_t *pair = key_find(reader, keys);
    if (!pair)
        return fallback;
    json_int_t rows = json_integer_value(json_array_get(pair, 0)),
               columns = json_integer_value(json_array_get(pair, 1));
    if (json_array_size(pair) == 2 && MIN(rows, columns) > 0 && MAX(rows, columns) <= MODEL_MAX_WIDTH)
        return (ScaleBlock){(int)rows, (int)columns};
    key_fail(reader, "\"%s\" must list two integers from 1 to %d", keys, MODEL_MAX_WIDTH);
    return fallback;
}

Storage minifloats_allow_fp8(ConfigReader *reader, ScaleBlock block, Quantization *quantization) {
    bool known = false;
    for (int i = 0; i < quantization->block_count; i++)
        known |= scale_block_is_same(quantization->blocks[i], block);
    if (!known && quantization->block_count == QUANTIZATION_MAX_BLOCKS)
        key_fail(reader, "fp8 in more than %d sizes of block is not supported", QUANTIZATION_MAX_BLOCKS);
    else if (!known)
        quantization->blocks[quantization->block_count++] = block;
    quantization->has_minifloats = true;
    return (Storage){.dtype = DTYPE_FP8, .scale_columns = block.columns};
}

static FineForm fine_form_of(Dtype dtype) {
    return (FineForm){.type = dtype == DTYPE_MXFP4 ? FINE_E8M0 : FINE_E4M3};
}

Storage minifloats_allow_fp4(Dtype dtype, Quantization *quantization) {
    Storage storage = {.dtype = dtype, .fine = fine_form_of(dtype)};
    dtype_fixed_levels(dtype, storage.levels);
    quantization->has_minifloats = true;
    return storage;
}

/* ---- Modules ---- */

static bool is_type(const StoredTensor *stored, const char *type) {
    return strcmp(stored->type_name, type) == 0;
}

static bool is_floats(const StoredTensor *stored) {
    return stored->dtype != DTYPE_AUTO && !dtype_is_quantized(stored->dtype);
}

static bool is_exponents(const StoredTensor *stored) {
    return is_type(stored, "F8_E8M0") || is_type(stored, "U8");
}

static bool refuse_type(const StoredTensor *stored, const char *supported, Error *err) {
    return error_input(err, "%s in %s has the type %s, which is not supported there; %s", stored->name,
                       stored->path, stored->type_name, supported);
}

/* The module's matrix in a tensor that is [experts][rows][columns], less the first unless it is stacked. With
 * `inner`, each column is a further dimension of that size. */
static bool find_matrix(const Module *module, const StoredTensor *stored, int columns, int inner, Table *out,
                        Error *err) {
    int stacked = module->experts > 0;
    const int64_t shape[] = {module->experts, module->rows, columns, inner};
    if (!slice_check_shape(stored, shape + !stacked, stacked + 2 + (inner > 0), "config.json", err))
        return false;
    *out = (Table){.stored = stored,
                   .first = stacked ? module->expert * stored->strides[0] : 0,
                   .row_stride = stored->strides[stacked],
                   .column_stride = stored->strides[stored->dimensions - 1]};
    return !inner || stored_is_contiguous(stored) ||
           error_input(err, "%s in %s is not contiguous. Save it as safetensors", stored->name, stored->path);
}

static void set_groups(const Module *module, ScaleBlock block, Codes *out) {
    out->grouping = GROUPS_OF_COLUMNS;
    out->group_rows = block.rows;
    out->group = block.columns;
    out->scale_columns = block.columns < module->columns ? block.columns : 0;
}

static bool describe_fp8(const Quantization *quantization, const Module *module, const StoredTensor *values,
                         const StoredTensor *scales, Codes *out, Error *err) {
    *out = (Codes){.dtype = DTYPE_FP8};
    if (!is_floats(scales) && !is_exponents(scales))
        return refuse_type(scales, "F32, F16, BF16, F8_E8M0 and U8 are", err);
    ScaleGrid grid;
    if (!find_matrix(module, values, module->columns, 0, &out->values, err) ||
        !scale_grid_find(module, scales, quantization->blocks, quantization->block_count, &grid, err))
        return false;
    out->values.bits = 8;
    out->scales = grid.table;
    out->scales.exponents = is_exponents(scales);
    set_groups(module, grid.block, out);
    return true;
}

/* NVFP4's fp32 scale for a whole matrix. compressed-tensors stores its reciprocal. */
static bool describe_global_scale(const Module *module, Codes *out, Error *err) {
    out->scales_divide = module_find(module, "weight_packed");
    const char *suffix = out->scales_divide ? "weight_global_scale" : "weight_scale_2";
    const StoredTensor *stored = module_need(module, (Expected){.suffix = suffix, .type = FLOAT_TYPES}, err);
    ScaleGrid grid;
    if (!stored || !scale_grid_find(module, stored, NULL, 0, &grid, err))
        return false;
    out->scales = grid.table;
    out->scales.column_stride = 0;
    if (grid.block.rows > 1) { /* it is one number for all of the part's rows */
        out->scales.first += module->first_row / grid.block.rows * grid.table.row_stride;
        out->scales.row_stride = 0;
    }
    return true;
}

/* `in_blocks` is gpt-oss's shape, which gives the bytes of each group a dimension of their own. */
static bool describe_fp4(const Module *module, const StoredTensor *values, bool in_blocks,
                         const StoredTensor *scales, Codes *out, Error *err) {
    Dtype dtype = is_type(scales, "F8_E4M3") ? DTYPE_NVFP4 : DTYPE_MXFP4;
    if (dtype == DTYPE_MXFP4 && !is_exponents(scales) && !is_floats(scales))
        return refuse_type(scales, "F8_E4M3, F8_E8M0, U8, F32, F16 and BF16 are", err);
    *out = (Codes){.dtype = dtype};
    dtype_fixed_levels(dtype, out->levels);
    int group = fine_columns(dtype), groups = CEIL_DIV(module->columns, group);
    Table table;
    if (!find_matrix(module, values, in_blocks ? groups : CEIL_DIV(module->columns, 2),
                     in_blocks ? group / 2 : 0, &out->values, err) ||
        !find_matrix(module, scales, groups, 0, &table, err))
        return false;
    out->values.bits = 4;
    if (is_floats(scales)) { /* they need not be powers of two, so only the form with any levels holds them */
        out->dtype = DTYPE_FP4;
        out->scales = table;
        set_groups(module, (ScaleBlock){1, group}, out);
        return true;
    }
    out->fine = fine_form_of(dtype);
    out->fine_scales = table;
    return dtype == DTYPE_MXFP4 || describe_global_scale(module, out, err);
}

static const StoredTensor *find_scales(const Module *module) {
    static const char *const SUFFIXES[] = {MINIFLOAT_SCALES, "scales"};
    const StoredTensor *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(SUFFIXES); i++)
        found = module_find(module, SUFFIXES[i]);
    return found;
}

bool minifloats_describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    const StoredTensor *blocks = module_find(module, "blocks"), *scales = find_scales(module);
    const StoredTensor *values = blocks ? blocks : module_find(module, "weight_packed");
    values = values ? values : module_find(module, "weight");
    if (!values || !scales) {
        const StoredTensor *present = values ? values : scales;
        return error_input(err, "%s holds %s, but the weights lack its %s. Copy them again", present->path,
                           present->name, values ? "scales" : "codes");
    }
    if (module->transposed && !blocks)
        return error_input(err,
                           "%s in %s holds quantized experts as [inputs][outputs], which is not supported. "
                           "Use the model's mxfp4 or unquantized form",
                           values->name, values->path);
    if (is_type(values, "F8_E4M3") && !blocks)
        return describe_fp8(quantization, module, values, scales, out, err);
    if (is_type(values, "U8") || is_type(values, "I8"))
        return describe_fp4(module, values, blocks, scales, out, err);
    return refuse_type(values, "beside a scale, F8_E4M3 is, and pairs of fp4 in U8 or I8", err);
}
