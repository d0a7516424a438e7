#include "coordinator/http/writer.h"

#include "text/unicode.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { USUAL_FORMAT_BYTES = 160, LEAST_LOGPROB = -9999 };

static bool reserve(Writer *writer, size_t extra) {
    Error err;
    writer->failed = writer->failed || !buffer_reserve(&writer->buffer, extra, &err);
    return !writer->failed;
}

void writer_span(Writer *writer, Span span) {
    Error err;
    writer->failed = writer->failed || !buffer_append(&writer->buffer, span, &err);
}

void writer_text(Writer *writer, const char *text) {
    writer_span(writer, span_of(text));
}

void writer_format(Writer *writer, const char *format, ...) {
    ByteBuffer *buffer = &writer->buffer;
    for (size_t room = USUAL_FORMAT_BYTES; reserve(writer, room);) {
        va_list arguments;
        va_start(arguments, format);
        size_t size = (size_t)vsnprintf(buffer->data + buffer->size, room + 1, format, arguments);
        va_end(arguments);
        if (size <= room) {
            buffer->size += size;
            return;
        }
        room = size;
    }
}

/* Python's splitlines, with which clients cut a stream into events, ends a line at the last three too. */
static bool needs_escape(int32_t code) {
    return code < ' ' || code == '"' || code == '\\' || code == 0x85 || code == 0x2028 || code == 0x2029;
}

void writer_escaped(Writer *writer, Span text) {
    size_t plain = 0; /* where the run that needs no escape began */
    for (size_t at = 0; at < text.size;) {
        Utf8Char next = utf8_at(text, at);
        if (needs_escape(next.code)) {
            writer_span(writer, span_slice(text, plain, at));
            plain = at + next.size;
            if (next.code == '"' || next.code == '\\' || next.code == '\n')
                writer_span(writer, (Span){(char[]){'\\', (char)(next.code == '\n' ? 'n' : next.code)}, 2});
            else
                writer_format(writer, "\\u%04x", next.code < 0 ? 0xfffd : (unsigned)next.code);
        }
        at += next.size;
    }
    if (plain < text.size)
        writer_span(writer, span_slice(text, plain, text.size));
}

void writer_string(Writer *writer, Span text) {
    writer_text(writer, "\"");
    writer_escaped(writer, text);
    writer_text(writer, "\"");
}

void writer_logprob(Writer *writer, float logprob) {
    float shown = isfinite(logprob) ? logprob : LEAST_LOGPROB;
    writer_format(writer, shown == truncf(shown) ? "%.1f" : "%.9g", shown); /* never an integer */
}

void writer_item(Writer *list) {
    if (list->buffer.size > 0)
        writer_text(list, ",");
}

void writer_move(Writer *writer, Writer *from) {
    writer->failed |= from->failed;
    writer_span(writer, buffer_span(&from->buffer));
    from->buffer.size = 0;
}

void writer_free(Writer *writer) {
    free(writer->buffer.data);
    *writer = (Writer){0};
}
