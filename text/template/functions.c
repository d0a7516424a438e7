/* The functions that every template may call. */
#include "text/template/builtin.h"
#include "text/template/print.h"

#include <time.h>

enum { MAX_RANGE = 100000, MAX_DATE_FORMAT = 128, MAX_DATE = 1024 };

static bool raise_exception(const Call *call, Value *out) {
    if (!print_value(call->run, call->args[0], out))
        return false;
    call->run->line = 0; /* the words are for the sender of the messages */
    size_t shown = characters_offset(out->text, 200);
    return run_fail(call->run, "%.*s%s", (int)shown, out->text.data, shown < out->text.size ? "..." : "");
}

static bool range(const Call *call, Value *out) {
    int64_t start = 0, stop = 0, step = 1;
    bool has_start = value_is_given(call->args[1]);
    if (!call_integer(call, 0, has_start ? &start : &stop) || !call_integer(call, 1, &stop) ||
        !call_integer(call, 2, &step))
        return false;
    if (step == 0)
        return run_fail(call->run, "range cannot take a step of zero");
    *out = (Value){.kind = VALUE_VIEW};
    for (int64_t at = start; step > 0 ? at < stop : at > stop;) {
        if (out->count == MAX_RANGE)
            return run_fail(call->run, "a range is longer than the limit of %d", MAX_RANGE);
        if (!value_append(call->run, out, value_int(at)))
            return false;
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return true;
}

static bool put_all(const Call *call, Value entries, Value *map) {
    if (entries.kind != VALUE_MAP)
        return call_refuse(call, entries);
    for (size_t i = 0; i < entries.count; i++)
        if (!map_put(call->run, map, entries.items[2 * i], entries.items[2 * i + 1]))
            return false;
    return true;
}

static bool make_map(const Call *call, Value *out) {
    *out = (Value){.kind = VALUE_MAP};
    for (size_t i = 0; i < call->all.positional.count; i++)
        if (!put_all(call, call->all.positional.items[i], out))
            return false;
    return put_all(call, call->all.keywords, out);
}

static bool make_namespace(const Call *call, Value *out) {
    *out = (Value){.kind = VALUE_NAMESPACE, .scope = scope_create(call->run, NULL)};
    return out->scope && make_map(call, &out->scope->names);
}

static bool strftime_now(const Call *call, Value *out) {
    Span given = {"", 0};
    char format[MAX_DATE_FORMAT + 1] = {0}, date[MAX_DATE];
    if (!call_text(call, 0, &given) || !run_scan(call->run, sizeof date))
        return false;
    if (given.size > MAX_DATE_FORMAT)
        return run_fail(call->run, "the format of strftime_now is longer than the limit of %d bytes",
                        MAX_DATE_FORMAT);
    memcpy(format, given.data, given.size);
    time_t now = time(NULL);
    struct tm local;
    Span text = {date, localtime_r(&now, &local) ? strftime(date, sizeof date, format, &local) : 0};
    *out = value_text(span_of(""));
    return value_append_text(call->run, out, span_slice(text, 0, utf8_valid_size(text)));
}

const Builtin FUNCTIONS[] = {
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"range", range, {"start", "stop", "step"}, .required = 1},
    {"namespace", make_namespace, .is_variadic = true},
    {"dict", make_map, .is_variadic = true},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    {0},
};
