/* Magnitudes as decimal digits, and terms for the numerals that lie between two of them. */
#pragma once

#include "text/grammar/term.h"

#include <float.h>

/* It holds every double and every 64-bit integer exactly. */
typedef long double ExactNumber;
_Static_assert(LDBL_MANT_DIG >= 64, "long double must hold a 64-bit integer");

typedef struct {
    char digits[352]; /* those before the point, at least one, and then those after it up to the last but 0 */
    int whole, count;
} Decimal;

/* The magnitude of an integer, exactly. */
Decimal decimal_of_integer(ExactNumber value);

/* The magnitude, in the fewest digits that read back as `value`. */
Decimal decimal_of_double(double value);

/* The powers of ten of the first and the last digit that is not 0. `decimal` is not zero. */
int decimal_first_power(const Decimal *decimal);
int decimal_last_power(const Decimal *decimal);

/* The remainder by `divisor` of the integer that the digits down to the power `last` spell. */
uint64_t decimal_remainder(const Decimal *decimal, int last, uint64_t divisor);

typedef struct {
    int whole;  /* the most digits before the point */
    int places; /* the most after it. With 0 there is no point, and otherwise there is one */
} NumeralSize;

/* Numerals with no sign and no exponent from `low` to `high`, which is no less or is NULL for no limit. */
Term decimal_range(Terms *terms, const Decimal *low, const Decimal *high, NumeralSize size);

/* Numerals such as 1.5e-7, for each power of ten that lies wholly from `low` to `high`. */
Term decimal_scientific(Terms *terms, const Decimal *low, const Decimal *high, int places);
