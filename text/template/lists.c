/* The filters that work on lists and mappings, and the methods of mappings. */
#include "text/template/access.h"
#include "text/template/builtin.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/sort.h"

static const Arguments NO_ARGUMENTS = {.positional.kind = VALUE_LIST, .keywords.kind = VALUE_MAP};

static bool length(const Call *call, Value *out) {
    Value self = call->self;
    if (self.kind == VALUE_TEXT)
        return run_scan(call->run, self.text.size) &&
               value_give(out, value_int((int64_t)characters_count(self.text)));
    if (value_is_list(self) || self.kind == VALUE_MAP)
        return value_give(out, value_int((int64_t)self.count));
    return self.kind == VALUE_UNDEFINED ? value_give(out, value_int(0)) : call_refuse(call, self);
}

static bool to_list(const Call *call, Value *out) {
    return value_iterate(call->run, call->self, out);
}

static bool take_end(const Call *call, Value *out) {
    Value all = call->self;
    return (all.kind == VALUE_TEXT || to_list(call, &all)) &&
           access_item(call->run, all, value_int(call->builtin->variant), out);
}

static bool reverse(const Call *call, Value *out) {
    Value all = call->self;
    if (all.kind != VALUE_TEXT) {
        if (!to_list(call, &all))
            return false;
        all.kind = call->self.kind == VALUE_GENERATOR ? VALUE_LIST : VALUE_GENERATOR;
    }
    return access_slice(call->run, all, (Value[]){value_none(), value_none(), value_int(-1)}, out);
}

static bool join(const Call *call, Value *out) {
    Run *run = call->run;
    Value all, item, separator = value_text(span_of(""));
    bool ok = to_list(call, &all) && run_step(run, all.count) &&
              (call->args[0].kind == VALUE_ABSENT || print_value(run, call->args[0], &separator));
    *out = value_text(span_of(""));
    for (size_t i = 0; ok && i < all.count; i++)
        ok = access_path(run, all.items[i], call->args[1], &item) && print_value(run, item, &item) &&
             (i == 0 || value_append_text(run, out, separator.text)) &&
             value_append_text(run, out, item.text);
    return ok;
}

/* ---- Filters that apply a filter or a test ---- */

/* Applies the filter or test that the positional argument `at` names, with the arguments after it. */
static bool apply_named(const Call *call, size_t at, bool is_test, Value item, Value *out) {
    Arguments rest = call->all;
    Value name = rest.positional.items[at];
    if (name.kind != VALUE_TEXT)
        return call_refuse(call, name);
    rest.positional = (Value){
        .kind = VALUE_LIST, .items = rest.positional.items + at + 1, .count = rest.positional.count - at - 1};
    return (is_test ? builtin_test : builtin_filter)(call->run, name.text, item, rest, out);
}

/* As in Jinja, none counts as empty here. */
static bool start_generator(const Call *call, Value *all, Value *out) {
    *all = *out = (Value){.kind = VALUE_GENERATOR};
    return !value_is_true(call->self) || (to_list(call, all) && run_step(call->run, all->count));
}

static bool map_attribute(const Call *call, Value *out) {
    if (!access_path(call->run, call->self, call->args[0], out))
        return false;
    return out->kind != VALUE_UNDEFINED || !value_is_given(call->args[1]) || value_give(out, call->args[1]);
}

static bool map(const Call *call, Value *out) {
    static const Builtin ATTRIBUTE = {"map", map_attribute, {"attribute", "default"}, .required = 1};
    Value all, item;
    bool ok = start_generator(call, &all, out);
    for (size_t i = 0; ok && i < all.count; i++)
        ok = (call->all.positional.count > 0
                  ? apply_named(call, 0, false, all.items[i], &item)
                  : builtin_call(call->run, &ATTRIBUTE, all.items[i], call->all, &item)) &&
             value_append(call->run, out, item);
    return ok;
}

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

static bool select_items(const Call *call, Value *out) {
    Value all, given = call->all.positional;
    bool wanted = !(call->builtin->variant & SELECT_REJECTS);
    size_t test_at = call->builtin->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (given.count < test_at)
        return run_fail(call->run, "%s needs an attribute", call->builtin->name);
    bool ok = start_generator(call, &all, out);
    for (size_t i = 0; ok && i < all.count; i++) {
        Value verdict;
        ok = access_path(call->run, all.items[i], test_at ? given.items[0] : value_none(), &verdict) &&
             (given.count == test_at || apply_named(call, test_at, true, verdict, &verdict)) &&
             (value_is_true(verdict) != wanted || value_append(call->run, out, all.items[i]));
    }
    return ok;
}

/* ---- Filters that compare ---- */

/* What each item is compared by. */
static bool make_keys(Run *run, Value all, Value case_sensitive, Value attribute, Value *out) {
    Value *keys = value_make(run, VALUE_LIST, all.count, out);
    for (size_t i = 0; keys && i < all.count; i++)
        if (!access_path(run, all.items[i], attribute, &keys[i]) ||
            (keys[i].kind == VALUE_TEXT && !value_is_true(case_sensitive) &&
             !builtin_filter(run, span_of("lower"), keys[i], NO_ARGUMENTS, &keys[i])))
            return false;
    return keys != NULL;
}

static bool sort(const Call *call, Value *out) {
    Value all, keys;
    return to_list(call, &all) && make_keys(call->run, all, call->args[1], call->args[2], &keys) &&
           sort_by_keys(call->run, all, keys, value_is_true(call->args[0]), out);
}

static bool take_extreme(const Call *call, Value *out) {
    Value all, keys;
    return to_list(call, &all) && make_keys(call->run, all, call->args[0], call->args[1], &keys) &&
           sort_by_keys(call->run, all, keys, call->builtin->variant, &all) &&
           access_item(call->run, all, value_int(0), out);
}

static bool unique(const Call *call, Value *out) {
    Run *run = call->run;
    Value all, keys, repeated;
    bool ok = to_list(call, &all) && make_keys(run, all, call->args[0], call->args[1], &keys);
    *out = (Value){.kind = VALUE_GENERATOR};
    for (size_t i = 0; ok && i < all.count; i++)
        ok = operation_apply(run, OPERATION_IN, keys.items[i],
                             (Value){.kind = VALUE_LIST, .items = keys.items, .count = i}, &repeated) &&
             (value_is_true(repeated) || value_append(run, out, all.items[i]));
    return ok;
}

/* ---- Mappings ---- */

typedef enum { PART_KEYS, PART_VALUES, PART_PAIRS } MapPart;

static bool list_entries(const Call *call, MapPart part, ValueKind kind, Value *out) {
    if (call->self.kind != VALUE_MAP)
        return call_refuse(call, call->self);
    Value *items = value_make(call->run, kind, call->self.count, out);
    for (size_t i = 0; items && i < out->count; i++) {
        const Value *entry = &call->self.items[2 * i];
        items[i] =
            part == PART_PAIRS ? (Value){.kind = VALUE_TUPLE, .items = entry, .count = 2} : entry[part];
    }
    return items != NULL;
}

static bool view(const Call *call, Value *out) {
    return list_entries(call, (MapPart)call->builtin->variant, VALUE_VIEW, out);
}

static bool generate_pairs(const Call *call, Value *out) {
    return call->self.kind == VALUE_UNDEFINED ? value_give(out, (Value){.kind = VALUE_GENERATOR})
                                              : list_entries(call, PART_PAIRS, VALUE_GENERATOR, out);
}

static bool sort_pairs(const Call *call, Value *out) {
    Span by = span_of("key");
    Value pairs, keys;
    return call_text(call, 1, &by) && list_entries(call, PART_PAIRS, VALUE_LIST, &pairs) &&
           make_keys(call->run, pairs, call->args[0], value_int(span_is(by, "value")), &keys) &&
           sort_by_keys(call->run, pairs, keys, value_is_true(call->args[2]), out);
}

static bool get(const Call *call, Value *out) {
    const Value *found;
    return map_find(call->run, call->self, call->args[0], &found) &&
           value_give(out, found                           ? *found
                           : value_is_given(call->args[1]) ? call->args[1]
                                                           : value_none());
}

const Builtin LIST_FILTERS[] = {
    {"length", .call = length},
    {"count", .call = length},
    {"list", .call = to_list},
    {"first", take_end, .variant = 0},
    {"last", take_end, .variant = -1},
    {"reverse", .call = reverse},
    {"join", join, .parameters = {"d", "attribute"}},
    {"map", map, .is_variadic = true},
    {"select", select_items, .is_variadic = true},
    {"reject", select_items, .variant = SELECT_REJECTS, .is_variadic = true},
    {"selectattr", select_items, .variant = SELECT_BY_ATTRIBUTE, .is_variadic = true},
    {"rejectattr", select_items, .variant = SELECT_BY_ATTRIBUTE | SELECT_REJECTS, .is_variadic = true},
    {"sort", sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"min", take_extreme, {"case_sensitive", "attribute"}, .variant = false},
    {"max", take_extreme, {"case_sensitive", "attribute"}, .variant = true},
    {"unique", unique, .parameters = {"case_sensitive", "attribute"}},
    {"items", .call = generate_pairs},
    {"dictsort", sort_pairs, .parameters = {"case_sensitive", "by", "reverse"}},
    {0},
};

const Builtin MAP_METHODS[] = {
    {"get", get, {"key", "default"}, .required = 1},
    {"keys", view, .variant = PART_KEYS},
    {"values", view, .variant = PART_VALUES},
    {"items", view, .variant = PART_PAIRS},
    {0},
};
