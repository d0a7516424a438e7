/* Python's two ways to put values in a string. A pattern that is markup escapes what is put in it. */
#pragma once

#include "text/template/value.h"

/* pattern % values */
bool format_percent(Run *run, Value pattern, Value values, Value *out);

/* pattern.format(arguments) */
bool format_braces(Run *run, Value pattern, Arguments arguments, Value *out);
