/* Turns one request's tokens into text as they arrive, and watches for its stop strings.
 *
 * Every piece is valid UTF-8 (bytes that are not become U+FFFD), and the pieces join to exactly the whole
 * text. Bytes that may yet become a character or a stop string are held back.
 *
 * Special tokens are left out unless `keep_special` is set. A stop string that spells a whole one matches it
 * all the same, and any other stop string passes over it. */
#pragma once

#include "text/buffer.h"
#include "text/tokenizer/tokenizer.h"

#define STREAM_MAX_STOPS 64
#define STREAM_MAX_STOP_BYTES 1024

typedef struct TextStream TextStream;

typedef struct {
    const int32_t *prompt; /* the text continues these ids, so its first space is kept; may be empty */
    size_t prompt_count;
    const Bytes *stops; /* UTF-8 and not empty; looked for in the generated text only */
    size_t stop_count;
    size_t min_tokens; /* a stop string that ends within so many tokens does not count */
    bool keep_stop;    /* end the text after the stop string, not before it; so none is held back */
    bool keep_special; /* special tokens are text like any other */
} StreamOptions;

typedef struct {
    Bytes text;        /* often empty; followed by a NUL; the stream's own, until the next call on it */
    bool stopped;      /* a stop string has matched: the text is complete, and later pieces are empty */
    size_t stop_index; /* of that string */
} TextPiece;

/* `tokenizer` and the stop strings must outlive the stream. Stop strings that are past the limits, or
 * that are given for a model with no tokenizer, are an input error. */
TextStream *text_stream_create(const Tokenizer *tokenizer, const StreamOptions *options, Error *err);

/* Accepts NULL. */
void text_stream_free(TextStream *stream);

/* Takes the next token and gives the text that is now safe to send. Fails only when memory runs out. */
bool text_stream_push(TextStream *stream, int32_t id, TextPiece *out, Error *err);

/* The same for an end-of-sequence token, which is left out if it is special, whatever the options. */
bool text_stream_push_end(TextStream *stream, int32_t id, TextPiece *out, Error *err);

/* tokenizer_token_bytes, with data that is never NULL. */
Span text_stream_token(const Tokenizer *tokenizer, int32_t id);

/* Gives whatever was held back. Call it after the last token. */
bool text_stream_flush(TextStream *stream, TextPiece *out, Error *err);
