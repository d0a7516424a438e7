#include "checkpoint/adapter/patterns.h"

#include "checkpoint/store.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DOTTED_NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
#define STEP_LIMIT "(*LIMIT_MATCH=100000)"

/* Some tools give every module a key of its own, so dotted names are compared without PCRE2. */
struct ModulePattern {
    const char *text;
    size_t length;
    pcre2_code *code; /* NULL for a dotted name */
    const json_t *value;
};

static void compile(ConfigReader *reader, const char *key, const char *before, ModulePattern *pattern) {
    char *source;
    if (asprintf(&source, STEP_LIMIT "%s(%s)$", before, pattern->text) < 0) {
        reader->ok = error_no_memory(reader->err);
        return;
    }
    int fault;
    size_t offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &fault, &offset, NULL);
    free(source);
    if (pattern->code)
        return;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(fault, reason, sizeof reason);
    key_fail(reader, "\"%s\" in \"%s\" is not a regular expression: %s",
             stored_text(pattern->text, pattern->length).text, key, (const char *)reason);
}

static ModulePattern *add(ModulePatterns *patterns, const char *text, const json_t *value) {
    ModulePattern *pattern = &patterns->items[patterns->count++];
    *pattern = (ModulePattern){.text = text, .length = strlen(text), .value = value};
    return pattern;
}

static void add_keys(ConfigReader *reader, json_t *object, ModulePatterns *out) {
    int expressions = 0;
    for (void *at = json_object_iter(object); at && reader->ok; at = json_object_iter_next(object, at)) {
        ModulePattern *pattern = add(out, json_object_iter_key(at), json_object_iter_value(at));
        if (strspn(pattern->text, DOTTED_NAME) == pattern->length)
            continue;
        if (++expressions > PATTERNS_MAX_EXPRESSIONS)
            key_fail(reader, "\"%s\" has over %d regular expressions", out->key, PATTERNS_MAX_EXPRESSIONS);
        else
            compile(reader, out->key, "(.*\\.)?", pattern);
    }
}

void patterns_read(ConfigReader *reader, const char *key, ModulePatterns *out) {
    json_t *given = json_member(reader->object, key);
    if (json_object_size(given) > PATTERNS_MAX)
        key_fail(reader, "\"%s\" has over %d keys", key, PATTERNS_MAX);
    if (!reader->ok)
        return;
    *out = (ModulePatterns){.key = key, .items = calloc(json_object_size(given) + 1, sizeof *out->items)};
    if (!out->items)
        reader->ok = error_no_memory(reader->err);
    else if (json_is_string(given))
        compile(reader, key, "", add(out, json_string_value(given), given));
    else
        add_keys(reader, given, out);
}

/* A dot in the pattern stands for any character, as it does in any other. */
static bool ends_name(const ModulePattern *pattern, const char *name, size_t length) {
    if (pattern->length > length)
        return false;
    const char *end = name + length - pattern->length;
    if (end > name && end[-1] != '.')
        return false;
    for (size_t i = pattern->length; i-- > 0;)
        if (pattern->text[i] != end[i] && pattern->text[i] != '.')
            return false;
    return true;
}

bool patterns_find(const ModulePatterns *patterns, const char *name, const json_t **out, Error *err) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool ok = match || error_no_memory(err);
    size_t length = strlen(name);
    *out = NULL;
    for (size_t i = 0; ok && !*out && i < patterns->count; i++) {
        const ModulePattern *pattern = &patterns->items[i];
        int result = pattern->code ? pcre2_match(pattern->code, (PCRE2_SPTR)name, length, 0, 0, match, NULL)
                     : ends_name(pattern, name, length) ? 1
                                                        : PCRE2_ERROR_NOMATCH;
        if (result >= 0)
            *out = pattern->value;
        else if (result != PCRE2_ERROR_NOMATCH)
            ok = error_input(err, "\"%s\" in \"%s\" takes too long to match. Write it more simply",
                             stored_text(pattern->text, pattern->length).text, patterns->key);
    }
    pcre2_match_data_free(match);
    return ok;
}

void patterns_free(ModulePatterns *patterns) {
    for (size_t i = 0; i < patterns->count; i++)
        pcre2_code_free(patterns->items[i].code);
    free(patterns->items);
    *patterns = (ModulePatterns){0};
}
