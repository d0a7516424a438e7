#include "text/chat/kimi.h"

#include "text/tokenizer/fields.h"

#include <stdlib.h>

static int compare_keys(const void *first, const void *second) {
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* An object keeps its keys in the order in which they were set. */
static bool sort_members(json_t *object, Error *err) {
    json_t *unsorted = json_copy(object);
    const char **keys = calloc(json_object_size(object), sizeof *keys), *key;
    bool ok = unsorted && keys;
    if (ok) {
        size_t count = 0;
        json_t *value;
        json_object_foreach(unsorted, key, value) {
            keys[count++] = key;
        }
        qsort(keys, count, sizeof *keys, compare_keys);
        json_object_clear(object);
        for (size_t i = 0; ok && i < count; i++)
            ok = json_object_set(object, keys[i], json_object_get(unsorted, keys[i])) == 0;
    }
    free(keys);
    json_decref(unsorted);
    return ok || error_no_memory(err);
}

/* A conversation's limit on nesting bounds the recursion. */
static bool sort_deeply(json_t *json, Error *err) {
    for (size_t i = 0; i < json_array_size(json); i++)
        if (!sort_deeply(json_array_get(json, i), err))
            return false;
    const char *key;
    json_t *value;
    json_object_foreach(json, key, value) {
        if (!sort_deeply(value, err))
            return false;
    }
    return json_object_size(json) < 2 || sort_members(json, err);
}

bool kimi_sort_tools(json_t *variables, Error *err) {
    return sort_deeply(json_member(variables, "tools"), err);
}

bool kimi_declare_tools(const Template *writer, json_t *variables, TemplateLimits limits, Error *err) {
    json_t *tools = json_member(variables, "tools");
    if (!tools || json_object_get(variables, KIMI_DECLARATIONS))
        return true;
    json_t *given = json_pack("{sO}", "tools", tools);
    if (!given)
        return error_no_memory(err);
    ByteBuffer text = {0};
    bool ok =
        template_render(writer, given, limits, &text, err)
            ? field_set(variables, KIMI_DECLARATIONS, json_stringn(buffer_span(&text).data, text.size), err)
            : err->kind == ERROR_INPUT;
    free(text.data);
    json_decref(given);
    return ok;
}
