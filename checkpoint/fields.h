/* Typed reads of a config's members. The first fault is kept and later reads give their fallbacks, so a
 * caller reads all that it wants and checks `ok` once. */
#pragma once

#include "json/json.h"

typedef struct {
    const json_t *object;
    Error *err;
    bool ok;
} Fields;

enum { FIELD_REQUIRED = -1 };

/* `keys` lists spellings, separated by spaces; the first that is present and not null counts. */
const json_t *field_find(const Fields *fields, const char *keys);

/* From `least` to `most`. `fallback` may be FIELD_REQUIRED, which gives 1 after the fault. */
int field_integer(Fields *fields, const char *keys, int fallback, int least, int most);

/* Finite and above 0, or 0 too if `zero`. `fallback` may be FIELD_REQUIRED. */
double field_positive(Fields *fields, const char *keys, double fallback, bool zero);

bool field_flag(Fields *fields, const char *keys, bool fallback);
const char *field_text(Fields *fields, const char *keys, const char *fallback);

#define field_fail(fields, ...) ((fields)->ok = (fields)->ok && error_input((fields)->err, __VA_ARGS__))
