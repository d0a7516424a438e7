/* Fields such as {}, {0.role!r} and {name:>{width}.2f}. As in Jinja's sandbox, a field reaches into a value
 * just as the template itself would. */
#include "text/quote.h"
#include "text/template/access.h"
#include "text/template/format.h"
#include "text/template/layout.h"
#include "text/template/print.h"

typedef struct {
    Run *run;
    Arguments arguments;
    size_t unnamed; /* the fields so far that have no name, and take the arguments in turn */
    bool has_numbered, escapes;
} Formatter;

/* Takes all before the first of `stops`. */
static Span take_until(Span *rest, const char *stops) {
    Span all = *rest;
    for (Span ahead = *rest; ahead.size > 0 && !layout_take(&ahead, stops); *rest = ahead)
        ahead = span_from(ahead, 1);
    return span_slice(all, 0, all.size - rest->size);
}

/* ---- What a field names ---- */

/* An integer if `name` is all digits, and else itself. */
static Value read_key(Span name) {
    Span rest = name;
    while (layout_take(&rest, "0123456789"))
        continue;
    Value number;
    return rest.size == 0 && value_parse_number(name, &number) ? number : value_text(name);
}

static bool find_argument(Formatter *formatter, Span name, Value *out) {
    Value key = name.size > 0 ? read_key(name) : value_int((int64_t)formatter->unnamed++);
    formatter->has_numbered |= name.size > 0 && key.kind == VALUE_INT;
    if (formatter->has_numbered && formatter->unnamed > 0)
        return run_fail(formatter->run, "a format cannot have both {} and fields with numbers");
    const Value *found = NULL;
    if (key.kind == VALUE_INT) {
        if ((size_t)key.integer >= formatter->arguments.positional.count)
            return run_fail(formatter->run, "a format has more fields than values");
        found = &formatter->arguments.positional.items[key.integer];
    } else if (!map_find(formatter->run, formatter->arguments.keywords, key, &found))
        return false;
    return found ? value_give(out, *found)
                 : run_fail(formatter->run, "a format is given no value for %s", span_quote(name).text);
}

static bool take_value(Formatter *formatter, Span *rest, Value *out) {
    Run *run = formatter->run;
    bool ok = find_argument(formatter, take_until(rest, ".[!:{}"), out);
    for (char opening; ok && (opening = layout_take(rest, ".["));) {
        Span name = take_until(rest, opening == '.' ? ".[!:{}" : "]");
        if (name.size == 0 || (opening == '[' && !layout_take(rest, "]")))
            return run_fail(run, "a format's field has no name after its %c", opening);
        ok = run_step(run, 1) && (opening == '.' ? access_attribute(run, *out, name, out)
                                                 : access_item(run, *out, read_key(name), out));
    }
    return ok;
}

/* ---- How it is laid out ---- */

static bool read_layout(Run *run, Span specification, bool is_text, FieldLayout *out) {
    Span rest = specification;
    *out = LAYOUT_PLAIN;
    Span after_fill = span_from(rest, utf8_at(rest, 0).size);
    out->align = layout_take(&after_fill, "<>^=");
    bool has_fill = out->align;
    if (has_fill) {
        out->fill = span_slice(rest, 0, utf8_at(rest, 0).size);
        rest = after_fill;
    } else
        out->align = layout_take(&rest, "<>^=");
    out->sign = layout_take(&rest, "+- ");
    out->drops_sign_of_zero = layout_take(&rest, "z");
    out->is_alternate = layout_take(&rest, "#");
    if (!has_fill && layout_take(&rest, "0")) {
        out->fill = span_of("0");
        if (!out->align && !is_text)
            out->align = '=';
    }
    if (!layout_take_size(run, &rest, &out->width))
        return false;
    out->grouping = layout_take(&rest, ",_");
    bool has_point = layout_take(&rest, ".");
    if (has_point && !layout_take_size(run, &rest, &out->precision))
        return false;
    out->type = layout_take(&rest, "sbcdoxXneEfFgG%");
    return (rest.size == 0 && has_point == (out->precision >= 0)) ||
           run_fail(run, "the format %s is not valid", span_quote(specification).text);
}

static bool has_type(const FieldLayout *layout, const char *types) {
    return layout->type && strchr(types, layout->type);
}

static bool suits(const FieldLayout *layout, Value value) {
    if (value.kind == VALUE_TEXT)
        return (!layout->type || layout->type == 's') && layout->align != '=' && !layout->sign &&
               !layout->drops_sign_of_zero && !layout->is_alternate && !layout->grouping;
    if (!value_is_number(value) || layout->type == 's' ||
        (layout->grouping && has_type(layout, layout->grouping == ',' ? "cnboxX" : "cn")))
        return false;
    if (value.kind == VALUE_FLOAT || has_type(layout, "eEfFgG%"))
        return !has_type(layout, "bcdoxX");
    return layout->precision < 0 && !layout->drops_sign_of_zero &&
           !(layout->type == 'c' && (layout->sign || layout->is_alternate));
}

/* Python's format(value, specification). */
static bool lay_out(Run *run, Value value, Span specification, Value *out) {
    if (specification.size == 0)
        return print_value(run, value, out);
    FieldLayout layout;
    if (!read_layout(run, specification, value.kind == VALUE_TEXT, &layout))
        return false;
    if (!suits(&layout, value))
        return run_fail(run, "the format %s cannot take %s", span_quote(specification).text,
                        value_describe(value).text);
    *out = value_text(span_of(""));
    if (value.kind == VALUE_TEXT)
        return layout_text(run, value.text, &layout, out);
    if (value.kind == VALUE_FLOAT || has_type(&layout, "eEfFgG%"))
        return layout_real(run, value_real(value), &layout, out);
    return (layout.type == 'c' ? layout_character : layout_integer)(run, value.integer, &layout, out);
}

/* ---- The pattern ---- */

static bool fill_in(Formatter *formatter, Span pattern, int depth, Value *out);

/* Takes all before the brace that closes the field. */
static Span take_specification(Span *rest) {
    size_t end = 0;
    for (size_t depth = 0; end < rest->size && (depth > 0 || rest->data[end] != '}'); end++)
        depth += (size_t)((rest->data[end] == '{') - (rest->data[end] == '}'));
    Span specification = span_slice(*rest, 0, end);
    *rest = span_from(*rest, end);
    return specification;
}

/* After a "{". A field's specification may have fields, but theirs may not. */
static bool take_field(Formatter *formatter, Span *rest, int depth, Value *out) {
    Run *run = formatter->run;
    if (depth > 1)
        return run_fail(run, "a format's fields nest too deep");
    Value value, specification;
    if (!take_value(formatter, rest, &value))
        return false;
    if (layout_take(rest, "!")) {
        char conversion = layout_take(rest, "sra");
        if (!conversion)
            return run_fail(run, "a format's ! must be followed by s, r or a");
        if (!print_converted(run, value, conversion, &value))
            return false;
    }
    Span pattern = layout_take(rest, ":") ? take_specification(rest) : span_of("");
    if (!layout_take(rest, "}"))
        return run_fail(run, "a format's { is not closed. Write {{ for the character");
    return fill_in(formatter, pattern, depth + 1, &specification) &&
           lay_out(run, value, specification.text, out) &&
           (!formatter->escapes || print_markup(run, *out, out));
}

static bool fill_in(Formatter *formatter, Span pattern, int depth, Value *out) {
    Run *run = formatter->run;
    *out = value_text(span_of(""));
    while (pattern.size > 0) {
        if (!run_step(run, 1) || !value_append_text(run, out, take_until(&pattern, "{}")))
            return false;
        char brace = layout_take(&pattern, "{}");
        Value more = value_text(span_of(brace == '{' ? "{" : brace ? "}" : ""));
        if (brace && !layout_take(&pattern, more.text.data)) {
            if (brace == '}')
                return run_fail(run, "a format's } closes nothing. Write }} for the character");
            if (!take_field(formatter, &pattern, depth, &more))
                return false;
        }
        if (!value_append_text(run, out, more.text))
            return false;
    }
    return true;
}

bool format_braces(Run *run, Value pattern, Arguments arguments, Value *out) {
    Formatter formatter = {.run = run, .arguments = arguments, .escapes = pattern.is_markup};
    if (!run_step(run, pattern.text.size) || !fill_in(&formatter, pattern.text, 0, out))
        return false;
    out->is_markup = pattern.is_markup;
    return true;
}
