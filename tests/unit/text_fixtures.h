/* The small tokenizers in fixtures/tokenizers, and helpers that the text tests share. */
#pragma once

#include "common/file.h"
#include "tests/unit/unit.h"
#include "text/quote.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/stream.h"

#define TOKENIZERS FIXTURES "/tokenizers"

static Error err;

static inline Path style_folder(const char *style) {
    Path folder;
    assert_ok(path_join(&folder, TOKENIZERS, style, &err), err);
    return folder;
}

static inline Tokenizer *open_style(const char *style) {
    Path folder = style_folder(style);
    Tokenizer *tokenizer = tokenizer_open(folder.text, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

static inline TokenIds encode(const Tokenizer *tokenizer, Span text, EncodeMode mode) {
    TokenIds ids;
    assert_ok(tokenizer_encode(tokenizer, text.data, text.size, mode, &ids, &err), err);
    return ids;
}

static inline void append(ByteBuffer *buffer, Span text) {
    assert_ok(buffer_append(buffer, text, &err), err);
}

static inline ByteBuffer repeat(const char *unit, size_t count) {
    ByteBuffer text = {0};
    for (size_t i = 0; i < count; i++)
        append(&text, span_of(unit));
    return text;
}

static inline void assert_same_text(Span got, Span expected) {
    if (!span_equals(got, expected))
        fail_msg("got %s, expected %s", span_quote(got).text, span_quote(expected).text);
}

/* The pieces that a stream makes of `ids`, joined. */
static inline ByteBuffer stream_whole(const Tokenizer *tokenizer, const StreamOptions *options,
                                      TokenIds ids) {
    TextStream *stream = text_stream_create(tokenizer, options, &err);
    assert_ok(stream, err);
    ByteBuffer whole = {0};
    for (size_t i = 0; i <= ids.count; i++) {
        TextPiece piece;
        assert_ok(i < ids.count ? text_stream_push(stream, ids.ids[i], &piece, &err)
                                : text_stream_flush(stream, &piece, &err),
                  err);
        assert_int_equal(piece.text.data[piece.text.size], '\0');
        append(&whole, (Span){piece.text.data, piece.text.size});
    }
    text_stream_free(stream);
    return whole;
}
