#include "text/grammar/schema/write_number.h"

/* These hold any 64-bit integer, and any double as Python prints it. A bound that needs more gets more. */
#define WHOLE_DIGITS 20
#define PLACES 22

/* Multiples have no more digits than a double keeps, since validators divide in doubles. */
#define MULTIPLE_DIGITS DBL_DIG
#define MULTIPLE_PLACES 6
#define MAX_FACTOR 1024
#define MAX_LISTED_MULTIPLES 1024

static Term text(Terms *terms, const char *string) {
    return term_text(terms, span_of(string));
}

/* The least integer that the lower bound `value` surely allows. */
static ExactNumber least_integer(ExactNumber value, bool is_exclusive) {
    if (isinf(value))
        return value;
    if (value >= NUMBER_INEXACT_FROM || value < -NUMBER_INEXACT_FROM)
        return nextafter((double)value, INFINITY);
    return is_exclusive ? floorl(value) + 1 : ceill(value);
}

/* The same among doubles. Rounding keeps order, so no numeral above this one's reads back below it. */
static ExactNumber least_double(ExactNumber value, bool is_exclusive) {
    double rounded = (double)value;
    bool is_too_low =
        rounded < value || (rounded == value && is_exclusive) || fabsl(value) >= NUMBER_INEXACT_FROM;
    return isfinite(value) && is_too_low ? nextafter(rounded, INFINITY) : rounded;
}

typedef enum { NUMERAL_INTEGER, NUMERAL_FRACTION, NUMERAL_FRACTION_OR_EXPONENT } NumeralForm;

static Term magnitudes(Terms *terms, ExactNumber least, ExactNumber most, NumeralForm form) {
    if (least > most || isinf(least))
        return TERM_NOTHING;
    bool is_integer = form == NUMERAL_INTEGER;
    Decimal low = is_integer ? decimal_of_integer(least) : decimal_of_double((double)least), limit;
    const Decimal *high = NULL;
    if (isfinite(most)) {
        limit = is_integer ? decimal_of_integer(most) : decimal_of_double((double)most);
        high = &limit;
    }
    NumeralSize size = {.whole = MAX(WHOLE_DIGITS, low.whole + 1)};
    size.whole = MIN(size.whole, DBL_MAX_10_EXP);
    if (!is_integer)
        size.places = MAX(PLACES, high ? high->count - high->whole : 0);
    Term plain = decimal_range(terms, &low, high, size);
    return form == NUMERAL_FRACTION_OR_EXPONENT
               ? term_either(terms, plain, decimal_scientific(terms, &low, high, PLACES))
               : plain;
}

static Term in_range(Terms *terms, const NumberShape *shape, NumeralForm form) {
    ExactNumber (*least_of)(ExactNumber, bool) = form == NUMERAL_INTEGER ? least_integer : least_double;
    ExactNumber least = least_of(number_value(shape->low.at), shape->low.is_exclusive);
    ExactNumber most = -least_of(-number_value(shape->high.at), shape->high.is_exclusive);
    Term positive = magnitudes(terms, MAX(least, 0), most, form), negative = TERM_NOTHING;
    if (least < 0)
        negative = magnitudes(terms, MAX(-most, form == NUMERAL_INTEGER ? 1 : 0), -least, form);
    return term_either(terms, positive, term_concat(terms, text(terms, "-"), negative));
}

static Term one_number(Schemas *schemas, ExactNumber value, bool is_integer) {
    Terms *terms = schemas->terms;
    Term sign = value < 0 ? text(terms, "-") : TERM_EMPTY;
    if (value == floorl(value)) {
        Decimal decimal = decimal_of_integer(value);
        Term point =
            is_integer || fabsl(value) > 0x1p53 ? TERM_EMPTY : term_optional(terms, text(terms, ".0"));
        return TERM_SEQUENCE(terms, sign, term_text(terms, (Span){decimal.digits, (size_t)decimal.count}),
                             point);
    }
    Decimal decimal = decimal_of_double((double)value);
    Span digits = {decimal.digits, (size_t)decimal.count};
    schemas_spend(schemas, 32);
    return TERM_SEQUENCE(terms, sign, term_text(terms, span_slice(digits, 0, (size_t)decimal.whole)),
                         text(terms, "."),
                         term_text(terms, span_slice(digits, (size_t)decimal.whole, digits.size)));
}

static Term listed(Schemas *schemas, const NumberShape *shape) {
    Term *choices = schemas_take(schemas, shape->only_count, sizeof *choices);
    for (size_t i = 0; choices && i < shape->only_count; i++)
        choices[i] = one_number(schemas, number_value(shape->only[i]), shape->is_integer);
    return choices ? term_any_of(schemas->terms, choices, shape->only_count) : TERM_NOTHING;
}

/* Lists the numbers, if they are a few multiples of one integer. */
static bool few_multiples(Schemas *schemas, const NumberShape *shape, Term *out) {
    ExactNumber step = 0, low = number_value(shape->low.at), high = number_value(shape->high.at);
    for (size_t i = 0; i < shape->multiple_count; i++) {
        const Multiple *multiple = &shape->multiples[i];
        ExactNumber value = (ExactNumber)multiple->factor;
        for (int zero = 0; zero < multiple->power; zero++)
            value *= 10;
        if (!multiple->is_negated && multiple->power >= 0 && multiple->factor > MAX_FACTOR / 16)
            step = MAX(step, value);
    }
    if (step == 0 || low < -0x1p53 || high > 0x1p53 || (high - low) / step > MAX_LISTED_MULTIPLES)
        return false;
    Term choices[MAX_LISTED_MULTIPLES + 3];
    size_t count = 0;
    for (int64_t times = (int64_t)floorl(low / step); (ExactNumber)times * step <= high; times++)
        if (schemas_spend(schemas, 32 * shape->multiple_count) &&
            numbers_have(shape, (ExactNumber)times * step))
            choices[count++] = one_number(schemas, (ExactNumber)times * step, shape->is_integer);
    *out = term_any_of(schemas->terms, choices, count);
    return true;
}

/* `rests` has, for each remainder of the digits so far, what may follow them. This gives the same for one
 * digit earlier, where `stops` is what may come instead of a digit. */
static Term *digit_earlier(Schemas *schemas, const Term *rests, const Term *stops, size_t factor) {
    Terms *terms = schemas->terms;
    Term *earlier = schemas_take(schemas, factor, sizeof *earlier);
    for (size_t remainder = 0; earlier && remainder < factor; remainder++) {
        Term choices[11] = {[10] = stops ? stops[remainder] : TERM_NOTHING};
        for (uint8_t digit = 0; digit < 10; digit++) {
            Term spelled = term_byte_range(terms, (uint8_t)('0' + digit), (uint8_t)('0' + digit));
            choices[digit] = term_concat(terms, spelled, rests[(remainder * 10 + digit) % factor]);
        }
        earlier[remainder] = term_any_of(terms, choices, COUNT_OF(choices));
    }
    return earlier;
}

/* What may follow the whole digits of a multiple, for each of their remainders. */
static Term *after_whole_digits(Schemas *schemas, size_t factor, int power) {
    Terms *terms = schemas->terms;
    Term zero = text(terms, "0"), point = text(terms, "."),
         zeros = term_repeat(terms, zero, 0, TERM_NO_LIMIT);
    Term *rests = schemas_take(schemas, factor, sizeof *rests),
         *stops = schemas_take(schemas, factor, sizeof *stops);
    if (!rests || !stops)
        return NULL;
    if (power >= 0) {
        rests[0] = term_concat(terms, term_repeat(terms, zero, (uint32_t)power, (uint32_t)power),
                               term_optional(terms, term_concat(terms, point, zeros)));
        return rests;
    }
    rests[0] = zeros;
    size_t scale = 1;
    for (int place = 0; rests && place < -power; place++) {
        scale = scale * 10 % factor;
        for (size_t remainder = 0; remainder < factor; remainder++)
            stops[remainder] = remainder * scale % factor == 0 ? TERM_EMPTY : TERM_NOTHING;
        rests = digit_earlier(schemas, rests, stops, factor);
    }
    for (size_t remainder = 0; rests && remainder < factor; remainder++)
        rests[remainder] = term_either(terms, stops[remainder], term_concat(terms, point, rests[remainder]));
    return rests;
}

/* Every numeral of up to `whole` whole digits and no exponent that is a multiple, and some texts that are no
 * numerals. The automaton of remainders is unrolled, since terms that call rules cannot be intersected. */
static Term multiples(Schemas *schemas, const Multiple *multiple, int whole) {
    Terms *terms = schemas->terms;
    Term *stops = after_whole_digits(schemas, multiple->factor, multiple->power), *rests = stops;
    for (int digit = MAX(multiple->power, 0); rests && digit < whole; digit++)
        rests = digit_earlier(schemas, rests, stops, multiple->factor);
    if (!rests)
        return TERM_NOTHING;
    Term zero = term_concat(
        terms, text(terms, "0"),
        term_optional(terms, term_concat(terms, text(terms, "."),
                                         term_repeat(terms, text(terms, "0"), 1, TERM_NO_LIMIT))));
    return term_concat(terms, term_optional(terms, text(terms, "-")), term_either(terms, zero, rests[0]));
}

static Term with_multiples(Schemas *schemas, const NumberShape *shape) {
    Terms *terms = schemas->terms;
    Term term;
    if (few_multiples(schemas, shape, &term))
        return term;
    int places = 1, whole = MULTIPLE_DIGITS;
    bool is_any_needed = false;
    for (size_t i = 0; i < shape->multiple_count; i++) {
        const Multiple *multiple = &shape->multiples[i];
        if (multiple->factor > MAX_FACTOR || multiple->power <= -MULTIPLE_DIGITS ||
            multiple->power >= MULTIPLE_DIGITS) {
            schemas_refuse(
                schemas, multiple->place, "multipleOf",
                "cannot be enforced: without its zeros and its point it must be at most %d, with fewer than "
                "%d places or zeros, or else an integer with at most %d multiples from the minimum to the "
                "maximum",
                MAX_FACTOR, MULTIPLE_DIGITS, MAX_LISTED_MULTIPLES);
            return TERM_NOTHING;
        }
        is_any_needed = is_any_needed || !multiple->is_negated;
        places = MAX(places, -multiple->power);
    }
    places = MAX(places, is_any_needed ? 2 : MULTIPLE_PLACES);
    ExactNumber reach = MAX(-number_value(shape->low.at), number_value(shape->high.at));
    if (isfinite(reach))
        whole = MIN(whole, decimal_of_integer(ceill(reach)).whole);

    Decimal zero = decimal_of_integer(0);
    Term sign = term_optional(terms, text(terms, "-"));
    Term short_integers = decimal_range(terms, &zero, NULL, (NumeralSize){whole, 0});
    Term short_fractions =
        decimal_range(terms, &zero, NULL, (NumeralSize){MIN(whole, MULTIPLE_DIGITS - places), places});
    term = in_range(terms, shape, NUMERAL_INTEGER);
    if (!shape->is_integer)
        term = term_either(terms, term, in_range(terms, shape, NUMERAL_FRACTION));
    term =
        term_both(terms, term, term_concat(terms, sign, term_either(terms, short_integers, short_fractions)));
    for (size_t i = 0; i < shape->multiple_count; i++) {
        Term these = multiples(schemas, &shape->multiples[i], whole);
        term =
            shape->multiples[i].is_negated ? term_except(terms, term, these) : term_both(terms, term, these);
    }
    return term;
}

Term write_number(Schemas *schemas, const NumberShape *shape) {
    Terms *terms = schemas->terms;
    if (shape->only)
        return listed(schemas, shape);
    if (shape->multiple_count > 0)
        return with_multiples(schemas, shape);
    Term integers = in_range(terms, shape, NUMERAL_INTEGER);
    return shape->is_integer
               ? integers
               : term_either(terms, integers, in_range(terms, shape, NUMERAL_FRACTION_OR_EXPONENT));
}
