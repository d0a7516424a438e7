#include "text/grammar/schema/decimal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Within this, a numeral neither overflows a double nor vanishes in one. */
#define MAX_POWER 307

Decimal decimal_of_integer(ExactNumber value) {
    Decimal decimal;
    decimal.whole = decimal.count = snprintf(decimal.digits, sizeof decimal.digits, "%.0Lf", fabsl(value));
    return decimal;
}

Decimal decimal_of_double(double value) {
    value = fabs(value);
    if (value == floor(value) && value < 0x1p53)
        return decimal_of_integer(value);
    char text[32];
    for (int places = DBL_DIG - 1; places < DBL_DECIMAL_DIG; places++) {
        snprintf(text, sizeof text, "%.*e", places, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *exponent = strchr(text, 'e');
    int power = (int)strtol(exponent + 1, NULL, 10), at = MAX(-power, 0);
    Decimal decimal = {.whole = MAX(power, 0) + 1};
    memset(decimal.digits, '0', sizeof decimal.digits);
    for (const char *digit = text; digit < exponent; digit++)
        if (*digit >= '0' && *digit <= '9')
            decimal.digits[at++] = *digit;
    decimal.count = MAX(at, decimal.whole);
    while (decimal.count > decimal.whole && decimal.digits[decimal.count - 1] == '0')
        decimal.count--;
    return decimal;
}

static char digit_at(const Decimal *decimal, int at) {
    return (char)(at < decimal->count ? decimal->digits[at] : '0');
}

static bool is_zero(const Decimal *decimal) {
    return decimal->count == 1 && decimal->digits[0] == '0';
}

int decimal_first_power(const Decimal *decimal) {
    int at = 0;
    while (at < decimal->count - 1 && decimal->digits[at] == '0')
        at++;
    return decimal->whole - 1 - at;
}

int decimal_last_power(const Decimal *decimal) {
    int at = decimal->count - 1;
    while (at > 0 && decimal->digits[at] == '0')
        at--;
    return decimal->whole - 1 - at;
}

uint64_t decimal_remainder(const Decimal *decimal, int last, uint64_t divisor) {
    uint64_t remainder = 0;
    for (int at = 0; at < decimal->whole - last; at++)
        remainder = (remainder * 10 + (uint64_t)(digit_at(decimal, at) - '0')) % divisor;
    return remainder;
}

static Term digit_in(Terms *terms, int first, int last) {
    return first > last ? TERM_NOTHING : term_byte_range(terms, (uint8_t)first, (uint8_t)last);
}

static Term any_digits(Terms *terms, int least, int most) {
    return term_repeat(terms, digit_in(terms, '0', '9'), (uint32_t)least, (uint32_t)most);
}

static Term any_fraction(Terms *terms, int places) {
    return places == 0 ? TERM_EMPTY
                       : term_concat(terms, term_text(terms, span_of(".")), any_digits(terms, 1, places));
}

/* The rest of a numeral of exactly `size.whole` whole digits, from its digit `at` on. A bound is given only
 * while the digits so far are its own. */
static Term rest_from(Terms *terms, int at, const Decimal *low, const Decimal *high, NumeralSize size) {
    if (low && at >= low->count)
        low = NULL;
    int end = size.whole + size.places;
    if (at == end)
        return low ? TERM_NOTHING : TERM_EMPTY;
    if (!low && !high)
        return at > size.whole ? any_digits(terms, 0, end - at)
                               : term_concat(terms, any_digits(terms, size.whole - at, size.whole - at),
                                             any_fraction(terms, size.places));
    int first = low ? digit_at(low, at) : '0', last = high ? digit_at(high, at) : '9';
    Term choices[4] = {TERM_NOTHING};
    if (first == last) {
        choices[0] =
            term_concat(terms, digit_in(terms, first, first), rest_from(terms, at + 1, low, high, size));
    } else {
        if (low)
            choices[0] =
                term_concat(terms, digit_in(terms, first, first), rest_from(terms, at + 1, low, NULL, size));
        if (high)
            choices[1] =
                term_concat(terms, digit_in(terms, last, last), rest_from(terms, at + 1, NULL, high, size));
        choices[2] = term_concat(terms, digit_in(terms, first + (low != NULL), last - (high != NULL)),
                                 rest_from(terms, at + 1, NULL, NULL, size));
    }
    if (at > size.whole && !low)
        choices[3] = TERM_EMPTY;
    Term rest = term_any_of(terms, choices, COUNT_OF(choices));
    return at == size.whole ? term_concat(terms, term_text(terms, span_of(".")), rest) : rest;
}

Term decimal_range(Terms *terms, const Decimal *low, const Decimal *high, NumeralSize size) {
    if (low->whole > size.whole)
        return TERM_NOTHING;
    if (high && high->whole > size.whole)
        high = NULL;
    NumeralSize shortest = {low->whole, size.places};
    if (high && high->whole == low->whole)
        return rest_from(terms, 0, low, high, shortest);
    Term choices[3] = {rest_from(terms, 0, low, NULL, shortest)};
    int longest_free = high ? high->whole - 1 : size.whole;
    if (longest_free > low->whole)
        choices[1] =
            TERM_SEQUENCE(terms, digit_in(terms, '1', '9'), any_digits(terms, low->whole, longest_free - 1),
                          any_fraction(terms, size.places));
    if (high) {
        /* Its other digits read as zeros, so this is the least numeral that is as long as `high`. */
        Decimal power = {.digits = "1", .whole = high->whole, .count = 1};
        choices[2] = rest_from(terms, 0, &power, high, (NumeralSize){high->whole, size.places});
    }
    return term_any_of(terms, choices, COUNT_OF(choices));
}

static Term exponents(Terms *terms, Term sign, int least, int most) {
    if (least > most)
        return TERM_NOTHING;
    Decimal low = decimal_of_integer(least), high = decimal_of_integer(most);
    return TERM_SEQUENCE(terms, sign, term_optional(terms, digit_in(terms, '0', '0')),
                         decimal_range(terms, &low, &high, (NumeralSize){.whole = 3}));
}

Term decimal_scientific(Terms *terms, const Decimal *low, const Decimal *high, int places) {
    if (high && is_zero(high))
        return TERM_NOTHING;
    int least = -MAX_POWER, most = high ? MIN(decimal_first_power(high) - 1, MAX_POWER) : MAX_POWER;
    if (!is_zero(low)) {
        int power = decimal_first_power(low);
        bool is_power = power == decimal_last_power(low) && low->digits[low->whole - 1 - power] == '1';
        least = MAX(least, power + !is_power);
    }
    Term plus = term_optional(terms, term_text(terms, span_of("+"))), minus = term_text(terms, span_of("-"));
    return TERM_SEQUENCE(terms, digit_in(terms, '1', '9'), term_optional(terms, any_fraction(terms, places)),
                         term_either(terms, term_text(terms, span_of("e")), term_text(terms, span_of("E"))),
                         term_either(terms, exponents(terms, plus, MAX(least, 0), most),
                                     exponents(terms, minus, MAX(-most, 1), -least)));
}
