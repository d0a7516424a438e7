#include "checkpoint/encodings/exclusions.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_ENTRY = 512,
    MOST_PATTERNS = 1024, /* of each kind, that are tried. Plain names are not counted */
};

/* Each tool has its own key. */
#define KEYS "modules_to_not_convert ignore exclude_modules ignored_layers llm_int8_skip_modules"

struct Exclusions {
    json_t *names; /* as keys, since a list may name every expert */
    const char *globs[MOST_PATTERNS];
    pcre2_code *expressions[MOST_PATTERNS];
    int glob_count, expression_count;
    pcre2_match_data *match;
};

/* Regular expressions match from the name's start. */
static void add_expression(Exclusions *exclusions, const char *expression) {
    if (exclusions->expression_count == MOST_PATTERNS || strlen(expression) > LONGEST_ENTRY)
        return;
    char source[2 * LONGEST_ENTRY];
    snprintf(source, sizeof source, "(*LIMIT_MATCH=10000)%s", expression);
    int fault;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &fault, &offset, NULL);
    if (code)
        exclusions->expressions[exclusions->expression_count++] = code;
}

static void add_entry(Exclusions *exclusions, const char *entry) {
    if (!entry || strlen(entry) > LONGEST_ENTRY)
        return;
    if (strncmp(entry, "re:", 3) == 0)
        add_expression(exclusions, entry + 3);
    else if (!strchr(entry, '*'))
        json_object_set_new(exclusions->names, entry, json_true());
    else if (exclusions->glob_count < MOST_PATTERNS)
        exclusions->globs[exclusions->glob_count++] = entry;
}

Exclusions *exclusions_read(const json_t *settings) {
    Exclusions *exclusions = calloc(1, sizeof *exclusions);
    if (!exclusions)
        return NULL;
    exclusions->names = json_object();
    exclusions->match = pcre2_match_data_create(1, NULL);
    if (!exclusions->names || !exclusions->match) {
        exclusions_free(exclusions);
        return NULL;
    }
    const json_t *list = key_find(&(ConfigReader){.object = settings}, KEYS);
    for (size_t i = 0; i < json_array_size(list); i++)
        add_entry(exclusions, json_string_value(json_array_get(list, i)));
    /* GPTQModel marks them among its settings for single modules. */
    json_t *dynamic = json_member(settings, "dynamic");
    for (void *at = json_object_iter(dynamic); at; at = json_object_iter_next(dynamic, at))
        if (strncmp(json_object_iter_key(at), "-:", 2) == 0)
            add_expression(exclusions, json_object_iter_key(at) + 2);
    return exclusions;
}

void exclusions_free(Exclusions *exclusions) {
    for (int i = 0; i < exclusions->expression_count; i++)
        pcre2_code_free(exclusions->expressions[i]);
    pcre2_match_data_free(exclusions->match);
    json_decref(exclusions->names);
    free(exclusions);
}

/* Whether a listed name is some whole parts of the dotted one. */
static bool has_listed_run(const json_t *names, const char *module) {
    size_t length = strlen(module);
    for (size_t begin = 0; begin < length; begin += strcspn(module + begin, ".") + 1)
        for (size_t end = begin + 1; end <= length; end++)
            if ((end == length || module[end] == '.') && json_object_getn(names, module + begin, end - begin))
                return true;
    return false;
}

bool exclusions_have(const Exclusions *exclusions, const char *module) {
    for (int i = 0; i < exclusions->glob_count; i++)
        if (fnmatch(exclusions->globs[i], module, 0) == 0)
            return true;
    for (int i = 0; i < exclusions->expression_count; i++)
        if (pcre2_match(exclusions->expressions[i], (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0,
                        exclusions->match, NULL) >= 0)
            return true;
    return has_listed_run(exclusions->names, module);
}
