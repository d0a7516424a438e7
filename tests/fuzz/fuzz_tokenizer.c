/* The input is a tokenizer.json. One that loads then encodes and decodes some text. */
#include "tests/fuzz/fuzz.h"
#include "text/tokenizer/stream.h"
#include "text/unicode.h"

static void decode(const Tokenizer *tokenizer, TokenIds ids) {
    Error err = {0};
    TextStream *stream = text_stream_create(tokenizer, &(StreamOptions){0}, &err);
    bool ok = stream;
    for (size_t i = 0; ok && i <= ids.count; i++) {
        TextPiece piece;
        ok = i < ids.count ? text_stream_push(stream, ids.ids[i], &piece, &err)
                           : text_stream_flush(stream, &piece, &err);
        if (ok && utf8_valid_size((Span){piece.text.data, piece.text.size}) != piece.text.size)
            abort();
    }
    fuzz_check(ok, &err);
    text_stream_free(stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char TEXT[] = "<s> It's  12345 e\xcc\x81\xf0\x9f\x98\x80 the\r\n\t\0<|endoftext|> ";
    Error err = {0};
    TextFiles files = {0};
    TokenIds ids = {0};
    Tokenizer *tokenizer = text_files_add(&files, "tokenizer.json", (const char *)data, size, &err)
                               ? tokenizer_create(&files, &err)
                               : NULL;
    fuzz_check(tokenizer && tokenizer_encode(tokenizer, TEXT, sizeof TEXT - 1, ENCODE_PROMPT, &ids, &err),
               &err);
    if (tokenizer)
        decode(tokenizer, ids);
    free(ids.ids);
    tokenizer_free(tokenizer);
    text_files_free(&files);
    return 0;
}
