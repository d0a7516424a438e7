/* The filters that turn one value into another. */
#include "text/template/builtin.h"
#include "text/template/operators.h"
#include "text/template/print.h"

#include <math.h>

static bool or_default(const Call *call, Value *out) {
    bool is_missing =
        call->self.kind == VALUE_UNDEFINED || (value_is_true(call->args[1]) && !value_is_true(call->self));
    Value fallback = call->args[0].kind == VALUE_ABSENT ? value_text(span_of("")) : call->args[0];
    return value_give(out, is_missing ? fallback : call->self);
}

static bool to_string(const Call *call, Value *out) {
    return print_value(call->run, call->self, out);
}

static bool mark_safe(const Call *call, Value *out) {
    if (!to_string(call, out))
        return false;
    out->is_markup = true;
    return true;
}

static bool escape(const Call *call, Value *out) {
    return print_markup(call->run, call->self, out);
}

static bool to_json(const Call *call, Value *out) {
    Value margin = value_text(span_of("")), separators = call->args[2];
    bool has_indent = value_is_given(call->args[1]);
    if (has_indent && !call_margin(call, call->args[1], &margin))
        return false;
    JsonStyle style = {.ensure_ascii = value_is_true(call->args[0]),
                       .sort_keys = value_is_true(call->args[3]),
                       .has_indent = has_indent,
                       .indent = margin.text,
                       .item_separator = span_of(has_indent ? "," : ", "),
                       .key_separator = span_of(": ")};
    if (value_is_given(separators)) {
        if (!value_is_list(separators) || separators.count != 2 || separators.items[0].kind != VALUE_TEXT ||
            separators.items[1].kind != VALUE_TEXT)
            return run_fail(call->run, "the separators of tojson must be two strings");
        style.item_separator = separators.items[0].text;
        style.key_separator = separators.items[1].text;
    }
    return print_json(call->run, call->self, &style, out);
}

static bool to_number(const Call *call, Value *out) {
    Value number = call->self;
    bool to_float = call->builtin->variant;
    if (number.kind == VALUE_UNDEFINED)
        return call_refuse(call, number);
    if (number.kind == VALUE_TEXT && !run_scan(call->run, number.text.size))
        return false;
    if (number.kind == VALUE_TEXT
            ? !value_parse_number(characters_strip(number.text, NULL, STRIP_BOTH), &number)
            : !value_is_number(number))
        return value_give(out, call->args[0].kind != VALUE_ABSENT ? call->args[0]
                               : to_float                         ? value_float(0)
                                                                  : value_int(0));
    if (to_float)
        return value_give(out, value_float(value_real(number)));
    if (value_is_whole(number))
        return value_give(out, value_int(number.integer));
    return fabs(number.real) < 0x1p63 ? value_give(out, value_int((int64_t)number.real))
                                      : run_fail(call->run, "a number past 64 bits is not supported");
}

static bool absolute(const Call *call, Value *out) {
    if (!value_is_number(call->self))
        return call_refuse(call, call->self);
    return operation_apply(call->run, OPERATION_MULTIPLY, call->self,
                           value_int(signbit(value_real(call->self)) ? -1 : 1), out);
}

const Builtin VALUE_FILTERS[] = {
    {"tojson", to_json, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"default", or_default, .parameters = {"default_value", "boolean"}},
    {"d", or_default, .parameters = {"default_value", "boolean"}},
    {"string", .call = to_string},
    {"safe", .call = mark_safe},
    {"escape", .call = escape},
    {"e", .call = escape},
    {"int", to_number, {"default"}, .variant = false},
    {"float", to_number, {"default"}, .variant = true},
    {"abs", .call = absolute},
    {0},
};
