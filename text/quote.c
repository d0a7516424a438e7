#include "text/quote.h"

#include "text/unicode.h"

#include <stdio.h>

Quoted span_quote(Span span) {
    char shown[80] = {0};
    size_t size = 0;
    while (size < span.size && size + UTF8_MAX_BYTES < sizeof shown) {
        Utf8Char next = utf8_at(span, size);
        if (next.code < ' ' || (next.code >= 0x7f && next.code < 0xa0))
            memset(shown + size, '?', next.size);
        else
            memcpy(shown + size, span.data + size, next.size);
        size += next.size;
    }
    Quoted out;
    snprintf(out.text, sizeof out.text, "\"%s%s\"", shown, size < span.size ? "..." : "");
    return out;
}
