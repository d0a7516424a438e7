/* A buffer that remembers a failure to grow, so that a long run of small writes needs one check. */
#pragma once

#include "text/buffer.h"

/* Starts as {0}; the owner frees `bytes.data`. */
typedef struct {
    ByteBuffer bytes;
    bool has_failed;
} Tape;

static inline void tape_put(Tape *tape, Span text) {
    Error ignored;
    tape->has_failed |= !buffer_append(&tape->bytes, text, &ignored);
}

static inline void tape_print(Tape *tape, const char *text) {
    tape_put(tape, span_of(text));
}

static inline void tape_put_byte(Tape *tape, char byte) {
    tape_put(tape, (Span){&byte, 1});
}

static inline Span tape_span(const Tape *tape) {
    return buffer_span(&tape->bytes);
}

/* Drops the first `size` bytes. */
static inline void tape_drop(Tape *tape, size_t size) {
    tape->bytes.size -= size;
    if (size > 0)
        memmove(tape->bytes.data, tape->bytes.data + size, tape->bytes.size);
}

static inline void tape_clear(Tape *tape) {
    tape->bytes.size = 0;
}

static inline bool tape_check(const Tape *tape, Error *err) {
    return !tape->has_failed || error_no_memory(err);
}
