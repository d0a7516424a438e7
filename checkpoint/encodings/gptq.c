/* GPTQ. Every table is [inputs or groups][outputs]. Codes are packed along the inputs, and zero points along
 * the outputs. */
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/table.h"

#include <strings.h>

static int read_bits(ConfigReader *reader, int fallback) {
    int bits = key_integer(reader, "bits w_bit", fallback, 1, 32);
    if (bits != 4 && bits != 8)
        key_fail(reader, "GPTQ of %d bits is not supported; 4 and 8 are", bits);
    return bits;
}

/* GPTQModel's settings for the modules that match a pattern. Their tensors' shapes say the same. */
static void read_dynamic(ConfigReader *reader, Quantization *out) {
    json_t *dynamic = (json_t *)key_find(reader, "dynamic"), *settings;
    const char *pattern;
    json_object_foreach(dynamic, pattern, settings) {
        ConfigReader inner = {settings, reader->err, reader->ok};
        read_bits(&inner, 4);
        reader->ok = inner.ok;
        out->varies = true;
    }
}

static void read_config(ConfigReader *reader, Quantization *out) {
    const char *format = key_flag(reader, "is_marlin_format", false)
                             ? "marlin"
                             : key_text(reader, "checkpoint_format format", "gptq");
    out->zeros_less_one = strcasecmp(format, "gptq") == 0;
    if (!out->zeros_less_one && strcasecmp(format, "gptq_v2") != 0)
        key_fail(reader, "GPTQ in the format \"%s\" is not supported; gptq and gptq_v2 are", format);
    if (key_find(reader, "adapter rotation"))
        key_fail(reader, "GPTQ with an \"adapter\" or a \"rotation\" is not supported");
    out->storage = (Storage){.dtype = read_bits(reader, KEY_REQUIRED) == 4 ? DTYPE_INT4 : DTYPE_INT8,
                             .zero_points = true};
    int group_size = key_integer(reader, "group_size q_group_size", 0, -1, MODEL_MAX_WIDTH);
    out->group_size = MAX(group_size, 0);
    out->scatters = key_flag(reader, "desc_act", false) && !key_flag(reader, "static_groups", false);
    read_dynamic(reader, out);
}

static bool describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    int bits = module_bits(quantization, module, module_extent(module_find(module, "qweight"), 0));
    *out = (Codes){.dtype = bits == 4 ? DTYPE_INT4 : DTYPE_INT8};
    int groups =
        module_group_columns(quantization, module, module_extent(module_find(module, "scales"), 0), out);
    int rows = module->rows, each = 32 / bits;
    const StoredTensor *values =
        module_need(module, (Expected){"qweight", "I32", 2, {CEIL_DIV(module->columns, each), rows}}, err);
    const StoredTensor *zeros =
        values ? module_need(module, (Expected){"qzeros", "I32", 2, {groups, CEIL_DIV(rows, each)}}, err)
               : NULL;
    const StoredTensor *scales =
        zeros ? module_need(module, (Expected){"scales", FLOAT_TYPES, 2, {groups, rows}}, err) : NULL;
    if (!scales)
        return false;
    out->values = table_transposed(table_of_unsigned(values, bits));
    out->values.packing = PACKED_COLUMNS;
    out->zeros = table_transposed(table_of_unsigned(zeros, bits));
    out->zeros.addend = quantization->zeros_less_one; /* which wraps, as the writer's subtraction did */
    out->scales = table_transposed(table_of(scales));
    if (quantization->scatters && groups > 1 &&
        !module_need(module, (Expected){.suffix = "g_idx", .type = "I32"}, err))
        return false;
    return module_scatter(module, "g_idx", out, err);
}

const Method METHOD_GPTQ = {"gptq", read_config, {"qweight"}, describe};
