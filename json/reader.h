/* Typed reads of a config's members. The first fault is kept and later reads give their fallbacks, so a
 * caller reads all that it wants and checks `ok` once. */
#pragma once

#include "json/json.h"

typedef struct {
    const json_t *object;
    Error *err;
    bool ok;
} ConfigReader;

enum { KEY_REQUIRED = -1 };

/* `keys` lists spellings, separated by spaces; the first that is present and not null counts. */
const json_t *key_find(const ConfigReader *reader, const char *keys);

/* From `least` to `most`. `fallback` may be KEY_REQUIRED, which gives 1 after the fault. */
int key_integer(ConfigReader *reader, const char *keys, int fallback, int least, int most);

/* Finite and above 0, or 0 too if `zero`. `fallback` may be KEY_REQUIRED. */
double key_positive(ConfigReader *reader, const char *keys, double fallback, bool zero);

bool key_flag(ConfigReader *reader, const char *keys, bool fallback);
const char *key_text(ConfigReader *reader, const char *keys, const char *fallback);

#define key_fail(reader, ...) ((reader)->ok = (reader)->ok && error_input((reader)->err, __VA_ARGS__))
