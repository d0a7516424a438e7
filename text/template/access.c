#include "text/template/access.h"

#include "text/quote.h"
#include "text/template/builtin.h"

static Value loop_attribute(Value loop, Span name) {
    const Value *items = loop.loop.list->items;
    int64_t index = (int64_t)loop.loop.index, count = (int64_t)loop.loop.list->count;
    const struct {
        const char *name;
        Value value;
    } attributes[] = {
        {"index0", value_int(index)},
        {"first", value_bool(index == 0)},
        {"last", value_bool(index == count - 1)},
        {"index", value_int(index + 1)},
        {"length", value_int(count)},
        {"revindex", value_int(count - index)},
        {"revindex0", value_int(count - index - 1)},
        {"previtem", index > 0 ? items[index - 1] : value_undefined(name)},
        {"nextitem", index < count - 1 ? items[index + 1] : value_undefined(name)},
        {"depth", value_int(1)},
        {"depth0", value_int(0)},
    };
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (span_is(name, attributes[i].name))
            return attributes[i].value;
    return value_undefined(name);
}

static const Builtin *find_method(Value subject, Span name) {
    if (subject.kind != VALUE_TEXT && subject.kind != VALUE_MAP)
        return NULL;
    return builtin_find(subject.kind == VALUE_TEXT ? STRING_METHODS : MAP_METHODS, name);
}

static bool bind_method(Run *run, Value subject, const Builtin *method, Value *out) {
    Value *self = run_take(run, 1, sizeof *self);
    return self && value_give(self, subject) &&
           value_give(out, (Value){.kind = VALUE_BUILTIN, .builtin = method, .self = self});
}

bool access_attribute(Run *run, Value subject, Span name, Value *out) {
    const Builtin *method = find_method(subject, name);
    return method ? bind_method(run, subject, method, out) : access_item(run, subject, value_text(name), out);
}

static bool take_index(Run *run, Value subject, int64_t index, Value *out) {
    bool is_text = subject.kind == VALUE_TEXT;
    if (is_text && !run_scan(run, subject.text.size))
        return false;
    int64_t count = (int64_t)(is_text ? characters_count(subject.text) : subject.count);
    index += index < 0 ? count : 0;
    if (index < 0 || index >= count)
        return value_give(out, value_undefined(span_of("item")));
    if (!is_text)
        return value_give(out, subject.items[index]);
    size_t at = characters_offset(subject.text, (size_t)index);
    return value_give(out, value_text((Span){subject.text.data + at, utf8_at(subject.text, at).size}));
}

bool access_item(Run *run, Value subject, Value key, Value *out) {
    Span name = key.kind == VALUE_TEXT ? key.text : span_of("item");
    if (subject.kind == VALUE_UNDEFINED)
        return run_fail(run, "cannot take %s from %s", span_quote(name).text, value_describe(subject).text);
    if (subject.kind == VALUE_LOOP)
        return value_give(out, loop_attribute(subject, name));
    if (value_is_whole(key) && (subject.kind == VALUE_TEXT || value_is_list(subject)) &&
        subject.kind != VALUE_GENERATOR)
        return take_index(run, subject, key.integer, out);
    const Value *found = NULL;
    if ((subject.kind == VALUE_MAP || subject.kind == VALUE_NAMESPACE) &&
        !map_find(run, subject.kind == VALUE_MAP ? subject : subject.scope->names, key, &found))
        return false;
    const Builtin *method = found ? NULL : find_method(subject, name);
    return method ? bind_method(run, subject, method, out)
                  : value_give(out, found ? *found : value_undefined(name));
}

bool access_path(Run *run, Value subject, Value path, Value *out) {
    if (path.kind != VALUE_TEXT)
        return value_is_given(path) ? access_item(run, subject, path, out) : value_give(out, subject);
    for (size_t at = 0, end; at <= path.text.size; at = end + 1) {
        end = MIN(characters_find(path.text, span_of("."), at), path.text.size);
        Span part = span_slice(path.text, at, end);
        Value key;
        if (!value_parse_number(part, &key) || key.kind != VALUE_INT)
            key = value_text(part);
        if (!run_scan(run, part.size) || !access_item(run, subject, key, &subject))
            return false;
    }
    return value_give(out, subject);
}

/* ---- Slices ---- */

typedef struct {
    int64_t start, step, count;
} Stride;

static int64_t place_bound(Value bound, int64_t length, bool backwards, bool is_start) {
    int64_t lowest = backwards ? -1 : 0, highest = lowest + length;
    if (!value_is_given(bound))
        return is_start == backwards ? highest : lowest;
    return bound.integer < 0 ? MAX(bound.integer + length, lowest) : MIN(bound.integer, highest);
}

static Stride place_slice(const Value bounds[3], size_t length) {
    int64_t step = value_is_given(bounds[2]) ? MAX(bounds[2].integer, -INT64_MAX) : 1;
    int64_t start = place_bound(bounds[0], (int64_t)length, step < 0, true),
            distance = place_bound(bounds[1], (int64_t)length, step < 0, false) - start;
    bool is_empty = step < 0 ? distance >= 0 : distance <= 0;
    return (Stride){start, step, is_empty ? 0 : (distance + (step < 0 ? 1 : -1)) / step + 1};
}

static bool slice_list(Run *run, Value list, const Value bounds[3], Value *out) {
    Stride stride = place_slice(bounds, list.count);
    if (stride.step == 1 && stride.count > 0)
        return value_give(
            out,
            (Value){.kind = list.kind, .items = list.items + stride.start, .count = (size_t)stride.count});
    Value *items = value_make(run, list.kind, (size_t)stride.count, out);
    for (int64_t i = 0; items && i < stride.count; i++)
        items[i] = list.items[stride.start + i * stride.step];
    return items != NULL;
}

static bool slice_text(Run *run, Value text, const Value bounds[3], Value *out) {
    Stride stride = place_slice(bounds, characters_count(text.text));
    if (stride.step == 1) {
        Span rest = span_from(text.text, characters_offset(text.text, (size_t)stride.start));
        return value_give(out,
                          value_text(span_slice(rest, 0, characters_offset(rest, (size_t)stride.count))));
    }
    Value characters;
    bool ok = value_iterate(run, text, &characters) && slice_list(run, characters, bounds, &characters);
    *out = value_text(span_of(""));
    for (size_t i = 0; ok && i < characters.count; i++)
        ok = value_append_text(run, out, characters.items[i].text);
    return ok;
}

bool access_slice(Run *run, Value subject, const Value bounds[3], Value *out) {
    for (int i = 0; i < 3; i++)
        if (value_is_given(bounds[i]) && !value_is_whole(bounds[i]))
            return run_fail(run, "cannot slice at %s", value_describe(bounds[i]).text);
    if (value_is_given(bounds[2]) && bounds[2].integer == 0)
        return run_fail(run, "cannot slice with a step of zero");
    if (subject.kind == VALUE_TEXT)
        return run_scan(run, subject.text.size) && slice_text(run, subject, bounds, out);
    if (value_is_list(subject))
        return slice_list(run, subject, bounds, out);
    return run_fail(run, "cannot slice %s", value_describe(subject).text);
}
