/* compressed-tensors: its config, and its integer formats. Every table is [outputs][inputs or groups]. */
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/minifloats.h"
#include "checkpoint/encodings/table.h"

#include <string.h>
#include <strings.h>

/* `words` are separated by spaces. */
static bool is_one_of(const char *word, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strlen(word) == length && strncasecmp(word, words, length) == 0)
            return true;
    }
    return false;
}

/* One of the "config_groups". */
typedef struct {
    const char *format, *type, *strategy;
    int bits, group_size;
    bool symmetric, scatters;
} Scheme;

/* `formats` and `strategies` are those that the scheme's type may have. */
static void check_scheme(ConfigReader *reader, Scheme scheme, const char *formats, const char *strategies) {
    if (!is_one_of(scheme.format, formats))
        key_fail(reader, "compressed-tensors in the format \"%s\" is not supported for %s%d; these are: %s",
                 scheme.format, scheme.type, scheme.bits, formats);
    if (!is_one_of(scheme.strategy, strategies))
        key_fail(reader, "the compressed-tensors strategy \"%s\" is not supported for %s%d; these are: %s",
                 scheme.strategy, scheme.type, scheme.bits, strategies);
}

static Storage read_fp8(ConfigReader *reader, Scheme scheme, Quantization *out) {
    check_scheme(reader, scheme, "float-quantized naive-quantized mxfp8-quantized",
                 "tensor channel group block");
    ScaleBlock block = scheme.group_size ? (ScaleBlock){1, scheme.group_size} : NO_BLOCK;
    return minifloats_allow_fp8(reader, minifloats_read_block(reader, "block_structure", block), out);
}

static Storage read_fp4(ConfigReader *reader, Scheme scheme, Quantization *out) {
    check_scheme(reader, scheme, "nvfp4-pack-quantized mxfp4-pack-quantized", "tensor_group group");
    Dtype dtype = is_one_of(scheme.format, "mxfp4-pack-quantized") ? DTYPE_MXFP4 : DTYPE_NVFP4;
    if (scheme.group_size != fine_columns(dtype))
        key_fail(reader, "%s in groups of %d is not supported; %d is", dtype_name(dtype), scheme.group_size,
                 fine_columns(dtype));
    return minifloats_allow_fp4(dtype, out);
}

/* The storage and the group size stay those of any integers, whose modules are read by them. */
static void read_floats(ConfigReader *reader, Scheme scheme, Quantization *out) {
    if (!scheme.symmetric || scheme.scatters)
        key_fail(reader, "compressed-tensors floats with zero points or an \"actorder\" are not supported");
    Storage storage = (scheme.bits == 8 ? read_fp8 : read_fp4)(reader, scheme, out);
    if (!out->varies)
        out->storage = storage;
}

static void read_integers(ConfigReader *reader, Scheme scheme, Quantization *out) {
    check_scheme(reader, scheme, "pack-quantized int-quantized naive-quantized", "tensor channel group");
    bool packed = strcasecmp(scheme.format, "pack-quantized") == 0;
    out->storage = (Storage){.dtype = packed && scheme.bits == 4 ? DTYPE_INT4 : DTYPE_INT8,
                             .zero_points = !scheme.symmetric};
    out->group_size = scheme.group_size;
    out->scatters = scheme.scatters;
}

static void read_weights(ConfigReader *reader, const char *format, Quantization *out) {
    const json_t *order = key_find(reader, "actorder");
    int group_size = key_integer(reader, "group_size", 0, -1, MODEL_MAX_WIDTH);
    Scheme scheme = {.format = format, .group_size = MAX(group_size, 0)};
    scheme.type = key_text(reader, "type", "int");
    scheme.strategy = key_text(reader, "strategy", "tensor");
    scheme.bits = key_integer(reader, "num_bits", 8, 1, 64);
    scheme.symmetric = key_flag(reader, "symmetric", true);
    scheme.scatters = json_is_true(order) ||
                      (json_is_string(order) && is_one_of(json_string_value(order), "group dynamic"));
    if (!is_one_of(scheme.type, "int float") || (scheme.bits != 4 && scheme.bits != 8))
        key_fail(
            reader,
            "compressed-tensors weights of type %s%d are not supported; int4, int8, float4 and float8 are",
            scheme.type, scheme.bits);
    out->varies = out->storage.dtype != DTYPE_AUTO;
    (is_one_of(scheme.type, "float") ? read_floats : read_integers)(reader, scheme, out);
}

static void read_config(ConfigReader *reader, Quantization *out) {
    const char *sparsity = json_string_value(json_member(key_find(reader, "sparsity_config"), "format"));
    if (sparsity && strcasecmp(sparsity, "dense") != 0)
        key_fail(reader, "the compressed-tensors sparsity \"%s\" is not supported", sparsity);
    if (json_object_size(key_find(reader, "transform_config")) > 0)
        key_fail(reader, "compressed-tensors with a \"transform_config\" is not supported");
    const char *format = key_text(reader, "format", "dense"), *name;
    json_t *groups = (json_t *)key_find(reader, "config_groups"), *group;
    json_object_foreach(groups, name, group) {
        const char *own_format = json_string_value(json_member(group, "format"));
        ConfigReader inner = {json_member(group, "weights"), reader->err, reader->ok};
        if (inner.object)
            read_weights(&inner, own_format ? own_format : format, out);
        reader->ok = inner.ok;
    }
    if (out->storage.dtype == DTYPE_AUTO)
        key_fail(reader, "compressed-tensors with no \"weights\" in its \"config_groups\" is not supported");
}

/* A table of one number for the whole matrix, or else one that is [rows][groups] once it is unpacked. */
static const StoredTensor *need_table(const Module *module, Expected expected, Error *err) {
    const StoredTensor *stored = module_find(module, expected.suffix);
    if (stored && stored->dimensions < 2)
        expected = (Expected){expected.suffix, expected.type, stored->dimensions, {1}};
    return module_need(module, expected, err);
}

static bool describe_zeros(const Module *module, int groups, Codes *out, Error *err) {
    const char *suffix = "weight_zero_point";
    const StoredTensor *stored = module_find(module, suffix);
    int bits = dtype_bits(out->dtype);
    if (stored && strcmp(stored->type_name, "I32") == 0) {
        out->zeros = table_of_unsigned(stored, bits);
        out->zeros.packing = PACKED_ROWS;
        return module_need(module, (Expected){suffix, "I32", 2, {CEIL_DIV(module->rows, 32 / bits), groups}},
                           err);
    }
    stored = need_table(module, (Expected){suffix, "I8", 2, {module->rows, groups}}, err);
    if (!stored)
        return false;
    out->zeros = table_of_signed(stored, 8);
    if (stored->dimensions < 2)
        out->zeros.column_stride = 0;
    return true;
}

static bool describe_values(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    const StoredTensor *packed = module_find(module, "weight_packed");
    int bits = packed ? module_bits(quantization, module, module_extent(packed, 1)) : 8;
    Expected expected =
        packed ? (Expected){"weight_packed", "I32", 2, {module->rows, CEIL_DIV(module->columns, 32 / bits)}}
               : (Expected){"weight", "I8", 2, {module->rows, module->columns}};
    const StoredTensor *values = module_need(module, expected, err);
    if (values)
        *out = (Codes){.dtype = bits == 4 ? DTYPE_INT4 : DTYPE_INT8,
                       .values = (packed ? table_of_unsigned : table_of_signed)(values, bits)};
    return values;
}

static bool holds_integers(const Module *module) {
    const StoredTensor *packed = module_find(module, "weight_packed"), *plain = module_find(module, "weight");
    return packed ? strcmp(packed->type_name, "I32") == 0 : plain && plain->dtype == DTYPE_INT8;
}

static bool describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    bool only_floats = !quantization->varies;
    if (quantization->has_minifloats && (only_floats || module->experts || !holds_integers(module)))
        return minifloats_describe(quantization, module, out, err);
    if (!describe_values(quantization, module, out, err))
        return false;
    int64_t stored_groups = module_extent(module_find(module, "weight_scale"), 1);
    int groups = module_group_columns(quantization, module, MAX(stored_groups, 1), out);
    const StoredTensor *scales =
        need_table(module, (Expected){"weight_scale", FLOAT_TYPES, 2, {module->rows, groups}}, err);
    if (!scales)
        return false;
    out->scales = scales->dimensions == 2 ? table_of(scales) : (Table){.stored = scales};
    bool has_zeros = (quantization->storage.zero_points && !quantization->varies) ||
                     module_find(module, "weight_zero_point");
    return (!has_zeros || describe_zeros(module, groups, out, err)) &&
           module_scatter(module, "weight_g_idx", out, err);
}

const Method METHOD_COMPRESSED_TENSORS = {
    "compressed-tensors", read_config, {"weight_packed", "weight_scale"}, describe};
