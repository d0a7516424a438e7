#include "text/stream.h"

#include "text/unicode.h"

#include <stdlib.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* A Knuth-Morris-Pratt search for one stop string. */
typedef struct {
    char text[STREAM_MAX_STOP_BYTES];
    uint16_t
        borders[STREAM_MAX_STOP_BYTES]; /* [i]: the longest shorter start of `text` that ends at byte i */
    size_t size;
    size_t matched; /* the generated text ends with this many bytes of `text` */
} Stop;

struct TextStream {
    const Tokenizer *tokenizer;
    Buffer undecoded; /* between calls, the start of a character */
    Buffer held;      /* between calls, the start of a stop string */
    Buffer piece;
    bool drop_space; /* the text has not begun, and the tokenizer put its first space there */
    bool keep_stop, stopped;
    size_t stop_count;
    Stop stops[];
};

static void stop_advance(Stop *stop, char byte) {
    while (stop->matched > 0 && stop->text[stop->matched] != byte)
        stop->matched = stop->borders[stop->matched - 1];
    stop->matched += stop->text[stop->matched] == byte;
}

static void stop_prepare(Stop *stop, Bytes text) {
    memcpy(stop->text, text.data, text.size);
    stop->size = text.size;
    for (size_t i = 1; i < text.size; i++) {
        stop_advance(stop, text.data[i]);
        stop->borders[i] = (uint16_t)stop->matched;
    }
    stop->matched = 0;
}

static bool check_stops(const Tokenizer *tokenizer, const StreamOptions *options, Error *err) {
    if (options->stop_count > 0 && tokenizer_size(tokenizer) == 0)
        return error_input(err,
                           "stop strings need a tokenizer, and the model has none. Leave them out, or add "
                           "the model's tokenizer.json");
    if (options->stop_count > STREAM_MAX_STOPS)
        return error_input(err, "there are %zu stop strings. Give at most %d", options->stop_count,
                           STREAM_MAX_STOPS);
    for (size_t i = 0; i < options->stop_count; i++) {
        Span stop = {options->stops[i].data, options->stops[i].size};
        if (stop.size == 0)
            return error_input(err, "stop string %zu is empty. Leave it out", i + 1);
        if (stop.size > STREAM_MAX_STOP_BYTES)
            return error_input(err, "stop string %zu has %zu bytes. Give at most %d", i + 1, stop.size,
                               STREAM_MAX_STOP_BYTES);
        if (utf8_valid_size(stop) < stop.size)
            return error_input(err, "stop string %zu is not UTF-8. Convert it to UTF-8", i + 1);
    }
    return true;
}

static Span visible_bytes(const Tokenizer *tokenizer, int32_t id) {
    Bytes bytes = tokenizer_token_bytes(tokenizer, id);
    return (Span){bytes.data, tokenizer_is_special(tokenizer, id) ? 0 : bytes.size};
}

TextStream *text_stream_create(const Tokenizer *tokenizer, const StreamOptions *options, Error *err) {
    if (!check_stops(tokenizer, options, err))
        return NULL;
    TextStream *stream = calloc(1, sizeof *stream + options->stop_count * sizeof(Stop));
    if (!stream) {
        error_no_memory(err);
        return NULL;
    }
    stream->tokenizer = tokenizer;
    stream->keep_stop = options->keep_stop;
    stream->stop_count = options->stop_count;
    for (size_t i = 0; i < options->stop_count; i++)
        stop_prepare(&stream->stops[i], options->stops[i]);
    stream->drop_space = tokenizer_drops_first_space(tokenizer);
    for (size_t i = 0; i < options->prompt_count && stream->drop_space; i++)
        stream->drop_space = visible_bytes(tokenizer, options->prompt[i]).size == 0;
    return stream;
}

void text_stream_free(TextStream *stream) {
    if (!stream)
        return;
    free(stream->undecoded.data);
    free(stream->held.data);
    free(stream->piece.data);
    free(stream);
}

static void drop_front(Buffer *buffer, size_t size) {
    buffer->size -= size;
    if (size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

/* The first stop string to be complete ends the text; of several that end together, the longest counts. */
static bool take_character(TextStream *stream, Span character, Error *err) {
    if (!buffer_append(&stream->held, character, err))
        return false;
    size_t longest = 0;
    for (Stop *stop = stream->stops; stop < stream->stops + stream->stop_count; stop++) {
        for (size_t i = 0; i < character.size; i++) /* being UTF-8, a stop ends only where a character does */
            stop_advance(stop, character.data[i]);
        if (stop->matched == stop->size)
            longest = MAX(longest, stop->size);
    }
    stream->stopped = longest > 0;
    stream->held.size -= stream->keep_stop ? 0 : longest;
    return true;
}

static bool take_undecoded(TextStream *stream, bool last, Error *err) {
    Span bytes = buffer_span(&stream->undecoded);
    size_t at = 0;
    while (at < bytes.size && !stream->stopped) {
        Utf8Char next = utf8_at(bytes, at);
        if (next.code == UTF8_UNFINISHED && !last)
            break;
        Span character =
            next.code < 0 ? span_of(REPLACEMENT_CHARACTER) : span_slice(bytes, at, at + next.size);
        if (!take_character(stream, character, err))
            return false;
        at += next.size;
    }
    drop_front(&stream->undecoded, at);
    return true;
}

static bool advance(TextStream *stream, Span bytes, bool last, TextPiece *out, Error *err) {
    if (!stream->stopped &&
        (!buffer_append(&stream->undecoded, bytes, err) || !take_undecoded(stream, last, err)))
        return false;
    size_t unsafe = 0;
    for (size_t i = 0; i < stream->stop_count && !last && !stream->stopped && !stream->keep_stop; i++)
        unsafe = MAX(unsafe, stream->stops[i].matched);
    Span safe = span_slice(buffer_span(&stream->held), 0, stream->held.size - unsafe);
    stream->piece.size = 0;
    if (!buffer_append(&stream->piece, safe, err))
        return false;
    drop_front(&stream->held, safe.size);
    *out = (TextPiece){{stream->piece.data, stream->piece.size}, stream->stopped};
    return true;
}

bool text_stream_push(TextStream *stream, int32_t id, TextPiece *out, Error *err) {
    Span bytes = visible_bytes(stream->tokenizer, id);
    if (stream->drop_space && bytes.size > 0) {
        stream->drop_space = false;
        bytes = span_slice(bytes, bytes.data[0] == ' ', bytes.size);
    }
    return advance(stream, bytes, false, out, err);
}

bool text_stream_flush(TextStream *stream, TextPiece *out, Error *err) {
    bool ok = advance(stream, span_of(""), true, out, err);
    for (size_t i = 0; i < stream->stop_count; i++)
        stream->stops[i].matched = 0; /* nothing is held any more */
    return ok;
}
