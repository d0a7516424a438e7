/* Encoding goes: raw added tokens, normalizer, normalized added tokens, pre-tokenizer, BPE, frame. */
#include "text/tokenizer/tokenizer.h"

#include "common/file.h"
#include "text/digest.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/frame.h"
#include "text/tokenizer/pretokenizer.h"
#include "text/tokenizer/recipe_read.h"
#include "text/tokenizer/recipe_tokens.h"

#include <malloc.h>
#include <stdlib.h>

/* Room for a text of spaces that each become three fallback bytes. Only an odd normalizer gets past it. */
#define MAX_SPELLED_BYTES (4 * TOKENIZER_MAX_TEXT_BYTES)

struct Tokenizer {
    json_t *config;
    AddedTokens added;
    Normalizer normalizer;
    Pretokenizer pretokenizer;
    Bpe bpe;
    Frame frame;
    Decoder decoder;
    int32_t eos;
};

static bool load_stages(Tokenizer *tokenizer, const Recipe *recipe, Error *err) {
    const json_t *pipeline = recipe->pipeline;
    const Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    AddedTokens *added = &tokenizer->added;
    bool ok = bpe_load(&tokenizer->bpe, json_member(pipeline, "model"), err) &&
              normalizer_load(&tokenizer->normalizer, json_member(pipeline, "normalizer"), err) &&
              pretokenizer_load(&tokenizer->pretokenizer, json_member(pipeline, "pre_tokenizer"),
                                &tokenizer->normalizer, err) &&
              added_load(added, recipe->added_tokens, vocabulary, &tokenizer->normalizer, err) &&
              decoder_load(&tokenizer->decoder, json_member(pipeline, "decoder"), vocabulary, added, err) &&
              frame_load(&tokenizer->frame, recipe, added, tokenizer->decoder.size, err);
    return ok || error_context(err, "%s", recipe->source);
}

/* Parsing Gemma's tokenizer.json takes 200 MB in small blocks, which glibc would keep after they are freed.
 */
static void return_free_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

Tokenizer *tokenizer_create(const TextFiles *files, Error *err) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        error_no_memory(err);
        return NULL;
    }
    Recipe recipe = {0};
    bool ok = recipe_read(&recipe, files, err) && (!recipe.pipeline || load_stages(tokenizer, &recipe, err));
    Span eos = recipe_token_content(json_member(recipe.config, "eos_token"));
    tokenizer->eos = recipe.guesses_eos ? NO_TOKEN : added_find(&tokenizer->added, eos);
    tokenizer->config = json_incref(recipe.config);
    recipe_free(&recipe);
    return_free_memory();
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

Tokenizer *tokenizer_open(const char *model, Error *err) {
    TextFiles files;
    if (!text_files_read(model, &files, err))
        return NULL;
    Tokenizer *tokenizer = tokenizer_create(&files, err);
    text_files_free(&files);
    if (!tokenizer)
        error_add_context(err, "%s", model);
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    json_decref(tokenizer->config);
    added_free(&tokenizer->added);
    normalizer_free(&tokenizer->normalizer);
    pretokenizer_free(&tokenizer->pretokenizer);
    bpe_free(&tokenizer->bpe);
    decoder_free(&tokenizer->decoder);
    free(tokenizer);
}

/* The state of one call to tokenizer_encode. */
typedef struct {
    const Tokenizer *tokenizer;
    WordSplitter splitter;
    ByteBuffer normalized[2];
    BpeScratch bpe;
    size_t spelled_bytes;
    ByteBuffer ids;
} Encoding;

static bool encode_word(void *context, Span word, Error *err) {
    Encoding *encoding = context;
    encoding->spelled_bytes += word.size;
    if (encoding->spelled_bytes > MAX_SPELLED_BYTES)
        return error_input(err, "the text grows past %s in the tokenizer. Send a shorter one",
                           size_text(MAX_SPELLED_BYTES).text);
    return bpe_encode(&encoding->tokenizer->bpe, word, &encoding->bpe, &encoding->ids, err);
}

/* Encodes text that holds no added token of some set. `first` says that the whole input starts here. */
typedef bool EncodeBetween(Encoding *encoding, Span text, bool first, Error *err);

static bool encode_around(Encoding *encoding, AddedScan scan, bool first, EncodeBetween *between,
                          Error *err) {
    for (;; first = false) {
        Span before;
        int32_t id = added_scan_next(&scan, &before);
        if (before.size > 0 && !between(encoding, before, first, err))
            return false;
        if (id == NO_TOKEN)
            return true;
        if (!buffer_append_id(&encoding->ids, id, err))
            return false;
    }
}

static bool encode_normalized(Encoding *encoding, Span text, bool first, Error *err) {
    return word_splitter_run(&encoding->splitter, text, first, err);
}

static bool encode_raw(Encoding *encoding, Span text, bool first, Error *err) {
    const Tokenizer *tokenizer = encoding->tokenizer;
    AddedScan scan = {.set = tokenizer->added.normalized};
    return normalizer_apply(&tokenizer->normalizer, encoding->splitter.scanner, text, encoding->normalized,
                            &scan.text, err) &&
           encode_around(encoding, scan, first, encode_normalized, err);
}

static bool encode_framed(Encoding *encoding, Span text, EncodeMode mode, Error *err) {
    static const Frame BARE;
    const Frame *frame = mode == ENCODE_PROMPT ? &encoding->tokenizer->frame : &BARE;
    AddedScan scan = {.set = encoding->tokenizer->added.raw, .text = text};
    return buffer_append(&encoding->ids, frame_side_bytes(&frame->before), err) &&
           encode_around(encoding, scan, true, encode_raw, err) &&
           buffer_append(&encoding->ids, frame_side_bytes(&frame->after), err);
}

static bool check_text(const Tokenizer *tokenizer, Span text, Error *err) {
    if (tokenizer_size(tokenizer) == 0)
        return error_input(
            err, "the model has no tokenizer. Add its tokenizer.json to its folder, or send token ids");
    if (text.size > TOKENIZER_MAX_TEXT_BYTES)
        return error_input(err, "the text is larger than the limit of %s. Send a shorter one",
                           size_text(TOKENIZER_MAX_TEXT_BYTES).text);
    size_t valid = utf8_valid_size(text);
    return valid == text.size ||
           error_input(err, "the text is not UTF-8 at byte %zu. Convert it to UTF-8", valid);
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, EncodeMode mode,
                      TokenIds *out, Error *err) {
    *out = (TokenIds){0};
    Span input = {size > 0 ? text : "", size};
    if (!check_text(tokenizer, input, err))
        return false;
    Scanner *scanner = scanner_create(err);
    if (!scanner)
        return false;
    Encoding encoding = {
        .tokenizer = tokenizer,
        .splitter = {.pretokenizer = &tokenizer->pretokenizer,
                     .scanner = scanner,
                     .take_word = encode_word,
                     .context = &encoding},
    };
    bool ok = encode_framed(&encoding, input, mode, err);
    if (ok)
        *out = (TokenIds){(int32_t *)encoding.ids.data, encoding.ids.size / sizeof *out->ids};
    else
        free(encoding.ids.data);
    free(encoding.normalized[0].data);
    free(encoding.normalized[1].data);
    bpe_scratch_free(&encoding.bpe);
    word_splitter_free(&encoding.splitter);
    scanner_free(scanner);
    return ok;
}

int32_t tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->decoder.size;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->eos;
}

uint64_t tokenizer_digest(const Tokenizer *tokenizer) {
    if (tokenizer_size(tokenizer) == 0)
        return 0;
    uint64_t digest = added_digest(0, &tokenizer->added);
    digest = normalizer_digest(digest, &tokenizer->normalizer);
    digest = pretokenizer_digest(digest, &tokenizer->pretokenizer);
    digest = bpe_digest(digest, &tokenizer->bpe);
    digest = digest_bytes(digest, frame_side_bytes(&tokenizer->frame.before));
    digest = digest_bytes(digest, frame_side_bytes(&tokenizer->frame.after));
    return decoder_digest(digest, &tokenizer->decoder);
}

const json_t *tokenizer_config(const Tokenizer *tokenizer) {
    return tokenizer->config;
}

Bytes tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id) {
    const Decoder *decoder = &tokenizer->decoder;
    if (id < 0 || id >= decoder->size)
        return (Bytes){"", 0};
    return (Bytes){decoder->text.data + decoder->places[id].offset, decoder->places[id].size};
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->decoder.size && tokenizer->decoder.special[id];
}

bool tokenizer_drops_first_space(const Tokenizer *tokenizer) {
    return tokenizer->decoder.drops_first_space;
}
