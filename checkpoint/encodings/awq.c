/* AutoAWQ's GEMM layout. Every table is [inputs or groups][outputs], with eight outputs in a word. */
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/table.h"

#include <strings.h>

static void read_config(ConfigReader *reader, Quantization *out) {
    const char *version = key_text(reader, "version format checkpoint_format", "gemm"),
               *backend = key_text(reader, "backend", "");
    int bits = key_integer(reader, "bits w_bit", 4, 1, 32);
    if (strcasecmp(version, "gemm") != 0)
        key_fail(reader, "AWQ of version \"%s\" is not supported; gemm is", version);
    if (strcasecmp(backend, "llm-awq") == 0)
        key_fail(reader, "AWQ packed for the backend \"llm-awq\" is not supported; AutoAWQ's gemm is");
    if (bits != 4)
        key_fail(reader, "AWQ of %d bits is not supported; 4 are", bits);
    if (!key_flag(reader, "zero_point", true))
        key_fail(reader, "AWQ with \"zero_point\": false is not supported");
    int group_size = key_integer(reader, "group_size q_group_size", 128, -1, MODEL_MAX_WIDTH);
    out->group_size = MAX(group_size, 0);
    out->storage = (Storage){.dtype = DTYPE_INT4, .zero_points = true};
}

static Table packed_table(const StoredTensor *stored) {
    Table table = table_transposed(table_of_unsigned(stored, 4));
    table.packing = PACKED_ROWS_EVEN_FIRST;
    return table;
}

static bool describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    *out = (Codes){.dtype = DTYPE_INT4};
    int groups = module_group_columns(quantization, module, 0, out), words = CEIL_DIV(module->rows, 8);
    const StoredTensor *values =
        module_need(module, (Expected){"qweight", "I32", 2, {module->columns, words}}, err);
    const StoredTensor *zeros =
        values ? module_need(module, (Expected){"qzeros", "I32", 2, {groups, words}}, err) : NULL;
    const StoredTensor *scales =
        zeros ? module_need(module, (Expected){"scales", FLOAT_TYPES, 2, {groups, module->rows}}, err) : NULL;
    if (!scales)
        return false;
    out->values = packed_table(values);
    out->zeros = packed_table(zeros);
    out->scales = table_transposed(table_of(scales));
    return true;
}

const Method METHOD_AWQ = {"awq", read_config, {"qweight"}, describe};
