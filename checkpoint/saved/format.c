#include "checkpoint/saved/format.h"

#include "checkpoint/checksums.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* By kind, and then a bias. */
static const char *const ARRAY_NAMES[ARRAY_KINDS + 1] = {"weight", "codes", "scales", "zeros",
                                                         "groups", "fine",  "bias"};

static const struct {
    const char *name; /* in the manifest */
    const char *type; /* of its arrays */
} FINE_NAMES[FINE_TYPES] = {[FINE_FP16] = {"fp16", "F16"},
                            [FINE_INT8] = {"int8", "I8"},
                            [FINE_E8M0] = {"e8m0", "U8"},
                            [FINE_E4M3] = {"e4m3", "U8"}};

static ArrayShape scales_shape(const MatrixShape *piece) {
    if (!piece->fine.type)
        return (ArrayShape){"F32", sizeof(float), piece->rows, matrix_groups(piece)};
    size_t size = fine_scale_size(piece->fine.type);
    if (size == 0)
        return (ArrayShape){0};
    int end = CEIL_DIV(piece->first_column + piece->columns, COARSE_COLUMNS);
    return (ArrayShape){size == sizeof(float) ? "F32" : "F16", size, piece->rows,
                        (end - piece->first_column / COARSE_COLUMNS) * fine_copies(piece->fine)};
}

ArrayShape saved_array_shape(const MatrixShape *piece, ArrayKind kind) {
    Dtype dtype = piece->dtype;
    int rows = piece->rows, columns = piece->columns;
    if ((kind == ARRAY_FLOATS) == dtype_is_quantized(dtype))
        return (ArrayShape){0};
    switch (kind) {
    case ARRAY_FLOATS:
        return (ArrayShape){dtype == DTYPE_FP32   ? "F32"
                            : dtype == DTYPE_FP16 ? "F16"
                                                  : "BF16",
                            dtype_size(dtype), rows, columns};
    case ARRAY_CODES:
        return dtype_bits(dtype) == 8 ? (ArrayShape){dtype == DTYPE_FP8 ? "U8" : "I8", 1, rows, columns}
                                      : (ArrayShape){"U8", 1, rows, CEIL_DIV(columns * dtype_bits(dtype), 8)};
    case ARRAY_SCALES: return scales_shape(piece);
    case ARRAY_FINE:
        return (ArrayShape){FINE_NAMES[piece->fine.type].type, fine_size(piece->fine.type), rows,
                            matrix_fine_groups(piece) * fine_copies(piece->fine)};
    case ARRAY_ZEROS: return (ArrayShape){piece->zero_points ? "I8" : NULL, 1, rows, matrix_groups(piece)};
    default: return (ArrayShape){piece->scattered_groups ? "I32" : NULL, sizeof(int32_t), 1, columns};
    }
}

SavedName saved_tensor_name(TensorId tensor) {
    SavedName name;
    if (part_is_in_layer(tensor.part))
        snprintf(name.text, sizeof name.text, "layers.%d.%s", tensor.layer, PARTS[tensor.part].name);
    else
        snprintf(name.text, sizeof name.text, "%s", PARTS[tensor.part].name);
    return name;
}

SavedName saved_array_name(ArrayId array) {
    Range rows = array.rect.rows, columns = array.rect.columns;
    SavedName name = saved_tensor_name(array.tensor);
    size_t used = strlen(name.text);
    if (part_is_per_expert(array.tensor.part))
        used += (size_t)snprintf(name.text + used, sizeof name.text - used, ".%d", array.tensor.expert);
    snprintf(name.text + used, sizeof name.text - used, ".%s[%d:%d,%d:%d]",
             ARRAY_NAMES[array.tensor.bias ? ARRAY_KINDS : array.kind], rows.begin, rows.begin + rows.count,
             columns.begin, columns.begin + columns.count);
    return name;
}

/* Each of these takes a word or a number and the one character after it. They give -1 if there is none. */

static int take_word(const char **text, const char *const *words, int count) {
    size_t length = strcspn(*text, ".[");
    for (int i = 0; i < count; i++) {
        if ((*text)[length] && strlen(words[i]) == length && memcmp(words[i], *text, length) == 0) {
            *text += length + 1;
            return i;
        }
    }
    return -1;
}

static int take_part(const char **text) {
    for (int part = 0; part < PART_COUNT; part++)
        if (take_word(text, &PARTS[part].name, 1) == 0)
            return part;
    return -1;
}

static int take_number(const char **text, long limit) {
    char *end;
    long number = strtol(*text, &end, 10);
    *text = end + (*end != '\0');
    return number >= 0 && number < limit ? (int)number : -1;
}

static bool take_range(const char **text, long limit, Range *out) {
    out->begin = take_number(text, limit);
    out->count = take_number(text, limit + 1) - out->begin;
    return out->begin >= 0 && out->count > 0;
}

bool saved_parse_array_name(const char *name, ArrayId *out) {
    const char *at = name;
    int layer = take_word(&at, (const char *[]){"layers"}, 1) == 0 ? take_number(&at, MODEL_MAX_LAYERS) : 0;
    int part = take_part(&at);
    int expert = part_is_per_expert((Part)part) ? take_number(&at, MAX_EXPERTS) : 0;
    int kind = take_word(&at, ARRAY_NAMES, COUNT_OF(ARRAY_NAMES));
    if (layer < 0 || part < 0 || expert < 0 || kind < 0)
        return false;
    *out = (ArrayId){.tensor = {(Part)part, layer, kind == ARRAY_KINDS, expert},
                     .kind = (ArrayKind)(kind % ARRAY_KINDS)};
    return take_range(&at, MODEL_MAX_CONTEXT, &out->rect.rows) &&
           take_range(&at, MODEL_MAX_WIDTH, &out->rect.columns) &&
           strcmp(saved_array_name(*out).text, name) == 0;
}

SavedName saved_file_name(int number) {
    SavedName name;
    snprintf(name.text, sizeof name.text, SAVED_FILE_PREFIX "%04d.safetensors", number);
    return name;
}

SavedName saved_checksums_name(int file_number) {
    SavedName name;
    snprintf(name.text, sizeof name.text, "checksums.%d", file_number);
    return name;
}

SavedName saved_hex(uint64_t checksum) {
    SavedName hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, checksum);
    return hex;
}

json_t *saved_form_to_json(const MatrixShape *form) {
    if (!dtype_is_quantized(form->dtype))
        return json_pack("{s:s}", "dtype", dtype_name(form->dtype));
    if (form->fine.type)
        return json_pack("{s:s, s:s, s:b}", "dtype", dtype_name(form->dtype), "fine",
                         FINE_NAMES[form->fine.type].name, "minimums", form->fine.minimums);
    json_t *levels = dtype_has_levels(form->dtype) ? json_array() : NULL;
    for (int i = 0; levels && i < LEVELS; i++)
        json_array_append_new(levels, json_real(form->levels[i]));
    return json_pack("{s:s, s:i, s:i, s:b, s:i, s:o*}", "dtype", dtype_name(form->dtype), "unit", form->unit,
                     "scale_columns", form->scale_columns, "zero_points", form->zero_points,
                     "scattered_groups", form->scattered_groups, "levels", levels);
}

static bool read_count(const json_t *object, const char *key, int *out) {
    const json_t *value = json_object_get(object, key);
    *out = (int)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) <= MODEL_MAX_WIDTH;
}

static bool read_levels(const json_t *list, float *out) {
    for (size_t i = 0; i < LEVELS; i++) {
        const json_t *level = json_array_get(list, i);
        if (!json_is_number(level) || fabs(json_number_value(level)) > 1e6)
            return false;
        out[i] = (float)json_number_value(level);
    }
    return json_array_size(list) == LEVELS;
}

static bool read_fine_form(const json_t *object, const char *name, MatrixShape *out) {
    for (FineType type = FINE_NONE + 1; type < FINE_TYPES; type++)
        if (strcmp(name, FINE_NAMES[type].name) == 0)
            out->fine.type = type;
    out->fine.minimums = json_is_true(json_object_get(object, "minimums"));
    dtype_fixed_levels(out->dtype, out->levels);
    return fine_form_exists(out->dtype, out->fine);
}

bool saved_form_from_json(const json_t *object, MatrixShape *out) {
    const char *name = json_string_value(json_object_get(object, "dtype"));
    *out = (MatrixShape){0};
    for (Dtype dtype = DTYPE_FP32; name && dtype < DTYPE_COUNT; dtype++)
        if (strcmp(name, dtype_name(dtype)) == 0)
            out->dtype = dtype;
    if (!dtype_is_quantized(out->dtype))
        return out->dtype != DTYPE_AUTO;
    const char *fine = json_string_value(json_object_get(object, "fine"));
    if (fine || out->dtype > DTYPE_FP8)
        return fine && read_fine_form(object, fine, out);
    out->zero_points = json_is_true(json_object_get(object, "zero_points"));
    if (out->dtype == DTYPE_FP8 && out->zero_points)
        return false;
    return read_count(object, "unit", &out->unit) &&
           read_count(object, "scale_columns", &out->scale_columns) &&
           read_count(object, "scattered_groups", &out->scattered_groups) &&
           (out->zero_points || !out->scattered_groups) &&
           (!dtype_has_levels(out->dtype) ||
            (!out->zero_points && read_levels(json_object_get(object, "levels"), out->levels)));
}

bool saved_manifest_checksum(json_t *manifest, SavedName *out, Error *err) {
    json_t *rest = json_copy(manifest);
    json_object_del(rest, "checksum");
    char *text = json_dumps(rest, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(9));
    json_decref(rest);
    if (!text)
        return error_no_memory(err);
    *out = saved_hex(checksum_of(text, strlen(text), 0));
    free(text);
    return true;
}

bool saved_json_text(const json_t *object, Bytes *out, Error *err) {
    /* Fifteen digits keep 1e-06 as people wrote it, but do not suffice for every number. */
    out->data = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_t *again = out->data ? json_loads(out->data, 0, NULL) : NULL;
    if (!json_equal(again, object)) {
        free(out->data);
        out->data = json_dumps(object, JSON_INDENT(2));
    }
    json_decref(again);
    if (!out->data)
        return error_no_memory(err);
    out->size = strlen(out->data) + 1;
    out->data[out->size - 1] = '\n';
    return true;
}
