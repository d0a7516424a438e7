/* The names and the forms of saved shards, from a shard file or a manifest. */
#include "checkpoint/saved/format.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void parse_names(const char *data, size_t size) {
    for (size_t at = 0; at < size; at++) {
        if (data[at] != '"')
            continue;
        const char *end = memchr(data + at + 1, '"', size - at - 1);
        char *name = end ? strndup(data + at + 1, (size_t)(end - data) - at - 1) : NULL;
        ArrayId id;
        if (name && saved_parse_array_name(name, &id) &&
            (id.rect.rows.count < 1 || id.rect.columns.count < 1))
            abort();
        free(name);
    }
}

static void parse_forms(json_t *forms) {
    const char *name;
    json_t *object;
    json_object_foreach(forms, name, object) {
        MatrixShape form;
        if (!saved_form_from_json(object, &form))
            continue;
        form.rows = form.columns = 300;
        for (ArrayKind kind = 0; kind < ARRAY_KINDS; kind++)
            if (saved_array_shape(&form, kind).type && saved_array_shape(&form, kind).columns < 1)
                abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parse_names((const char *)data, size);
    json_t *manifest = json_loadb((const char *)data, size, 0, NULL);
    parse_forms(json_object_get(manifest, "forms"));
    json_decref(manifest);
    return 0;
}
