/* Borrowed bytes, and memory that grows. */
#pragma once

#include "common/error.h"

#include <string.h>

/* Bytes that someone else owns. */
typedef struct {
    const char *data;
    size_t size;
} Span;

/* Starts as {0}; the owner frees `data`, which is aligned for any type. */
typedef struct {
    char *data;
    size_t size, capacity;
} ByteBuffer;

/* Makes room for `extra` bytes after `size`, and a NUL. */
bool buffer_reserve(ByteBuffer *buffer, size_t extra, Error *err);

/* Appends `span`, which must lie outside the buffer, and puts a NUL after it. */
bool buffer_append(ByteBuffer *buffer, Span span, Error *err);

/* Appends `text` with every `from`, which is not empty, replaced by `to`. */
bool buffer_append_replacing(ByteBuffer *buffer, Span text, Span from, Span to, Error *err);

/* Appends to a buffer that is an array of int32_t. */
bool buffer_append_id(ByteBuffer *buffer, int32_t id, Error *err);

static inline Span buffer_span(const ByteBuffer *buffer) {
    return (Span){buffer->data ? buffer->data : "", buffer->size};
}

static inline Span span_of(const char *string) {
    return (Span){string, strlen(string)};
}

static inline Span span_slice(Span span, size_t begin, size_t end) {
    return (Span){span.data + begin, end - begin};
}

static inline bool span_starts_with(Span span, Span start) {
    return span.size >= start.size && memcmp(span.data, start.data, start.size) == 0;
}

static inline bool span_equals(Span span, Span other) {
    return span.size == other.size && span_starts_with(span, other);
}
