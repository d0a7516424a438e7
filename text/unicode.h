/* UTF-8, classes of characters, and normal forms. */
#pragma once

#include "text/buffer.h"

#define UTF8_MAX_BYTES 4
#define CODE_POINT_MAX 0x10FFFF

typedef struct {
    int32_t first, last;
} CodeRange;

enum {
    UTF8_INVALID = -1,    /* `size` bytes that one U+FFFD should replace */
    UTF8_UNFINISHED = -2, /* the text ends in `size` bytes that more bytes could make a character */
};

typedef struct {
    int32_t code; /* a code point, UTF8_INVALID or UTF8_UNFINISHED */
    size_t size;  /* at least 1 */
} Utf8Char;

/* The character that starts at `at`, which is inside `text`. */
Utf8Char utf8_at(Span text, size_t at);

/* The character that ends at `end`, which is above 0, in valid UTF-8. */
Utf8Char utf8_before(Span text, size_t end);

/* The number of bytes at the start of `text` that are whole, valid characters. */
size_t utf8_valid_size(Span text);

/* Unicode's White_Space property. */
bool unicode_is_space(int32_t code);

/* A word character as UTS #18 defines it. */
bool unicode_is_word(int32_t code);

typedef struct {
    bool compose;       /* NFC or NFKC */
    bool compatibility; /* NFKC or NFKD */
} NormalForm;

/* Appends valid UTF-8 `text` to `out` in a normal form. */
bool unicode_normalize(Span text, NormalForm form, ByteBuffer *out, Error *err);
