#include "checkpoint/encodings/module.h"

#include "checkpoint/encodings/table.h"
#include "checkpoint/layouts/slice.h"
#include "common/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char separator(const Module *module) {
    return module->experts ? '_' : '.';
}

const StoredTensor *module_find(const Module *module, const char *suffix) {
    char name[256];
    snprintf(name, sizeof name, "%s%c%s", module->name, separator(module), suffix);
    const StoredTensor *found = store_take(module->store, 0, name);
    if (found || !module->experts || strncmp(suffix, "weight", strlen("weight")) != 0)
        return found;
    /* A stacked matrix has the module's own name, which may end in "weight" already, as Granite's does. */
    snprintf(name, sizeof name, "%s%s", module->name, suffix + strlen("weight"));
    return store_take(module->store, 0, name);
}

static bool has_type(const StoredTensor *stored, const char *type) {
    if (strcmp(type, FLOAT_TYPES) == 0)
        return stored->dtype != DTYPE_AUTO && !dtype_is_quantized(stored->dtype);
    return strcmp(stored->type_name, type) == 0;
}

const StoredTensor *module_need(const Module *module, Expected expected, Error *err) {
    const StoredTensor *stored = module_find(module, expected.suffix);
    if (!stored)
        error_input(err, "the weights lack %s%c%s, which its quantization calls for. Copy them again",
                    module->name, separator(module), expected.suffix);
    else if (!has_type(stored, expected.type))
        error_input(err, "%s in %s has the type %s, which is not supported there; %s is", stored->name,
                    stored->path, stored->type_name, expected.type);
    else if (!expected.dimensions ||
             slice_check_shape(stored, expected.shape, expected.dimensions, "config.json", err))
        return stored;
    return NULL;
}

int64_t module_extent(const StoredTensor *stored, int dimension) {
    return stored && dimension < stored->dimensions ? stored->shape[dimension] : 0;
}

int module_bits(const Quantization *quantization, const Module *module, int64_t words) {
    if (!quantization->varies)
        return dtype_bits(quantization->storage.dtype);
    return words == CEIL_DIV(module->columns, 8) ? 4 : 8;
}

int module_group_columns(const Quantization *quantization, const Module *module, int64_t stored_groups,
                         Codes *codes) {
    int columns = module->columns,
        group = quantization->group_size ? MIN(quantization->group_size, columns) : columns;
    if (quantization->varies && stored_groups > 0 && CEIL_DIV(columns, group) != stored_groups &&
        columns % stored_groups == 0)
        group = (int)(columns / stored_groups);
    codes->grouping = GROUPS_OF_COLUMNS;
    codes->group = group;
    codes->scale_columns = group < columns ? group : 0;
    return CEIL_DIV(columns, group);
}

/* A map of only -1 is one that was never filled in. */
static bool is_in_order(const int32_t *map, int columns, int64_t group) {
    for (int column = 0; column < columns; column++)
        if (map[column] != (map[0] == -1 ? -1 : column / group))
            return false;
    return true;
}

bool module_scatter(const Module *module, const char *suffix, Codes *codes, Error *err) {
    if (!module_find(module, suffix))
        return true;
    int columns = module->columns;
    const StoredTensor *stored = module_need(module, (Expected){suffix, "I32", 1, {columns}}, err);
    if (!stored)
        return false;
    int32_t *map = calloc((size_t)columns, sizeof *map);
    bool ok = map ? table_read_raw(stored, (Range){0, columns}, map, err) : error_no_memory(err);
    if (ok && !is_in_order(map, columns, codes->group)) {
        codes->grouping = GROUPS_SCATTERED;
        codes->map = stored;
        codes->scattered_groups = (int)CEIL_DIV(columns, codes->group);
        codes->scale_columns = 0;
        for (int column = 0; column < columns; column++)
            codes->map_hash = random_mix(codes->map_hash, (uint64_t)map[column]);
    }
    free(map);
    return ok;
}

bool module_is_constant(const StoredTensor *vector, int count, float value, bool *out, Error *err) {
    float *values = calloc((size_t)count, sizeof *values);
    Table table = table_of(vector);
    bool ok =
        values ? table_read_floats(&table, (Rect){{0, 1}, {0, count}}, values, err) : error_no_memory(err);
    *out = ok;
    for (int i = 0; *out && i < count; i++)
        *out = values[i] == value;
    free(values);
    return ok;
}
