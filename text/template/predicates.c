/* Jinja's tests: what may follow `is`. */
#include "text/template/builtin.h"
#include "text/template/operators.h"

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(TEXT) | KIND(LIST) | KIND(TUPLE) | KIND(MAP))
#define COMPARISON(name, operation) \
    { name, compare, {"other"}, .required = 1, .variant = OPERATION_##operation }

static bool has_kind(const Call *call, Value *out) {
    return value_give(out, value_bool(call->builtin->variant & 1 << call->self.kind));
}

static bool is_boolean(const Call *call, Value *out) {
    return value_give(
        out, value_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->builtin->variant));
}

static bool compare(const Call *call, Value *out) {
    return operation_apply(call->run, (Operation)call->builtin->variant, call->self, call->args[0], out);
}

static bool is_same(const Call *call, Value *out) {
    return call->self.kind == call->args[0].kind
               ? operation_apply(call->run, OPERATION_EQUAL, call->self, call->args[0], out)
               : value_give(out, value_bool(false));
}

static bool has_remainder(const Call *call, Value *out) {
    Value divisor = call->args[0].kind == VALUE_ABSENT ? value_int(2) : call->args[0];
    return operation_apply(call->run, OPERATION_REMAINDER, call->self, divisor, out) &&
           operation_apply(call->run, OPERATION_EQUAL, *out, value_int(call->builtin->variant), out);
}

const Builtin TESTS[] = {
    {"defined", has_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", has_kind, .variant = KIND(UNDEFINED)},
    {"none", has_kind, .variant = KIND(NONE)},
    {"string", has_kind, .variant = KIND(TEXT)},
    {"mapping", has_kind, .variant = KIND(MAP)},
    {"sequence", has_kind, .variant = SEQUENCES},
    {"iterable", has_kind, .variant = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"boolean", has_kind, .variant = KIND(BOOL)},
    {"integer", has_kind, .variant = KIND(INT)},
    {"float", has_kind, .variant = KIND(FLOAT)},
    {"number", has_kind, .variant = KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"callable", has_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"true", is_boolean, .variant = true},
    {"false", is_boolean, .variant = false},
    {"sameas", is_same, {"other"}, .required = 1},
    {"odd", has_remainder, .variant = 1},
    {"even", has_remainder, .variant = 0},
    {"divisibleby", has_remainder, {"num"}, .required = 1},
    COMPARISON("in", IN),
    COMPARISON("equalto", EQUAL),
    COMPARISON("eq", EQUAL),
    COMPARISON("==", EQUAL),
    COMPARISON("ne", UNEQUAL),
    COMPARISON("!=", UNEQUAL),
    COMPARISON("lessthan", LESS),
    COMPARISON("lt", LESS),
    COMPARISON("<", LESS),
    COMPARISON("le", AT_MOST),
    COMPARISON("<=", AT_MOST),
    COMPARISON("greaterthan", GREATER),
    COMPARISON("gt", GREATER),
    COMPARISON(">", GREATER),
    COMPARISON("ge", AT_LEAST),
    COMPARISON(">=", AT_LEAST),
    {0},
};
