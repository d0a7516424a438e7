#include "text/template/builtin.h"

#include "text/quote.h"
#include "text/template/operators.h"

const Builtin *builtin_find(const Builtin *table, Span name) {
    for (; table->name; table++)
        if (name.size > 0 && name.data[0] == table->name[0] && span_is(name, table->name))
            return table;
    return NULL;
}

static bool bind_arguments(Call *call) {
    const Builtin *builtin = call->builtin;
    const Value positional = call->all.positional, keywords = call->all.keywords;
    size_t count = 0;
    while (count < MAX_PARAMETERS && builtin->parameters[count])
        count++;
    if (positional.count > count)
        return run_fail(call->run, "%s with %zu arguments is not supported", builtin->name, positional.count);
    for (size_t i = 0; i < positional.count; i++)
        call->args[i] = positional.items[i];
    for (size_t i = 0; i < keywords.count; i++) {
        Span name = keywords.items[2 * i].text;
        size_t at = positional.count;
        while (at < count && !span_is(name, builtin->parameters[at]))
            at++;
        if (at == count)
            return run_fail(call->run, "%s with the argument %s is not supported", builtin->name,
                            span_quote(name).text);
        call->args[at] = keywords.items[2 * i + 1];
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->args[i].kind == VALUE_ABSENT)
            return run_fail(call->run, "%s needs its argument %s", builtin->name, builtin->parameters[i]);
    return true;
}

bool builtin_call(Run *run, const Builtin *builtin, Value self, Arguments arguments, Value *out) {
    Call call = {.run = run, .builtin = builtin, .self = self, .all = arguments};
    return run_leave(run, run_enter(run) && (builtin->is_variadic || bind_arguments(&call)) &&
                              builtin->call(&call, out));
}

bool builtin_filter(Run *run, Span name, Value self, Arguments arguments, Value *out) {
    static const Builtin *const TABLES[] = {STRING_FILTERS, LIST_FILTERS, VALUE_FILTERS};
    for (size_t i = 0; i < COUNT_OF(TABLES); i++) {
        const Builtin *filter = builtin_find(TABLES[i], name);
        if (filter)
            return builtin_call(run, filter, self, arguments, out);
    }
    return run_fail(run, "the filter %s is not supported", span_quote(name).text);
}

bool builtin_test(Run *run, Span name, Value self, Arguments arguments, Value *out) {
    const Builtin *test = builtin_find(TESTS, name);
    return test ? builtin_call(run, test, self, arguments, out)
                : run_fail(run, "the test %s is not supported", span_quote(name).text);
}

bool call_text(const Call *call, int index, Span *out) {
    Value argument = call->args[index];
    if (argument.kind != VALUE_TEXT)
        return !value_is_given(argument) || call_refuse(call, argument);
    *out = argument.text;
    return run_scan(call->run, out->size);
}

bool call_integer(const Call *call, int index, int64_t *out) {
    Value argument = call->args[index];
    if (!value_is_whole(argument))
        return !value_is_given(argument) || call_refuse(call, argument);
    *out = argument.integer;
    return true;
}

bool call_margin(const Call *call, Value width, Value *out) {
    if (value_is_whole(width))
        return operation_apply(call->run, OPERATION_MULTIPLY, value_text(span_of(" ")), width, out);
    return width.kind == VALUE_TEXT ? value_give(out, width) : call_refuse(call, width);
}
