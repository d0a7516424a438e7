/* bitsandbytes: int8 with a scale for each row, or 4-bit levels in blocks that run on from row to row. */
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/encodings/table.h"

#include <limits.h>
#include <math.h>
#include <strings.h>

enum { USUAL_BLOCK = 64, STATE_MAX_BYTES = 4096 };

static void read_config(ConfigReader *reader, Quantization *out) {
    const char *type = key_text(reader, "bnb_4bit_quant_type", "fp4");
    if (!key_flag(reader, "load_in_4bit _load_in_4bit", false)) {
        out->storage.dtype = DTYPE_INT8;
        return;
    }
    out->storage.dtype = strcasecmp(type, "nf4") == 0 ? DTYPE_NF4 : DTYPE_FP4;
    out->group_size = USUAL_BLOCK;
    if (strcasecmp(type, dtype_name(out->storage.dtype)) != 0)
        key_fail(reader, "bitsandbytes of type \"%s\" is not supported; nf4 and fp4 are", type);
}

static bool check_untiled(const Module *module, Error *err) {
    if (!module_find(module, "weight_format"))
        return true;
    const StoredTensor *stored =
        module_need(module, (Expected){.suffix = "weight_format", .type = "U8"}, err);
    uint8_t format = 0;
    if (!stored ||
        (stored->dimensions > 0 && !module_need(module, (Expected){"weight_format", "U8", 1, {1}}, err)) ||
        !table_read_raw(stored, (Range){0, 1}, &format, err))
        return false;
    return format == 0 || error_input(err,
                                      "%s in %s is %d, a tiling for GPUs that is not supported. Save the "
                                      "model again with a newer bitsandbytes",
                                      stored->name, stored->path, format);
}

static bool describe_int8(const Module *module, Codes *out, Error *err) {
    if (!check_untiled(module, err))
        return false;
    const StoredTensor *values =
        module_need(module, (Expected){"weight", "I8", 2, {module->rows, module->columns}}, err);
    const StoredTensor *scales =
        values ? module_need(module, (Expected){"SCB", FLOAT_TYPES, 1, {module->rows}}, err) : NULL;
    if (!scales)
        return false;
    *out = (Codes){.dtype = DTYPE_INT8,
                   .values = table_of_signed(values, 8),
                   .scales = table_transposed(table_of(scales)),
                   .group = module->columns,
                   .scale_divisor = 127};
    return true;
}

static void read_state_keys(ConfigReader *reader, const Module *module, Codes *out) {
    const json_t *shape = key_find(reader, "shape"), *offset = key_find(reader, "nested_offset");
    if (json_array_size(shape) != 2 || json_integer_value(json_array_get(shape, 0)) != module->rows ||
        json_integer_value(json_array_get(shape, 1)) != module->columns)
        key_fail(reader, "\"shape\" is not [%d, %d], as config.json makes it. Are they of one model?",
                 module->rows, module->columns);
    out->group = key_integer(reader, "blocksize", KEY_REQUIRED, 1, INT_MAX);
    if (!module_find(module, "weight.nested_absmax"))
        return;
    out->nested.group = key_integer(reader, "nested_blocksize", KEY_REQUIRED, 1, INT_MAX);
    if (json_is_number(offset) && fabs(json_number_value(offset)) < 1e30)
        out->nested.offset = (float)json_number_value(offset);
    else
        key_fail(reader, "\"nested_offset\" must be a finite number");
}

/* The state is JSON in a tensor of bytes, whose name gives the type. */
static bool read_state(const Module *module, Codes *out, Error *err) {
    const char *nf4 = "weight.quant_state.bitsandbytes__nf4", *fp4 = "weight.quant_state.bitsandbytes__fp4";
    const char *suffix = module_find(module, fp4) ? fp4 : nf4;
    out->dtype = suffix == fp4 ? DTYPE_FP4 : DTYPE_NF4;
    char text[STATE_MAX_BYTES];
    int64_t stored_size = module_extent(module_find(module, suffix), 0);
    int size = (int)MIN(MAX(stored_size, 1), STATE_MAX_BYTES);
    const StoredTensor *stored = module_need(module, (Expected){suffix, "U8", 1, {size}}, err);
    if (!stored || !table_read_raw(stored, (Range){0, size}, text, err))
        return false;
    json_t *state = json_parse(text, (size_t)size, stored->name, err);
    if (!state)
        return error_context(err, "%s", stored->path);
    ConfigReader reader = {.object = state, .err = err, .ok = true};
    read_state_keys(&reader, module, out);
    json_decref(state);
    return reader.ok || error_context(err, "%s in %s", stored->name, stored->path);
}

static bool describe_scales(const Module *module, int64_t blocks, Codes *out, Error *err) {
    NestedScales *nested = &out->nested;
    const StoredTensor *scales = module_need(
        module, (Expected){"weight.absmax", nested->group ? "U8" : FLOAT_TYPES, 1, {blocks}}, err);
    if (!scales)
        return false;
    out->scales = table_of_unsigned(scales, 8);
    if (!nested->group)
        return true;
    nested->levels = module_need(module, (Expected){"weight.nested_quant_map", FLOAT_TYPES, 1, {256}}, err);
    if (nested->levels)
        nested->scales = module_need(
            module, (Expected){"weight.nested_absmax", FLOAT_TYPES, 1, {CEIL_DIV(blocks, nested->group)}},
            err);
    return nested->scales;
}

static bool read_levels(const Module *module, Codes *out, Error *err) {
    const StoredTensor *stored =
        module_need(module, (Expected){"weight.quant_map", FLOAT_TYPES, 1, {LEVELS}}, err);
    if (!stored)
        return false;
    Table table = table_of(stored);
    return table_read_floats(&table, (Rect){{0, 1}, {0, LEVELS}}, out->levels, err) &&
           (rounding_largest_magnitude(out->levels, LEVELS) <= 256 ||
            error_input(err, "%s in %s has a level far above 1. The file is damaged; copy it again",
                        stored->name, stored->path));
}

/* "bnb_4bit_quant_storage" labels the same bytes with another type, so that FSDP can shard them. */
static const StoredTensor *need_packed_bytes(const Module *module, int64_t bytes, Error *err) {
    const StoredTensor *stored = module_find(module, "weight");
    int64_t size = stored ? (int64_t)stored->element_size : 0;
    if (size > 0 && bytes % size == 0 && stored_is_contiguous(stored)) {
        if (!module_need(module, (Expected){"weight", stored->type_name, 2, {bytes / size, 1}}, err))
            return NULL;
        store_view_as_bytes(module->store, stored);
    }
    return module_need(module, (Expected){"weight", "U8", 2, {bytes, 1}}, err);
}

static bool describe_4_bits(const Module *module, Codes *out, Error *err) {
    *out = (Codes){.grouping = GROUPS_OF_RUNS};
    if (!read_state(module, out, err))
        return false;
    int64_t weights = (int64_t)module->rows * module->columns, blocks = CEIL_DIV(weights, out->group);
    if (module->columns % 2 || blocks > INT_MAX)
        return error_input(err,
                           "%s has an odd number of inputs, or over 2^31 blocks. That is not supported in "
                           "4-bit bitsandbytes",
                           module->name);
    const StoredTensor *values = need_packed_bytes(module, weights / 2, err);
    if (!values)
        return false;
    out->values = (Table){.stored = values,
                          .row_stride = values->strides[0] * (module->columns / 2),
                          .column_stride = values->strides[0],
                          .packing = PACKED_COLUMNS_HIGH_FIRST,
                          .bits = 4};
    out->scale_columns = (int)greatest_divisor(out->group, module->columns);
    return describe_scales(module, blocks, out, err) && read_levels(module, out, err);
}

static bool describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    (void)quantization;
    return (module_find(module, "SCB") ? describe_int8 : describe_4_bits)(module, out, err);
}

const Method METHOD_BITSANDBYTES = {"bitsandbytes", read_config, {"SCB", "weight.absmax"}, describe};
