/* Walks a file in Java's properties syntax, cutting it up in place. The text is UTF-8, and blanks after a
 * value are dropped. */
#pragma once

#include "common/lines.h"

typedef struct {
    const char *key, *value; /* `key` is NULL at the end */
    int line;
} Property;

/* `lines` comes from lines_start. `out->line` is set on failure too. */
bool properties_next(Lines *lines, Property *out, Error *err);
