/* Terms for numbers. Each numeral is in its set both as the decimal that it spells and as the double that it
 * rounds to, and has a bounded number of digits. */
#pragma once

#include "text/grammar/schema/numbers.h"

Term write_number(Schemas *schemas, const NumberShape *shape);
