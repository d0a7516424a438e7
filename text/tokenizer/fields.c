#include "text/tokenizer/fields.h"

#include "text/quote.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define ESCAPED_NUL "\\u0000"

/* Whether the JSON string that `at` is inside, and not in the middle of an escape, is a key. */
static bool is_in_key(Span text, size_t at, size_t *string_end) {
    for (; at < text.size && text.data[at] != '"'; at++)
        at += text.data[at] == '\\';
    *string_end = at++;
    while (at < text.size && isspace((uint8_t)text.data[at]))
        at++;
    return at < text.size && text.data[at] == ':';
}

static bool respell_key_nuls(Span text, ByteBuffer *out, Error *err) {
    Span nul = span_of(ESCAPED_NUL);
    size_t copied = 0, string_end = 0;
    bool key = false;
    for (size_t at = 0; at < text.size; at += text.data[at] == '\\' ? 2 : 1) {
        if (!span_starts_with(span_slice(text, at, text.size), nul))
            continue;
        if (at >= string_end)
            key = is_in_key(text, at, &string_end);
        if (!key)
            continue;
        if (!buffer_append(out, span_slice(text, copied, at), err) ||
            !buffer_append(out, span_of(FIELD_KEY_NUL), err))
            return false;
        copied = at + nul.size;
    }
    return buffer_append(out, span_slice(text, copied, text.size), err);
}

json_t *field_parse(Span text, const char *name, Error *err) {
    if (!memmem(text.data, text.size, ESCAPED_NUL, strlen(ESCAPED_NUL)))
        return json_parse(text.data, text.size, name, err);
    ByteBuffer respelled = {0};
    json_t *value = respell_key_nuls(text, &respelled, err)
                        ? json_parse(respelled.data, respelled.size, name, err)
                        : NULL;
    free(respelled.data);
    return value;
}

Span field_span(const json_t *string) {
    return json_is_string(string) ? (Span){json_string_value(string), json_string_length(string)}
                                  : span_of("");
}

bool field_flag(const json_t *object, const char *key, bool *value, Error *err) {
    const json_t *member = json_member(object, key);
    if (member && !json_is_boolean(member))
        return error_input(err, "\"%s\" must be true or false", key);
    if (member)
        *value = json_is_true(member);
    return true;
}

bool field_text(const json_t *object, const char *key, size_t least, size_t most, Span *out, Error *err) {
    const json_t *member = json_member(object, key);
    *out = field_span(member);
    if (!json_is_string(member) || out->size < least || out->size > most)
        return error_input(err, "\"%s\" must be a string of %zu to %zu bytes", key, least, most);
    return true;
}

bool field_choice(const json_t *object, const char *key, const char *const *names, int *index, Error *err) {
    const json_t *member = json_member(object, key);
    if (!member && *index >= 0)
        return true;
    for (int i = 0; names[i]; i++)
        if (span_equals(field_span(member), span_of(names[i]))) {
            *index = i;
            return true;
        }
    char known[256] = "";
    for (size_t i = 0, size = 0; names[i]; i++, size = strlen(known))
        snprintf(known + size, sizeof known - size, "%s%s",
                 i == 0         ? ""
                 : names[i + 1] ? ", "
                                : " or ",
                 names[i]);
    if (!json_is_string(member))
        return error_input(err, "\"%s\" must be %s", key, known);
    return error_input(err, "the %s %s is not supported. Use a tokenizer that has %s", key,
                       span_quote(field_span(member)).text, known);
}

/* Recurses no deeper than Jansson nests. */
static bool add_steps(const json_t *stage, const char *list_key, StepList *out, Error *err) {
    if (!json_is_object(stage))
        return error_input(err, "each step must be an object, {...}");
    if (!span_equals(field_span(json_member(stage, "type")), span_of("Sequence"))) {
        if (out->count == MAX_STEPS)
            return error_unsupported(err, "a Sequence of more than %d steps", MAX_STEPS);
        out->steps[out->count++] = stage;
        return true;
    }
    const json_t *list = json_member(stage, list_key);
    if (!json_is_array(list))
        return error_input(err, "a Sequence must have a list of \"%s\"", list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!add_steps(json_array_get(list, i), list_key, out, err))
            return false;
    return true;
}

bool field_steps(const json_t *stage, const char *list_key, StepList *out, Error *err) {
    out->count = 0;
    return !stage || add_steps(stage, list_key, out, err);
}

bool field_set(json_t *object, const char *key, json_t *value, Error *err) {
    return json_object_set_new(object, key, value) == 0 || error_no_memory(err);
}

json_t *field_copy(json_t *object, const char *key, Error *err) {
    json_t *copy = json_copy(json_object_get(object, key));
    return field_set(object, key, copy, err) ? copy : NULL;
}

json_t *field_copy_item(json_t *list, size_t index, Error *err) {
    json_t *copy = json_copy(json_array_get(list, index));
    return json_array_set_new(list, index, copy) == 0 || error_no_memory(err) ? copy : NULL;
}
