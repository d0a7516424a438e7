/* The methods of strings, and the filters that work on text. */
#include "text/template/builtin.h"
#include "text/template/format.h"
#include "text/template/print.h"

#include <utf8proc.h>

/* What the call is applied to, as text that has been charged for one reading. */
static bool read_self(const Call *call, Span *out) {
    Value text;
    if (!print_value(call->run, call->self, &text))
        return false;
    *out = text.text;
    return run_scan(call->run, out->size);
}

static bool strip(const Call *call, Value *out) {
    Span text, set = {"", 0};
    if (!read_self(call, &text) || !call_text(call, 0, &set) ||
        !run_scan(call->run, text.size * (set.size / 16)))
        return false;
    *out = value_text(characters_strip(text, value_is_given(call->args[0]) ? &set : NULL,
                                       (StripSides)call->builtin->variant));
    out->is_markup = call->self.is_markup;
    return true;
}

typedef enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZED, CASE_TITLE_METHOD, CASE_TITLE_FILTER } LetterCase;

/* `previous` is -1 at the start. */
static bool starts_word(LetterCase style, int32_t previous) {
    if (style == CASE_TITLE_METHOD && previous >= 0)
        return utf8proc_tolower(previous) == utf8proc_toupper(previous);
    if (style == CASE_TITLE_FILTER && previous > 0)
        return character_is_space(previous) || (previous < 0x80 && strchr("-({[<", previous));
    return style != CASE_LOWER && previous < 0;
}

static bool change_case(const Call *call, Value *out) {
    enum { SHARP_S = 0xdf };
    LetterCase style = (LetterCase)call->builtin->variant;
    Span text;
    bool ok = read_self(call, &text);
    *out = value_text(span_of(""));
    for (Utf8Char next, previous = {.code = -1}; ok && text.size > 0; previous = next) {
        next = utf8_at(text, 0);
        text = span_from(text, next.size);
        bool upper = style == CASE_UPPER || starts_word(style, previous.code);
        uint8_t bytes[UTF8_MAX_BYTES];
        size_t size = (size_t)utf8proc_encode_char(
            upper ? utf8proc_toupper(next.code) : utf8proc_tolower(next.code), bytes);
        ok = value_append_text(call->run, out,
                               style == CASE_UPPER && next.code == SHARP_S ? span_of("SS")
                                                                           : (Span){(char *)bytes, size});
    }
    return ok;
}

static bool replace(const Call *call, Value *out) {
    Run *run = call->run;
    Span text;
    Value from, to;
    int64_t most = -1;
    if (!read_self(call, &text) || !print_value(run, call->args[0], &from) ||
        !print_value(run, call->args[1], &to) || !call_integer(call, 2, &most) ||
        !run_scan(run, from.text.size))
        return false;
    *out = value_text(span_of(""));
    size_t copied = 0;
    for (size_t at = 0; most != 0 && (at = characters_find(text, from.text, at)) != SIZE_MAX;
         most -= most > 0) {
        if (!run_step(run, 1) || !value_append_text(run, out, span_slice(text, copied, at)) ||
            !value_append_text(run, out, to.text))
            return false;
        copied = at + from.text.size;
        if (at == text.size)
            break;
        at = from.text.size > 0 ? copied : at + utf8_at(text, at).size;
    }
    return value_append_text(run, out, span_from(text, copied));
}

static bool has_affix(const Call *call, Value *out) {
    Span text = call->self.text;
    Value choices =
        call->args[0].kind == VALUE_TUPLE ? call->args[0] : (Value){.items = call->args, .count = 1};
    for (size_t i = 0; i < choices.count; i++) {
        Value affix = choices.items[i];
        if (affix.kind != VALUE_TEXT)
            return call_refuse(call, affix);
        if (!run_scan(call->run, affix.text.size))
            return false;
        bool at_end = call->builtin->variant && affix.text.size <= text.size;
        if (span_starts_with(span_from(text, at_end ? text.size - affix.text.size : 0), affix.text))
            return value_give(out, value_bool(true));
    }
    return value_give(out, value_bool(false));
}

static bool find(const Call *call, Value *out) {
    Span text, part = {"", 0};
    if (!read_self(call, &text) || !call_text(call, 0, &part))
        return false;
    size_t at = characters_find(text, part, 0);
    return value_give(out,
                      value_int(at == SIZE_MAX ? -1 : (int64_t)characters_count(span_slice(text, 0, at))));
}

static size_t find_space(Span text) {
    for (size_t at = 0; at < text.size; at += utf8_at(text, at).size)
        if (character_is_space(utf8_at(text, at).code))
            return at;
    return SIZE_MAX;
}

static bool split(const Call *call, Value *out) {
    Span rest, separator = {"", 0};
    int64_t most = -1;
    if (!read_self(call, &rest) || !call_text(call, 0, &separator) || !call_integer(call, 1, &most))
        return false;
    bool at_spaces = !value_is_given(call->args[0]);
    if (!at_spaces && separator.size == 0)
        return run_fail(call->run, "split cannot take an empty separator");
    for (*out = (Value){.kind = VALUE_LIST};; most -= most > 0) {
        if (at_spaces && (rest = characters_strip(rest, NULL, STRIP_LEFT)).size == 0)
            return true;
        size_t end = most == 0   ? SIZE_MAX
                     : at_spaces ? find_space(rest)
                                 : characters_find(rest, separator, 0);
        if (!value_append(call->run, out, value_text(span_slice(rest, 0, MIN(end, rest.size)))))
            return false;
        if (end == SIZE_MAX)
            return true;
        rest = span_from(rest, end + separator.size);
    }
}

static bool split_lines(const Call *call, Value *out) {
    Span rest;
    bool ok = read_self(call, &rest);
    for (*out = (Value){.kind = VALUE_LIST}; ok && rest.size > 0;)
        ok = value_append(call->run, out, value_text(characters_take_line(&rest)));
    return ok;
}

/* separator.join(items) is items | join(separator). */
static bool join(const Call *call, Value *out) {
    Arguments separator = {.positional = {.kind = VALUE_LIST, .items = &call->self, .count = 1}};
    return builtin_filter(call->run, span_of("join"), call->args[0], separator, out);
}

static bool indent(const Call *call, Value *out) {
    Run *run = call->run;
    Value margin, text;
    if (!call_margin(call, call->args[0].kind == VALUE_ABSENT ? value_int(4) : call->args[0], &margin) ||
        !print_value(run, call->self, &text) || !value_append_text(run, &text, span_of("\n")))
        return false;
    *out = value_text(span_of(""));
    for (bool first = true; text.text.size > 0; first = false) {
        Span line = characters_take_line(&text.text);
        bool indented = first ? value_is_true(call->args[1]) : line.size > 0 || value_is_true(call->args[2]);
        if (!value_append_text(run, out, span_of(first ? "" : "\n")) ||
            (indented && !value_append_text(run, out, margin.text)) || !value_append_text(run, out, line))
            return false;
    }
    return true;
}

static bool format_method(const Call *call, Value *out) {
    return format_braces(call->run, call->self, call->all, out);
}

static bool format_filter(const Call *call, Value *out) {
    Value pattern, values = call->all.positional;
    values.kind = VALUE_TUPLE;
    if (values.count > 0 && call->all.keywords.count > 0)
        return run_fail(call->run, "format cannot take values both with and without names");
    return print_value(call->run, call->self, &pattern) &&
           format_percent(call->run, pattern, call->all.keywords.count > 0 ? call->all.keywords : values,
                          out);
}

const Builtin STRING_METHODS[] = {
    {"strip", strip, {"chars"}, .variant = STRIP_BOTH},
    {"lstrip", strip, {"chars"}, .variant = STRIP_LEFT},
    {"rstrip", strip, {"chars"}, .variant = STRIP_RIGHT},
    {"startswith", has_affix, {"prefix"}, .required = 1},
    {"endswith", has_affix, {"suffix"}, .required = 1, .variant = true},
    {"split", split, .parameters = {"sep", "maxsplit"}},
    {"splitlines", .call = split_lines},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"find", find, {"sub"}, .required = 1},
    {"join", join, {"iterable"}, .required = 1},
    {"format", format_method, .is_variadic = true},
    {"lower", change_case, .variant = CASE_LOWER},
    {"upper", change_case, .variant = CASE_UPPER},
    {"capitalize", change_case, .variant = CASE_CAPITALIZED},
    {"title", change_case, .variant = CASE_TITLE_METHOD},
    {0},
};

const Builtin STRING_FILTERS[] = {
    {"trim", strip, {"chars"}, .variant = STRIP_BOTH},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"indent", indent, .parameters = {"width", "first", "blank"}},
    {"format", format_filter, .is_variadic = true},
    {"lower", change_case, .variant = CASE_LOWER},
    {"upper", change_case, .variant = CASE_UPPER},
    {"capitalize", change_case, .variant = CASE_CAPITALIZED},
    {"title", change_case, .variant = CASE_TITLE_FILTER},
    {0},
};
