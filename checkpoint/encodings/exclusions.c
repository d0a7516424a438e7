#include "checkpoint/encodings/exclusions.h"

#include "checkpoint/layouts/huggingface_names.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST_ENTRY = 512,
    MOST_PATTERNS = 1024, /* that are tried. Plain names are not counted */
};

/* Each tool has its own key. */
#define KEYS "modules_to_not_convert ignore exclude_modules ignored_layers llm_int8_skip_modules"

/* Whether some whole parts of a dotted name are `entry`. */
static bool has_run(const char *name, const char *entry) {
    size_t length = strlen(entry);
    for (const char *at = strstr(name, entry); at && length > 0; at = strstr(at + 1, entry))
        if ((at == name || at[-1] == '.') && (at[length] == '\0' || at[length] == '.'))
            return true;
    return false;
}

/* compressed-tensors' regular expressions match from the name's start. */
static bool matches_expression(const char *name, const char *expression) {
    char source[2 * LONGEST_ENTRY];
    snprintf(source, sizeof source, "(*LIMIT_MATCH=10000)%s", expression);
    int fault;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &fault, &offset, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create(1, NULL) : NULL;
    bool found = match && pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return found;
}

static bool is_listed(const json_t *list, const char *name) {
    int patterns = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = json_string_value(json_array_get(list, i));
        if (!entry || strlen(entry) > LONGEST_ENTRY)
            continue;
        bool is_expression = strncmp(entry, "re:", 3) == 0, is_glob = strchr(entry, '*');
        if ((is_expression || is_glob) && ++patterns > MOST_PATTERNS)
            continue;
        if (is_expression ? matches_expression(name, entry + 3)
            : is_glob     ? fnmatch(entry, name, 0) == 0
                          : has_run(name, entry))
            return true;
    }
    return false;
}

PartSet exclusions_find(ConfigReader *reader, const Model *model) {
    const json_t *nested = key_find(reader, "quantization");
    ConfigReader inner = {nested ? nested : reader->object, reader->err, reader->ok};
    const json_t *list = key_find(&inner, KEYS);
    PartSet excluded = 0;
    for (TensorId tensor = {.layer = model->layer_count / 2}; tensor.part < PART_COUNT; tensor.part++) {
        ModuleName name;
        if (tensor_is_matrix(tensor) && model_has(model, tensor) &&
            huggingface_spell(model, tensor, model->family->names->parts[tensor.part], 0, &name) &&
            is_listed(list, name.text))
            excluded |= PART_BIT(tensor.part);
    }
    return excluded;
}
