#include "text/calls/description.h"

#include "text/template/characters.h"
#include "text/tokenizer/fields.h"

#include <stdlib.h>

#define BLANKS " \\t\\r\\n"

json_t *description_add(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *description_list(json_t *const *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = description_add(list, items[i]);
    return list;
}

/* A list of one needs no wrapping. */
static json_t *wrap(const char *kind, json_t *list) {
    if (json_array_size(list) != 1)
        return json_pack("{so}", kind, list);
    json_t *only = json_incref(json_array_get(list, 0));
    json_decref(list);
    return only;
}

/* Sequences inside it are spread out, and with them go the empty ones. */
json_t *description_sequence_of(json_t *list) {
    json_t *flat = list ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        const json_t *inner = json_object_size(item) == 1 ? json_member(item, "sequence") : NULL;
        for (size_t j = 0; j < (inner ? json_array_size(inner) : 1); j++)
            flat = description_add(flat, json_incref(inner ? json_array_get(inner, j) : item));
    }
    json_decref(list);
    return wrap("sequence", flat);
}

json_t *description_any_of(json_t *list) {
    return wrap("any_of", list);
}

json_t *description_optional(json_t *item) {
    return json_pack("{so si}", "repeat", item, "max", 1);
}

json_t *description_repeat(json_t *item) {
    return json_pack("{so}", "repeat", item);
}

json_t *description_regex(const char *regex) {
    return json_pack("{ss}", "regex", regex);
}

json_t *description_nothing(void) {
    return json_pack("{s[]}", "sequence");
}

static json_t *describe_text(Span text) {
    return json_pack("{ss%}", "text", text.data, text.size);
}

json_t *description_marks(const Syntax *syntax, Span text) {
    json_t *marks = json_array();
    for (size_t size; text.size > 0; text = span_from(text, MAX(size, 1))) {
        for (size = 0; size < text.size && !pattern_is_code(text.data[size]);)
            size++;
        marks =
            description_add(marks, size > 0 ? describe_text(span_slice(text, 0, size))
                                            : json_pack("{si}", "token", syntax_token(syntax, text.data[0])));
    }
    return marks;
}

/* A wide gap is bounded, so that a model cannot fill its answer with white space. */
static json_t *describe_gap(char symbol, GapWidth gaps) {
    if (gaps == GAPS_WIDE)
        return description_regex("[" BLANKS "]{0,20}");
    json_t *choices = json_array();
    for (size_t i = 1; i < pattern_count_narrow_gaps(symbol); i++)
        choices = description_add(choices, describe_text(span_of(PATTERN_NARROW_GAPS[i])));
    return description_optional(description_any_of(choices));
}

json_t *description_pattern(const Syntax *syntax, const char *pattern, GapWidth gaps) {
    json_t *items = json_array();
    while (*pattern && *pattern != '$' && *pattern != ')') {
        size_t size = strcspn(pattern, "~ \n+$#*(?)");
        if (size > 0)
            items = description_add(
                items, description_sequence_of(description_marks(syntax, (Span){pattern, size})));
        else if (pattern_is_gap(*pattern))
            items = description_add(items, describe_gap(*pattern, gaps));
        else if (*pattern == '+')
            items = description_add(items, describe_text(span_of(" ")));
        else if (*pattern == '#')
            items = description_add(items, description_regex("[a-zA-Z0-9]{1,32}"));
        else if (*pattern == '(')
            items =
                description_add(items, description_optional(description_pattern(syntax, pattern + 1, gaps)));
        pattern = *pattern == '(' ? strchr(pattern, ')') + 1 : pattern + MAX(size, 1);
    }
    return description_sequence_of(items);
}

json_t *description_add_spellings(json_t *marks, const char *start, const char *pattern) {
    Tape list = {0};
    pattern_list(&list, pattern);
    if (list.has_failed)
        marks = description_add(marks, NULL);
    for (size_t at = 0; marks && at < list.bytes.size; at += strlen(list.bytes.data + at) + 1)
        marks = description_add(marks, json_pack("{ss+}", "text", start, list.bytes.data + at));
    free(list.bytes.data);
    return marks;
}

json_t *description_until(json_t *until, json_t *without) {
    json_t *text = json_pack("{so so}", "until", until, "without", without);
    if (text && json_array_size(until) == 0)
        json_object_del(text, "until");
    else if (text && json_array_size(without) == 0)
        json_object_del(text, "without");
    return text;
}

/* ---- Text that does not start with a mark ---- */

static Span mark_text(const json_t *marks, size_t index) {
    return field_span(json_member(json_array_get(marks, index), "text"));
}

/* The character of mark `index` that follows `start`. Empty if it has none, or an earlier mark has the same.
 */
static Span next_character(const json_t *marks, size_t index, Span start) {
    Span text = mark_text(marks, index);
    if (text.size <= start.size || !span_starts_with(text, start))
        return span_of("");
    Span longer = span_slice(text, 0, start.size + utf8_at(text, start.size).size);
    for (size_t i = 0; i < index; i++)
        if (span_starts_with(mark_text(marks, i), longer))
            return span_of("");
    return span_from(longer, start.size);
}

static void put_escaped(Tape *regex, Span character) {
    tape_print(regex, strchr("\\^$.|?*+()[]{}-", character.data[0]) ? "\\" : "");
    tape_put(regex, character.data[0] == '\n' ? span_of("\\n") : character);
}

/* The ways to go on from `start`, which some marks begin with. */
static void write_avoiding(Tape *regex, const json_t *marks, Span start, bool parts) {
    tape_print(regex, "(?:");
    if (parts) {
        tape_print(regex, start.size == 0 ? "[^" BLANKS : "[^");
        for (size_t i = 0; i < json_array_size(marks); i++)
            if (next_character(marks, i, start).size > 0)
                put_escaped(regex, next_character(marks, i, start));
        tape_print(regex, "]");
    }
    for (size_t i = 0; i < json_array_size(marks); i++) {
        Span text = mark_text(marks, i), next = next_character(marks, i, start);
        if (next.size == 0 || start.size + next.size == text.size)
            continue;
        tape_print(regex, "|");
        put_escaped(regex, next);
        write_avoiding(regex, marks, span_slice(text, 0, start.size + next.size), parts);
    }
    tape_print(regex, ")");
}

static json_t *describe_avoiding(const json_t *marks, bool parts) {
    Tape regex = {0};
    tape_print(&regex, "[" BLANKS "]*");
    write_avoiding(&regex, marks, span_of(""), parts);
    json_t *description = marks && !regex.has_failed ? description_regex(regex.bytes.data) : NULL;
    free(regex.bytes.data);
    return description;
}

void description_avoid(json_t *marks, json_t **parted, json_t **unsettled) {
    *parted = describe_avoiding(marks, true);
    *unsettled = describe_avoiding(marks, false);
    json_decref(marks);
}
