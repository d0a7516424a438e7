#pragma once

#include "text/buffer.h"

/* Text from a file as a message may show it: in quotes, short, and with no control characters. Use as
 * `span_quote(span).text`. */
typedef struct {
    char text[96];
} Quoted;
Quoted span_quote(Span span);
