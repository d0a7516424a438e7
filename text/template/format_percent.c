/* Fields such as %s, %5.2f and %(name)s. */
#include "text/quote.h"
#include "text/template/format.h"
#include "text/template/layout.h"
#include "text/template/print.h"

#include <math.h>

typedef struct {
    Run *run;
    Span rest;    /* of the pattern */
    Value given;  /* the right side of the % */
    Value unused; /* a list of the values that are still to be formatted */
    Value text;
} Formatter;

static bool take_value(Formatter *formatter, Value *out) {
    if (formatter->unused.count == 0)
        return run_fail(formatter->run, "a format has more fields than values");
    formatter->unused.count--;
    return value_give(out, *formatter->unused.items++);
}

/* After a "(". The key may hold pairs of parentheses. */
static bool take_key(Formatter *formatter) {
    Span rest = formatter->rest;
    size_t end = 0;
    for (size_t depth = 1; depth > 0; end++) {
        if (end == rest.size)
            return run_fail(formatter->run, "a format's key has no closing parenthesis");
        depth += (size_t)((rest.data[end] == '(') - (rest.data[end] == ')'));
    }
    Span key = span_slice(rest, 0, end - 1);
    formatter->rest = span_from(rest, end);
    formatter->unused = (Value){.kind = VALUE_LIST, .count = 1};
    if (formatter->given.kind == VALUE_MAP &&
        !map_find(formatter->run, formatter->given, value_text(key), &formatter->unused.items))
        return false;
    return formatter->unused.items ||
           run_fail(formatter->run, "a format is given no value for %s", span_quote(key).text);
}

/* Digits, or a * that stands for the next value. */
static bool take_size(Formatter *formatter, int64_t *out) {
    *out = 0;
    if (!layout_take(&formatter->rest, "*"))
        return layout_take_size(formatter->run, &formatter->rest, out);
    Value size;
    if (!take_value(formatter, &size))
        return false;
    if (!value_is_whole(size))
        return run_fail(formatter->run, "a format's * cannot take %s", value_describe(size).text);
    *out = size.integer;
    return layout_check_size(formatter->run, *out);
}

static bool take_layout(Formatter *formatter, FieldLayout *out) {
    Span *rest = &formatter->rest;
    bool is_left = false, has_zeros = false;
    *out = LAYOUT_PLAIN;
    for (char flag; (flag = layout_take(rest, "-0#+ "));) {
        is_left |= flag == '-';
        has_zeros |= flag == '0';
        out->is_alternate |= flag == '#';
        if (flag == '+' || (flag == ' ' && !out->sign))
            out->sign = flag;
    }
    if (!take_size(formatter, &out->width))
        return false;
    if (layout_take(rest, ".")) {
        if (!take_size(formatter, &out->precision))
            return false;
        out->precision = MAX(out->precision, 0);
    }
    layout_take(rest, "hlL");
    out->type = layout_take(rest, "sracdiuoxXeEfFgG");
    if (!out->type)
        return run_fail(formatter->run, "a format's %% has no known type at %s", span_quote(*rest).text);
    out->align = is_left || out->width < 0 ? '<' : '>';
    out->width = MAX(out->width, -out->width);
    if (has_zeros && out->align == '>' && !strchr("srac", out->type)) {
        out->align = '=';
        out->fill = span_of("0");
    }
    return true;
}

static bool put_value(Formatter *formatter, Value value, FieldLayout *layout) {
    Run *run = formatter->run;
    Value *out = &formatter->text;
    char type = layout->type;
    if (strchr("sra", type))
        return print_converted(run, value, type, &value) &&
               (!out->is_markup || print_markup(run, value, &value)) &&
               layout_text(run, value.text, layout, out);
    if (type == 'c' && value.kind == VALUE_TEXT && value.text.size > 0 &&
        utf8_at(value.text, 0).size == value.text.size)
        value = value_int(utf8_at(value.text, 0).code);
    if (strchr("diu", type) && value.kind == VALUE_FLOAT) {
        if (!(fabs(value.real) < 0x1p63))
            return run_fail(run, "a number past 64 bits is not supported");
        value = value_int((int64_t)value.real);
    }
    bool is_real = strchr("eEfFgG", type);
    if (is_real ? !value_is_number(value) : !value_is_whole(value))
        return run_fail(run, "the format %%%c cannot take %s", type, value_describe(value).text);
    return is_real       ? layout_real(run, value_real(value), layout, out)
           : type == 'c' ? layout_character(run, value.integer, layout, out)
                         : layout_integer(run, value.integer, layout, out);
}

/* After a "%". */
static bool put_field(Formatter *formatter) {
    if (layout_take(&formatter->rest, "%"))
        return value_append_text(formatter->run, &formatter->text, span_of("%"));
    FieldLayout layout;
    Value value;
    return (!layout_take(&formatter->rest, "(") || take_key(formatter)) && take_layout(formatter, &layout) &&
           take_value(formatter, &value) && put_value(formatter, value, &layout);
}

bool format_percent(Run *run, Value pattern, Value values, Value *out) {
    Formatter formatter = {
        .run = run, .rest = pattern.text, .given = values, .text = value_text(span_of(""))};
    formatter.text.is_markup = pattern.is_markup;
    formatter.unused =
        values.kind == VALUE_TUPLE ? values : (Value){.kind = VALUE_LIST, .items = &values, .count = 1};
    if (!run_scan(run, pattern.text.size))
        return false;
    while (formatter.rest.size > 0) {
        size_t plain = MIN(characters_find(formatter.rest, span_of("%"), 0), formatter.rest.size);
        if (!run_step(run, 1) ||
            !value_append_text(run, &formatter.text, span_slice(formatter.rest, 0, plain)))
            return false;
        formatter.rest = span_from(formatter.rest, plain);
        if (layout_take(&formatter.rest, "%") && !put_field(&formatter))
            return false;
    }
    /* Python lets anything that has items go unused, since it could have served fields with keys. */
    bool has_items = values.kind == VALUE_MAP || values.kind == VALUE_LIST || values.kind == VALUE_UNDEFINED;
    if (formatter.unused.count > 0 && !has_items)
        return run_fail(run, "a format has more values than fields");
    return value_give(out, formatter.text);
}
