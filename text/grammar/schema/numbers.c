#include "text/grammar/schema/numbers.h"

#include <stdlib.h>

#define MAX_FACTOR_DIGITS 18

StoredNumber number_of_json(const json_t *number) {
    if (!json_is_integer(number))
        return (StoredNumber){.rounded = json_real_value(number)};
    json_int_t value = json_integer_value(number);
    return (StoredNumber){(double)value, (double)((ExactNumber)value - (double)value)};
}

static Decimal decimal_of(ExactNumber value) {
    bool is_exact_integer = value == floorl(value) && fabsl(value) <= NUMBER_INEXACT_FROM;
    return is_exact_integer ? decimal_of_integer(value) : decimal_of_double((double)value);
}

bool multiple_of_json(const json_t *number, const json_t *place, Multiple *out) {
    if (json_number_value(number) <= 0)
        return false;
    Decimal decimal = decimal_of(number_value(number_of_json(number)));
    int power = decimal_last_power(&decimal);
    *out =
        (Multiple){.factor = decimal_remainder(&decimal, power, UINT64_MAX), .power = power, .place = place};
    return decimal_first_power(&decimal) - power < MAX_FACTOR_DIGITS;
}

static bool is_multiple(const Multiple *multiple, ExactNumber value) {
    if (value == 0)
        return true;
    Decimal decimal = decimal_of(value);
    return decimal_last_power(&decimal) >= multiple->power &&
           decimal_remainder(&decimal, multiple->power, multiple->factor) == 0;
}

static int compare(const void *one, const void *other) {
    ExactNumber a = number_value(*(const StoredNumber *)one), b = number_value(*(const StoredNumber *)other);
    return (a > b) - (a < b);
}

static const NumberShape *keep_listed(Schemas *schemas, const StoredNumber *values, size_t count,
                                      bool is_integer) {
    NumberShape shape = ANY_NUMBER;
    shape.is_integer = is_integer;
    shape.only = values;
    shape.only_count = count;
    return count > 0 ? schemas_copy(schemas, &shape) : NULL;
}

const NumberShape *numbers_listed(Schemas *schemas, StoredNumber *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return keep_listed(schemas, values, count, false);
}

bool numbers_have(const NumberShape *shape, ExactNumber value) {
    if (shape->only) {
        StoredNumber key = {(double)value, (double)(value - (double)value)};
        return bsearch(&key, shape->only, shape->only_count, sizeof key, compare) != NULL;
    }
    ExactNumber low = number_value(shape->low.at), high = number_value(shape->high.at);
    if (value < low || (value == low && shape->low.is_exclusive) || value > high ||
        (value == high && shape->high.is_exclusive) || (shape->is_integer && value != floorl(value)))
        return false;
    for (size_t i = 0; i < shape->multiple_count; i++)
        if (is_multiple(&shape->multiples[i], value) == shape->multiples[i].is_negated)
            return false;
    return true;
}

static const NumberShape *filter(Schemas *schemas, const NumberShape *listed, const NumberShape *other) {
    StoredNumber *kept = NULL;
    size_t count = 0;
    for (size_t i = 0; i < listed->only_count && schemas_spend(schemas, 1 + 32 * other->multiple_count); i++)
        if (numbers_have(other, number_value(listed->only[i]))) {
            if (!kept && !(kept = schemas_take(schemas, listed->only_count - i, sizeof *kept)))
                return NULL;
            kept[count++] = listed->only[i];
        }
    return keep_listed(schemas, kept, count, listed->is_integer || other->is_integer);
}

/* `inward` is 1 for lower bounds and -1 for upper ones. */
static NumberBound tighter(NumberBound one, NumberBound other, int inward) {
    int order = compare(&one.at, &other.at) * inward;
    return order > 0 || (order == 0 && one.is_exclusive) ? one : other;
}

/* Whether the shape forbids the multiples of something that all its numbers are multiples of. */
static bool contradicts_itself(const NumberShape *shape) {
    for (size_t i = 0; i < shape->multiple_count; i++) {
        const Multiple *banned = &shape->multiples[i];
        if (banned->is_negated && shape->is_integer && is_multiple(banned, 1))
            return true;
        for (size_t j = 0; banned->is_negated && j < shape->multiple_count; j++) {
            const Multiple *needed = &shape->multiples[j];
            if (!needed->is_negated && needed->power >= banned->power && needed->factor % banned->factor == 0)
                return true;
        }
    }
    return false;
}

const NumberShape *numbers_meet(Schemas *schemas, const NumberShape *one, const NumberShape *other) {
    if (one->only || other->only) {
        bool filters_one = one->only && (!other->only || one->only_count <= other->only_count);
        return filters_one ? filter(schemas, one, other) : filter(schemas, other, one);
    }
    NumberShape both = {
        .low = tighter(one->low, other->low, 1),
        .high = tighter(one->high, other->high, -1),
        .is_integer = one->is_integer || other->is_integer,
        .multiple_count = one->multiple_count + other->multiple_count,
    };
    int order = compare(&both.low.at, &both.high.at);
    if (order > 0 || (order == 0 && (both.low.is_exclusive || both.high.is_exclusive)))
        return NULL;
    both.multiples = schemas_join(schemas, one->multiples, one->multiple_count, other->multiples,
                                  other->multiple_count, sizeof(Multiple));
    if (!schemas_spend(schemas, both.multiple_count * (both.multiple_count + 32)) ||
        contradicts_itself(&both))
        return NULL;
    return schemas_copy(schemas, &both);
}

static void add(Schemas *schemas, Shapes *out, NumberShape shape) {
    shapes_add(schemas, out, (Shape){SHAPE_NUMBER, .number = schemas_copy(schemas, &shape)});
}

static void add_other_multiples(Schemas *schemas, Shapes *out, Multiple multiple) {
    multiple.is_negated = !multiple.is_negated;
    NumberShape shape = ANY_NUMBER;
    shape.multiples = schemas_copy(schemas, &multiple);
    shape.multiple_count = 1;
    add(schemas, out, shape);
}

void numbers_outside(Schemas *schemas, const NumberShape *shape, Shapes *out) {
    for (size_t i = 0; shape->only && i <= shape->only_count; i++) {
        NumberShape gap = ANY_NUMBER;
        if (i > 0)
            gap.low = (NumberBound){shape->only[i - 1], true};
        if (i < shape->only_count)
            gap.high = (NumberBound){shape->only[i], true};
        add(schemas, out, gap);
    }
    if (isfinite(shape->low.at.rounded))
        add(schemas, out,
            (NumberShape){.low = ANY_NUMBER.low, .high = {shape->low.at, !shape->low.is_exclusive}});
    if (isfinite(shape->high.at.rounded))
        add(schemas, out,
            (NumberShape){.low = {shape->high.at, !shape->high.is_exclusive}, .high = ANY_NUMBER.high});
    if (shape->is_integer)
        add_other_multiples(schemas, out, (Multiple){.factor = 1, .place = schemas->place});
    for (size_t i = 0; i < shape->multiple_count; i++)
        add_other_multiples(schemas, out, shape->multiples[i]);
}
