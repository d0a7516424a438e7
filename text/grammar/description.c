#include "text/grammar/description.h"

#include "text/grammar/prune.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/schema.h"
#include "text/quote.h"

#include <stdlib.h>

enum {
    MAX_FORM_DEPTH = 64,
    MAX_JSON_DEPTH = 512,
    MAX_JSON_VALUES = 500 * 1000,
    MAX_REPEATS = 1000 * 1000 * 1000
};

typedef struct {
    Terms *terms;
    int depth;
    bool placed;            /* the error has the name of the innermost description that has one */
    const char *empty_name; /* of the first description that matches nothing */
    Error *err;
} DescriptionReader;

static bool read_description(DescriptionReader *reader, const json_t *description, Term *out);

static Span string_of(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}

static bool read_text(DescriptionReader *reader, const json_t *description, Term *out) {
    const json_t *text = json_object_get(description, "text");
    if (!json_is_string(text))
        return error_input(reader->err, "`text` must be a string");
    *out = term_text(reader->terms, string_of(text));
    return true;
}

/* Leaves `*out` as it is where the member is absent. */
static bool read_number(DescriptionReader *reader, const json_t *description, const char *key,
                        uint32_t *out) {
    const json_t *number = json_object_get(description, key);
    if (!number)
        return true;
    if (!json_is_integer(number) || json_integer_value(number) < 0 ||
        json_integer_value(number) > MAX_REPEATS)
        return error_input(reader->err, "`%s` must be an integer from 0 to %d", key, MAX_REPEATS);
    *out = (uint32_t)json_integer_value(number);
    return true;
}

static bool read_token(DescriptionReader *reader, const json_t *description, Term *out) {
    uint32_t id = 0;
    if (!read_number(reader, description, "token", &id))
        return false;
    *out = term_token(reader->terms, (int32_t)id);
    return true;
}

static bool read_regex(DescriptionReader *reader, const json_t *description, Term *out) {
    const json_t *pattern = json_object_get(description, "regex");
    if (!json_is_string(pattern))
        return error_input(reader->err, "`regex` must be a string");
    return regex_compile(reader->terms, string_of(pattern), REGEX_WHOLE, SPELL_RAW, out, reader->err);
}

static bool read_mark(DescriptionReader *reader, const json_t *mark, Term *out) {
    if (!json_object_get(mark, "token") && json_string_length(json_object_get(mark, "text")) == 0)
        return error_input(reader->err, "a mark must be a `token`, or a `text` that is not empty");
    return read_description(reader, mark, out);
}

typedef bool ReadForm(DescriptionReader *reader, const json_t *description, Term *out);
typedef Term JoinTerms(Terms *terms, const Term *parts, size_t count);

static bool read_list(DescriptionReader *reader, const json_t *list, const char *key, ReadForm *read,
                      JoinTerms *join, Term *out) {
    if (!json_is_array(list))
        return error_input(reader->err, "`%s` must be a list", key);
    size_t count = json_array_size(list);
    Term *parts = calloc(count + 1, sizeof *parts);
    bool ok = parts || error_no_memory(reader->err);
    for (size_t i = 0; ok && i < count; i++)
        ok = read(reader, json_array_get(list, i), &parts[i]);
    if (ok)
        *out = join(reader->terms, parts, count);
    free(parts);
    return ok;
}

static bool read_sequence(DescriptionReader *reader, const json_t *description, Term *out) {
    const json_t *list = json_object_get(description, "sequence");
    return read_list(reader, list, "sequence", read_description, term_sequence, out);
}

static bool read_any_of(DescriptionReader *reader, const json_t *description, Term *out) {
    const json_t *list = json_object_get(description, "any_of");
    return read_list(reader, list, "any_of", read_description, term_any_of, out);
}

static bool read_repeat(DescriptionReader *reader, const json_t *description, Term *out) {
    uint32_t least = 0, most = TERM_NO_LIMIT;
    Term body;
    if (!read_number(reader, description, "min", &least) || !read_number(reader, description, "max", &most) ||
        !read_description(reader, json_object_get(description, "repeat"), &body))
        return false;
    *out = term_repeat(reader->terms, body, least, most);
    return least <= most || error_input(reader->err, "`min` must not be above `max`");
}

static bool read_until(DescriptionReader *reader, const json_t *description, Term *out) {
    static const char *const keys[] = {"until", "without"};
    Term marks[] = {TERM_NOTHING, TERM_NOTHING};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *list = json_object_get(description, keys[i]);
        if (list && !read_list(reader, list, keys[i], read_mark, term_any_of, &marks[i]))
            return false;
    }
    *out = term_until(reader->terms, marks[0], marks[1]);
    return true;
}

static bool read_schema(DescriptionReader *reader, const json_t *description, Term *out) {
    return schema_compile(reader->terms, json_object_get(description, "schema"), out, reader->err);
}

/* Models leave out the line ends around a closing tag, so readers of tags do not insist on them. */
static bool find_close_start(DescriptionReader *reader, const json_t *marks, MemberTags *tags) {
    static const char BLANKS[] = " \t\r\n";
    Terms *terms = reader->terms;
    tags->close_start = tags->close_rest = TERM_EMPTY;
    for (size_t i = 0; i < json_array_size(marks); i++) {
        const json_t *mark = json_array_get(marks, i), *text = json_object_get(mark, "text");
        Term term;
        if (!read_mark(reader, mark, &term))
            return false;
        if (tags->close_start != TERM_EMPTY) {
            tags->close_rest = term_concat(terms, tags->close_rest, term);
        } else if (!text) {
            tags->close_start = term;
        } else {
            Span whole = string_of(text);
            size_t begin = strspn(whole.data, BLANKS), end = whole.size;
            while (end > begin && memchr(BLANKS, whole.data[end - 1], sizeof BLANKS - 1))
                end--;
            tags->close_start = term_text(terms, span_slice(whole, begin, end));
            tags->close_rest = term_text(terms, span_slice(whole, end, whole.size));
        }
    }
    if (tags->close_start == TERM_EMPTY)
        tags->close_start = tags->close;
    return true;
}

static bool read_tags(DescriptionReader *reader, const json_t *description, const char *key,
                      MemberTags *tags) {
    const json_t *lists = json_object_get(description, key);
    Term *parts[] = {&tags->open, &tags->middle, &tags->close};
    if (json_array_size(lists) != COUNT_OF(parts))
        return error_input(reader->err, "`%s` must be three lists of marks", key);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!read_list(reader, json_array_get(lists, i), key, read_mark, term_sequence, parts[i]))
            return false;
    return find_close_start(reader, json_array_get(lists, 2), tags);
}

static bool read_tagged(DescriptionReader *reader, const json_t *description, Term *out) {
    Tagging tagging = {.types = json_object_get(description, "types")};
    if (tagging.types && !json_is_object(tagging.types))
        return error_input(reader->err, "`types` must be an object");
    return read_tags(reader, description, "string", &tagging.string) &&
           read_tags(reader, description, "other", &tagging.other) &&
           schema_compile_tagged(reader->terms, json_object_get(description, "tagged"), &tagging, out,
                                 reader->err);
}

typedef struct {
    const char *keys[4]; /* the first tells the form */
    ReadForm *read;
} DescriptionForm;

/* The last is also the form of a description with no keys. */
static const DescriptionForm forms[] = {
    {{"text"}, read_text},
    {{"token"}, read_token},
    {{"regex"}, read_regex},
    {{"schema"}, read_schema},
    {{"tagged", "string", "other", "types"}, read_tagged},
    {{"sequence"}, read_sequence},
    {{"any_of"}, read_any_of},
    {{"repeat", "min", "max"}, read_repeat},
    {{"until", "without"}, read_until},
};

static bool form_has(const DescriptionForm *form, const char *key) {
    for (size_t i = 0; i < COUNT_OF(form->keys) && form->keys[i]; i++)
        if (strcmp(form->keys[i], key) == 0)
            return true;
    return strcmp(key, "name") == 0;
}

static bool read_form(DescriptionReader *reader, const json_t *description, Term *out) {
    if (!json_is_object(description))
        return error_input(reader->err, "a grammar's description must be an object");
    if (reader->depth > MAX_FORM_DEPTH)
        return error_input(reader->err, "descriptions are nested more than %d deep", MAX_FORM_DEPTH);
    const DescriptionForm *form = forms;
    while (form < &forms[COUNT_OF(forms) - 1] && !json_object_get(description, form->keys[0]))
        form++;
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)description, key, value) {
        if (!form_has(form, key))
            return error_input(reader->err, "%s has no place in this description",
                               span_quote(span_of(key)).text);
        if (strcmp(key, "name") == 0 && !json_is_string(value))
            return error_input(reader->err, "`name` must be a string");
    }
    return form->read(reader, description, out) && terms_ok(reader->terms, reader->err);
}

static bool read_description(DescriptionReader *reader, const json_t *description, Term *out) {
    reader->depth++;
    bool ok = read_form(reader, description, out);
    reader->depth--;
    const char *name = json_string_value(json_object_get(description, "name"));
    if (!ok && name && !reader->placed) {
        reader->placed = true;
        error_add_context(reader->err, "%.200s", name);
    }
    if (ok && *out == TERM_NOTHING && !reader->empty_name)
        reader->empty_name = name;
    return ok;
}

bool description_read(Terms *terms, Span description, Term *out, Error *err) {
    JsonRules rules = {
        .extras = JSON_HUGE_INTEGERS, .most_values = MAX_JSON_VALUES, .most_depth = MAX_JSON_DEPTH};
    json_t *root = json_parse_within(description.data, description.size, "the grammar", &rules, err);
    DescriptionReader reader = {.terms = terms, .err = err};
    bool ok = root && read_description(&reader, root, out);
    if (ok)
        *out = prune_rules(terms, *out);
    ok = ok && terms_ok(terms, err);
    if (ok && *out == TERM_NOTHING) {
        const char *name = reader.empty_name ? reader.empty_name : "the grammar";
        ok = error_input(err, "%.200s allows no answer at all; loosen its constraints", name);
    }
    json_decref(root);
    return ok;
}
