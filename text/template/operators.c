#include "text/template/operators.h"

#include "text/template/format.h"
#include "text/template/print.h"

#include <math.h>

const char *operation_symbol(Operation operation) {
    static const char *const SYMBOLS[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not in",
                                          "+",  "-",  "~", "*",  "/", "//", "%",  "**"};
    _Static_assert(COUNT_OF(SYMBOLS) == OPERATION_POWER + 1, "one symbol for each operation, in order");
    return SYMBOLS[operation];
}

static bool refuse(Run *run, Operation operation, Value left, Value right) {
    return run_fail(run, "cannot apply %s to %s and %s", operation_symbol(operation),
                    value_describe(left).text, value_describe(right).text);
}

/* ---- Numbers ---- */

static bool overflows_power(int64_t base, int64_t exponent, int64_t *out) {
    for (*out = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

/* Division rounds down, and a remainder has the sign of the divisor. */
static bool overflows(Operation operation, int64_t a, int64_t b, int64_t *out) {
    switch (operation) {
    case OPERATION_ADD: return __builtin_add_overflow(a, b, out);
    case OPERATION_SUBTRACT: return __builtin_sub_overflow(a, b, out);
    case OPERATION_MULTIPLY: return __builtin_mul_overflow(a, b, out);
    case OPERATION_POWER: return overflows_power(a, b, out);
    default: break;
    }
    if (b == 0 || (a == INT64_MIN && b == -1))
        return true;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *out = operation == OPERATION_REMAINDER ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static double calculate_real(Operation operation, double a, double b) {
    switch (operation) {
    case OPERATION_ADD: return a + b;
    case OPERATION_SUBTRACT: return a - b;
    case OPERATION_MULTIPLY: return a * b;
    case OPERATION_DIVIDE: return a / b;
    case OPERATION_POWER: return pow(a, b);
    default: break;
    }
    double remainder = fmod(a, b);
    remainder = remainder == 0 ? copysign(0, b) : (remainder < 0) != (b < 0) ? remainder + b : remainder;
    return operation == OPERATION_REMAINDER ? remainder : round((a - remainder) / b);
}

static bool calculate(Run *run, Operation operation, Value left, Value right, Value *out) {
    if (operation >= OPERATION_DIVIDE && operation <= OPERATION_REMAINDER && !value_is_true(right))
        return run_fail(run, "cannot divide by zero");
    if (!value_is_whole(left) || !value_is_whole(right) || operation == OPERATION_DIVIDE ||
        (operation == OPERATION_POWER && right.integer < 0))
        return value_give(out, value_float(calculate_real(operation, value_real(left), value_real(right))));
    *out = value_int(0);
    return !overflows(operation, left.integer, right.integer, &out->integer) ||
           run_fail(run, "a number past 64 bits is not supported");
}

/* ---- Strings and lists ---- */

static bool is_sequence(Value value) {
    return value.kind == VALUE_TEXT || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static bool extend(Run *run, Value *all, Value more) {
    return all->kind == VALUE_TEXT ? value_append_text(run, all, more.text)
                                   : value_append_items(run, all, more.items, more.count);
}

static bool concatenate(Run *run, Value left, Value right, Value *out) {
    if ((left.is_markup || right.is_markup) &&
        !(print_markup(run, left, &left) && print_markup(run, right, &right)))
        return false;
    return extend(run, &left, right) && value_give(out, left);
}

static bool repeat(Run *run, Value part, int64_t times, Value *out) {
    *out = part.kind == VALUE_TEXT ? value_text(span_of("")) : (Value){.kind = part.kind};
    out->is_markup = part.is_markup;
    for (int64_t i = 0; i < times && value_is_true(part); i++)
        if (!extend(run, out, part))
            return false;
    return true;
}

static bool join(Run *run, Value left, Value right, Value *out) {
    if (!print_value(run, left, out) || !print_value(run, right, &right))
        return false;
    out->is_markup = false;
    return extend(run, out, right);
}

static bool contains(Run *run, Value all, Value part, bool *out) {
    *out = false;
    if (all.kind == VALUE_TEXT && part.kind == VALUE_TEXT) {
        *out = characters_find(all.text, part.text, 0) != SIZE_MAX;
        return run_scan(run, all.text.size + part.text.size);
    }
    if (!value_is_list(all) && all.kind != VALUE_MAP)
        return all.kind == VALUE_UNDEFINED || refuse(run, OPERATION_IN, part, all);
    for (size_t i = 0; i < all.count && !*out; i++)
        if (!value_equal(run, all.items[all.kind == VALUE_MAP ? 2 * i : i], part, out))
            return false;
    return true;
}

/* ---- Any values ---- */

static bool compare(Run *run, Operation operation, Value left, Value right, Value *out) {
    bool found;
    int order;
    switch (operation) {
    case OPERATION_EQUAL:
    case OPERATION_UNEQUAL:
        return value_equal(run, left, right, &found) &&
               value_give(out, value_bool(found == (operation == OPERATION_EQUAL)));
    case OPERATION_IN:
    case OPERATION_NOT_IN:
        return contains(run, right, left, &found) &&
               value_give(out, value_bool(found == (operation == OPERATION_IN)));
    default:
        return value_compare(run, left, right, &order) &&
               value_give(out, value_bool(order == (operation <= OPERATION_AT_MOST ? -1 : 1) ||
                                          (order == 0 && (operation == OPERATION_AT_MOST ||
                                                          operation == OPERATION_AT_LEAST))));
    }
}

bool operation_apply(Run *run, Operation operation, Value left, Value right, Value *out) {
    if (operation <= OPERATION_NOT_IN)
        return compare(run, operation, left, right, out);
    if (operation == OPERATION_JOIN)
        return join(run, left, right, out);
    if (value_is_number(left) && value_is_number(right))
        return calculate(run, operation, left, right, out);
    if (operation == OPERATION_ADD && is_sequence(left) && left.kind == right.kind)
        return concatenate(run, left, right, out);
    if (operation == OPERATION_MULTIPLY && is_sequence(left) && value_is_whole(right))
        return repeat(run, left, right.integer, out);
    if (operation == OPERATION_MULTIPLY && value_is_whole(left) && is_sequence(right))
        return repeat(run, right, left.integer, out);
    if (operation == OPERATION_REMAINDER && left.kind == VALUE_TEXT)
        return format_percent(run, left, right, out);
    return refuse(run, operation, left, right);
}
