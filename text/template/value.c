#include "text/template/value.h"

#include "text/quote.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool value_is_true(Value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_BOOL:
    case VALUE_INT:
    case VALUE_FLOAT: return value_real(value) != 0;
    case VALUE_TEXT: return value.text.size > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW:
    case VALUE_MAP: return value.count > 0;
    default: return true;
    }
}

ValueName value_describe(Value value) {
    static const char *const KINDS[] = {[VALUE_ABSENT] = "nothing",
                                        [VALUE_UNDEFINED] = "the undefined ",
                                        [VALUE_NONE] = "none",
                                        [VALUE_BOOL] = "a boolean",
                                        [VALUE_INT] = "an integer",
                                        [VALUE_FLOAT] = "a float",
                                        [VALUE_TEXT] = "a string",
                                        [VALUE_LIST] = "a list",
                                        [VALUE_TUPLE] = "a tuple",
                                        [VALUE_VIEW] = "a range or view",
                                        [VALUE_GENERATOR] = "a generator",
                                        [VALUE_MAP] = "a mapping",
                                        [VALUE_NAMESPACE] = "a namespace",
                                        [VALUE_LOOP] = "a loop",
                                        [VALUE_MACRO] = "a macro",
                                        [VALUE_BUILTIN] = "a function"};
    ValueName name;
    snprintf(name.text, sizeof name.text, "%s%s", KINDS[value.kind],
             value.kind == VALUE_UNDEFINED ? span_quote(value.text).text : "");
    return name;
}

/* ---- Making ---- */

bool value_parse_number(Span text, Value *out) {
    char copy[64] = {0}, *end;
    if (text.size == 0 || text.size >= sizeof copy)
        return false;
    memcpy(copy, text.data, text.size);
    errno = 0;
    bool is_whole = strspn(copy, "+-0123456789") == text.size;
    *out = is_whole ? value_int(strtoll(copy, &end, 10)) : value_float(strtod(copy, &end));
    return end == copy + text.size && !strpbrk(copy, "xX(") && !(is_whole && errno);
}

Value *value_make(Run *run, ValueKind kind, size_t count, Value *out) {
    size_t width = kind == VALUE_MAP ? 2 : 1;
    Value *items = run_step(run, count) ? run_take(run, count, width * sizeof *items) : NULL;
    *out = (Value){.kind = kind, .items = items, .count = count};
    return items;
}

static bool list_from_json(Run *run, const json_t *array, Value *out) {
    Value *items = value_make(run, VALUE_LIST, json_array_size(array), out);
    for (size_t i = 0; items && i < out->count; i++)
        if (!value_from_json(run, json_array_get(array, i), &items[i]))
            return false;
    return items != NULL;
}

static bool map_from_json(Run *run, const json_t *object, Value *out) {
    Value *items = value_make(run, VALUE_MAP, json_object_size(object), out);
    if (!items)
        return false;
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)object, key, member) {
        *items++ = value_text(span_of(key));
        if (!value_from_json(run, member, items++))
            return false;
    }
    return true;
}

bool value_from_json(Run *run, const json_t *json, Value *out) {
    switch (json_typeof(json)) {
    case JSON_OBJECT: return run_leave(run, run_enter(run) && map_from_json(run, json, out));
    case JSON_ARRAY: return run_leave(run, run_enter(run) && list_from_json(run, json, out));
    case JSON_STRING:
        return value_give(out, value_text((Span){json_string_value(json), json_string_length(json)}));
    case JSON_INTEGER: return value_give(out, value_int(json_integer_value(json)));
    case JSON_REAL: return value_give(out, value_float(json_real_value(json)));
    case JSON_NULL: return value_give(out, value_none());
    default: return value_give(out, value_bool(json_is_true(json)));
    }
}

static bool grow(Run *run, Span *bytes, Spare **spare, Span more) {
    if (more.size == 0)
        return true;
    if (!*spare || (*spare)->begin != bytes->data + bytes->size || (*spare)->size < more.size) {
        size_t capacity = bytes->size + more.size + (bytes->size + more.size) / 2 + 64;
        Spare *fresh = run_scan(run, bytes->size) ? run_take(run, sizeof *fresh + capacity, 1) : NULL;
        if (!fresh)
            return false;
        char *copy = (char *)(fresh + 1);
        if (bytes->size > 0)
            memcpy(copy, bytes->data, bytes->size);
        *fresh = (Spare){copy + bytes->size, capacity - bytes->size};
        bytes->data = copy;
        *spare = fresh;
    }
    (*spare)->begin = mempcpy((*spare)->begin, more.data, more.size);
    (*spare)->size -= more.size;
    bytes->size += more.size;
    return run_scan(run, more.size);
}

bool value_append_text(Run *run, Value *text, Span more) {
    return grow(run, &text->text, &text->spare, more);
}

bool value_append_items(Run *run, Value *list, const Value *more, size_t count) {
    size_t entry_size = (list->kind == VALUE_MAP ? 2 : 1) * sizeof *more;
    Span bytes = {(const char *)list->items, list->count * entry_size};
    if (!grow(run, &bytes, &list->spare, (Span){(const char *)more, count * entry_size}))
        return false;
    list->items = (const Value *)bytes.data;
    list->count += count;
    return true;
}

Scope *scope_create(Run *run, Scope *parent) {
    Scope *scope = run_take(run, 1, sizeof *scope);
    if (scope)
        *scope = (Scope){.parent = parent, .names = {.kind = VALUE_MAP}};
    return scope;
}

void scope_clear(Scope *scope) {
    Value *names = &scope->names;
    size_t used = 2 * names->count * sizeof *names->items;
    if (names->spare)
        *names->spare = (Spare){names->spare->begin - used, names->spare->size + used};
    names->count = 0;
}

bool value_iterate(Run *run, Value value, Value *out) {
    if (value_is_list(value)) {
        value.kind = VALUE_LIST;
        return value_give(out, value);
    }
    if (value.kind == VALUE_UNDEFINED)
        return value_give(out, (Value){.kind = VALUE_LIST});
    if (value.kind != VALUE_MAP && value.kind != VALUE_TEXT)
        return run_fail(run, "cannot loop over %s", value_describe(value).text);
    Value *items = value_make(run, VALUE_LIST,
                              value.kind == VALUE_MAP ? value.count : characters_count(value.text), out);
    for (size_t i = 0, at = 0; items && i < out->count; i++) {
        if (value.kind == VALUE_MAP)
            items[i] = value.items[2 * i];
        else {
            items[i] = value_text((Span){value.text.data + at, utf8_at(value.text, at).size});
            at += items[i].text.size;
        }
    }
    return items != NULL;
}

/* ---- Comparing ---- */

static int compare_numbers(Value left, Value right) {
    if (value_is_whole(left) && value_is_whole(right))
        return (left.integer > right.integer) - (left.integer < right.integer);
    double a = value_real(left), b = value_real(right);
    return isunordered(a, b) ? 2 : (a > b) - (a < b);
}

/* The index of the first item that differs, or the shorter one's count. */
static bool find_difference(Run *run, Value left, Value right, size_t *out) {
    for (*out = 0; *out < MIN(left.count, right.count); ++*out) {
        bool equal;
        if (!value_equal(run, left.items[*out], right.items[*out], &equal))
            return false;
        if (!equal)
            break;
    }
    return true;
}

static bool entries_equal(Run *run, Value left, Value right, bool *out) {
    *out = left.count == right.count;
    if (*out && left.kind != VALUE_MAP) {
        size_t same;
        bool ok = find_difference(run, left, right, &same);
        *out = same == left.count;
        return ok;
    }
    for (size_t i = 0; *out && i < left.count; i++) {
        const Value *found;
        if (!map_find(run, right, left.items[2 * i], &found))
            return false;
        *out = false;
        if (found && !value_equal(run, left.items[2 * i + 1], *found, out))
            return false;
    }
    return true;
}

bool value_equal(Run *run, Value left, Value right, bool *out) {
    if (value_is_number(left) && value_is_number(right))
        *out = compare_numbers(left, right) == 0;
    else if (left.kind != right.kind)
        *out = false;
    else if (left.kind == VALUE_TEXT) {
        *out = span_equals(left.text, right.text);
        return run_scan(run, left.text.size == right.text.size ? left.text.size : 0);
    } else if (value_is_list(left) || left.kind == VALUE_MAP)
        return run_leave(run, run_enter(run) && entries_equal(run, left, right, out));
    else if (left.kind == VALUE_NAMESPACE)
        *out = left.scope == right.scope;
    else
        *out = left.kind == VALUE_NONE || left.kind == VALUE_UNDEFINED;
    return run_step(run, 1);
}

bool value_compare(Run *run, Value left, Value right, int *out) {
    if (value_is_number(left) && value_is_number(right)) {
        *out = compare_numbers(left, right);
        return run_step(run, 1);
    }
    if (left.kind == VALUE_TEXT && right.kind == VALUE_TEXT) { /* UTF-8 sorts as its code points do */
        size_t shared = MIN(left.text.size, right.text.size);
        int order = memcmp(left.text.data, right.text.data, shared);
        *out = order ? (order > 0) - (order < 0) : (left.text.size > shared) - (right.text.size > shared);
        return run_scan(run, shared);
    }
    if (left.kind != right.kind || !value_is_list(left))
        return run_fail(run, "cannot order %s and %s", value_describe(left).text, value_describe(right).text);
    size_t at;
    if (!find_difference(run, left, right, &at))
        return false;
    *out = (left.count > at) - (right.count > at);
    return at == MIN(left.count, right.count) ||
           run_leave(run, run_enter(run) && value_compare(run, left.items[at], right.items[at], out));
}

/* ---- Maps ---- */

bool map_find(Run *run, Value map, Value key, const Value **out) {
    *out = NULL;
    for (size_t i = 0; i < map.count && !*out; i++) {
        bool equal;
        if (!value_equal(run, map.items[2 * i], key, &equal))
            return false;
        *out = equal ? &map.items[2 * i + 1] : NULL;
    }
    return true;
}

bool map_put(Run *run, Value *map, Value key, Value value) {
    const Value *found;
    if (!map_find(run, *map, key, &found))
        return false;
    return found ? value_give((Value *)found, value) : value_append_items(run, map, (Value[]){key, value}, 1);
}
