#include "text/tokenizer/stream.h"

#include "text/unicode.h"

#include <stdlib.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* How far one stop string has come. It has no table, so that many streams can share long strings cheaply. */
typedef struct {
    size_t matched; /* the generated text ends with this many bytes of the string */
    bool *hidden;   /* which of those came from a token that the text leaves out; NULL until one does */
} Search;

struct TextStream {
    const Tokenizer *tokenizer;
    ByteBuffer undecoded; /* between calls, the start of a character */
    ByteBuffer held;      /* between calls, the start of a stop string */
    ByteBuffer piece;
    bool drop_space; /* the text has not begun, and the tokenizer put its first space there */
    bool keep_stop, keep_special, stopped;
    const Bytes *stops;
    size_t stop_count, stop_index;
    size_t pushed, min_tokens;
    Search searches[];
};

/* Gives up the match's first bytes until the rest, with `byte`, begins the string again. A byte is given up
 * only once, so there is about one comparison for each byte of the text. */
static void search_advance(Search *search, Bytes stop, char byte, bool is_hidden) {
    for (size_t shift = 0; shift <= search->matched; shift++) {
        size_t kept = search->matched - shift;
        if (stop.data[kept] != byte || (shift > 0 && memcmp(stop.data, stop.data + shift, kept) != 0))
            continue;
        if (search->hidden) {
            memmove(search->hidden, search->hidden + shift, kept);
            search->hidden[kept] = is_hidden;
        }
        search->matched = kept + 1;
        return;
    }
    search->matched = 0;
}

/* Gives up a whole match for the longest end of it that begins the string again. */
static void search_retreat(Search *search, Bytes stop) {
    size_t shift = 1;
    while (memcmp(stop.data, stop.data + shift, stop.size - shift) != 0)
        shift++;
    search->matched -= shift;
    if (search->hidden)
        memmove(search->hidden, search->hidden + shift, search->matched);
}

/* The bytes of the match that are in the text. */
static size_t search_shown(const Search *search) {
    size_t shown = search->matched;
    for (size_t i = 0; search->hidden && i < search->matched; i++)
        shown -= search->hidden[i];
    return shown;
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

Span text_stream_token(const Tokenizer *tokenizer, int32_t id) {
    Bytes bytes = tokenizer_token_bytes(tokenizer, id);
    return bytes.size ? (Span){bytes.data, bytes.size} : span_of("");
}

TextStream *text_stream_create(const Tokenizer *tokenizer, const StreamOptions *options, Error *err) {
    if (!check_stops(tokenizer, options, err))
        return NULL;
    TextStream *stream = calloc(1, sizeof *stream + options->stop_count * sizeof(Search));
    if (!stream) {
        error_no_memory(err);
        return NULL;
    }
    stream->tokenizer = tokenizer;
    stream->keep_stop = options->keep_stop;
    stream->keep_special = options->keep_special;
    stream->stops = options->stops;
    stream->stop_count = options->stop_count;
    stream->min_tokens = options->min_tokens;
    stream->drop_space = tokenizer_drops_first_space(tokenizer);
    for (size_t i = 0; i < options->prompt_count && stream->drop_space; i++)
        stream->drop_space = tokenizer_is_special(tokenizer, options->prompt[i]) ||
                             text_stream_token(tokenizer, options->prompt[i]).size == 0;
    return stream;
}

void text_stream_free(TextStream *stream) {
    if (!stream)
        return;
    for (size_t i = 0; i < stream->stop_count; i++)
        free(stream->searches[i].hidden);
    free(stream->undecoded.data);
    free(stream->held.data);
    free(stream->piece.data);
    free(stream);
}

static void drop_front(ByteBuffer *buffer, size_t size) {
    buffer->size -= size;
    if (size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

/* The first stop string to be complete ends the text; of several that end together, the longest counts. */
static void end_at_stop(TextStream *stream) {
    size_t longest = 0;
    for (size_t i = 0; i < stream->stop_count; i++) {
        Search *search = &stream->searches[i];
        if (search->matched < stream->stops[i].size)
            continue;
        if (stream->pushed <= stream->min_tokens) {
            search_retreat(search, stream->stops[i]);
        } else if (!stream->stopped || search_shown(search) > longest) {
            longest = search_shown(search);
            stream->stop_index = i;
            stream->stopped = true;
        }
    }
    stream->held.size -= stream->keep_stop ? 0 : longest;
}

static bool take_character(TextStream *stream, Span character, Error *err) {
    if (!buffer_append(&stream->held, character, err))
        return false;
    for (size_t i = 0; i < stream->stop_count; i++)
        for (size_t at = 0; at < character.size;
             at++) /* being UTF-8, a stop ends only where a character does */
            search_advance(&stream->searches[i], stream->stops[i], character.data[at], false);
    end_at_stop(stream);
    return true;
}

/* Only the strings that spell the whole token see it, or "s" would stop at every "</s>". */
static bool take_hidden(TextStream *stream, Span token, Error *err) {
    for (size_t i = 0; i < stream->stop_count; i++) {
        Search *search = &stream->searches[i];
        Bytes stop = stream->stops[i];
        if (!memmem(stop.data, stop.size, token.data, token.size))
            continue;
        if (!search->hidden && !(search->hidden = calloc(stop.size, sizeof *search->hidden)))
            return error_no_memory(err);
        for (size_t at = 0; at < token.size && search->matched < stop.size; at++)
            search_advance(search, stop, token.data[at], true);
    }
    end_at_stop(stream);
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
        unsafe = MAX(unsafe, search_shown(&stream->searches[i]));
    Span safe = span_slice(buffer_span(&stream->held), 0, stream->held.size - unsafe);
    stream->piece.size = 0;
    if (!buffer_append(&stream->piece, safe, err))
        return false;
    drop_front(&stream->held, safe.size);
    *out = (TextPiece){{stream->piece.data, stream->piece.size}, stream->stopped, stream->stop_index};
    return true;
}

static bool push(TextStream *stream, int32_t id, bool keep_special, TextPiece *out, Error *err) {
    stream->pushed++;
    Span bytes = text_stream_token(stream->tokenizer, id);
    if (!keep_special && tokenizer_is_special(stream->tokenizer, id))
        return (stream->stopped || take_hidden(stream, bytes, err)) &&
               advance(stream, span_of(""), false, out, err);
    if (stream->drop_space && bytes.size > 0) {
        stream->drop_space = false;
        bytes = span_slice(bytes, bytes.data[0] == ' ', bytes.size);
    }
    return advance(stream, bytes, false, out, err);
}

bool text_stream_push(TextStream *stream, int32_t id, TextPiece *out, Error *err) {
    return push(stream, id, stream->keep_special, out, err);
}

bool text_stream_push_end(TextStream *stream, int32_t id, TextPiece *out, Error *err) {
    return push(stream, id, false, out, err);
}

bool text_stream_flush(TextStream *stream, TextPiece *out, Error *err) {
    bool ok = advance(stream, span_of(""), true, out, err);
    for (size_t i = 0; i < stream->stop_count; i++)
        stream->searches[i].matched = 0; /* nothing is held any more */
    return ok;
}
