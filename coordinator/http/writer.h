/* Writes JSON text piece by piece. Building a tree for each token would cost more than relaying it, and
 * Jansson has no unsigned 64-bit integers. */
#pragma once

#include "text/buffer.h"

/* Starts as {0}. Writing never fails, but may set `failed`, when memory runs out. */
typedef struct {
    ByteBuffer buffer;
    bool failed;
} Writer;

/* These three write what they are given as it is. */
void writer_span(Writer *writer, Span span);
void writer_text(Writer *writer, const char *text);
void writer_format(Writer *writer, const char *format, ...) PRINTF_LIKE(2);

/* The inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void writer_escaped(Writer *writer, Span text);

/* The same in quotes. */
void writer_string(Writer *writer, Span text);

/* With the nine digits that tell floats apart. JSON has no infinity, so the least is OpenAI's -9999. */
void writer_logprob(Writer *writer, float logprob);

/* For a writer that holds the inside of a list: begins an item. */
void writer_item(Writer *list);

/* Appends `from`, and empties it. */
void writer_move(Writer *writer, Writer *from);

/* Leaves it as {0}. */
void writer_free(Writer *writer);
