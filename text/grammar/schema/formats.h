/* The values of `format` that are enforced. */
#pragma once

#include "text/buffer.h"

/* No regular expression is exactly a format, and validators disagree at the edges, so there is one on each
 * side. Both match as a whole. */
typedef struct {
    const char *name;
    const char *surely; /* every match is valid */
    const char *maybe;  /* every valid string matches */
} StringFormat;

/* NULL for a format that is only an annotation. */
const StringFormat *string_format_find(Span name);
