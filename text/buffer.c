#include "text/buffer.h"

#include <stdlib.h>

bool buffer_reserve(ByteBuffer *buffer, size_t extra, Error *err) {
    if (buffer->data && extra < buffer->capacity - buffer->size)
        return true;
    size_t capacity = MAX(buffer->size + extra + 1, 2 * buffer->capacity + 64);
    char *grown = realloc(buffer->data, capacity);
    if (!grown)
        return error_no_memory(err);
    buffer->data = grown;
    buffer->capacity = capacity;
    return true;
}

bool buffer_append(ByteBuffer *buffer, Span span, Error *err) {
    if (!buffer_reserve(buffer, span.size, err))
        return false;
    if (span.size > 0)
        memcpy(buffer->data + buffer->size, span.data, span.size);
    buffer->size += span.size;
    buffer->data[buffer->size] = '\0';
    return true;
}

bool buffer_append_replacing(ByteBuffer *buffer, Span text, Span from, Span to, Error *err) {
    for (const char *found; (found = memmem(text.data, text.size, from.data, from.size));) {
        size_t at = (size_t)(found - text.data);
        if (!buffer_append(buffer, span_slice(text, 0, at), err) || !buffer_append(buffer, to, err))
            return false;
        text = span_slice(text, at + from.size, text.size);
    }
    return buffer_append(buffer, text, err);
}

bool buffer_append_id(ByteBuffer *buffer, int32_t id, Error *err) {
    return buffer_append(buffer, (Span){(const char *)&id, sizeof id}, err);
}
