#include "text/tokenizer/compare.h"

#include "text/adapted.h"
#include "text/quote.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

#define CURE "Choose a draft model of the same family"

static Tokenizer *open_source(TokenizerSource source, Error *err) {
    TextFiles files;
    if (!text_files_read_adapted(source.model, source.adapter, &files, err))
        return NULL;
    Tokenizer *tokenizer = tokenizer_create(&files, err);
    text_files_free(&files);
    if (!tokenizer)
        error_add_context(err, "%s", source.model);
    return tokenizer;
}

/* A GGUF file spells out the ids that pad a vocabulary, as [PAD151665] and so on. */
static bool stands_for_text(const Tokenizer *tokenizer, int32_t id) {
    static const char PADDING[] = "[PAD";
    Bytes bytes = tokenizer_token_bytes(tokenizer, id);
    bool is_padding = bytes.size >= sizeof PADDING && memcmp(bytes.data, PADDING, sizeof PADDING - 1) == 0;
    return bytes.size > 0 && !is_padding && !tokenizer_is_special(tokenizer, id);
}

static bool mean_the_same(const Tokenizer *target, const Tokenizer *draft, int32_t id) {
    Bytes a = tokenizer_token_bytes(target, id), b = tokenizer_token_bytes(draft, id);
    return (a.size == b.size && memcmp(a.data, b.data, a.size) == 0) ||
           (!stands_for_text(target, id) && !stands_for_text(draft, id));
}

static Quoted quote_token(const Tokenizer *tokenizer, int32_t id) {
    Bytes bytes = tokenizer_token_bytes(tokenizer, id);
    return bytes.size ? span_quote((Span){bytes.data, bytes.size}) : (Quoted){"nothing"};
}

static bool compare(const Tokenizer *target, const Tokenizer *draft, Error *err) {
    int32_t size = tokenizer_size(target), drafts_size = tokenizer_size(draft);
    if (!size != !drafts_size)
        return error_input(err, "%s has no tokenizer, so their ids cannot be compared. Copy its files there",
                           size ? "it" : "the model that it would draft for");
    for (int32_t id = 0; id < MAX(size, drafts_size); id++)
        if (!mean_the_same(target, draft, id))
            return error_input(
                err,
                "its tokenizer differs: id %d is %s there and %s in the model, and they have %d "
                "and %d tokens. " CURE,
                id, quote_token(draft, id).text, quote_token(target, id).text, drafts_size, size);
    return true;
}

bool tokenizer_check_draft(TokenizerSource target, TokenizerSource draft, Error *err) {
    Tokenizer *first = open_source(target, err), *second = first ? open_source(draft, err) : NULL;
    bool ok = second && compare(first, second, err);
    tokenizer_free(first);
    tokenizer_free(second);
    return ok;
}
