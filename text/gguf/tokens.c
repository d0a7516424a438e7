#include "text/gguf/tokens.h"

#include "text/gguf/styles.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define TOKENS_KEY GGUF_TOKENIZER "tokens"
#define TYPES_KEY GGUF_TOKENIZER "token_type"

static const struct {
    const char *name, *key;
    const char *usual; /* SentencePiece's, which has the role in a file that gives it to no token */
} ROLES[ROLE_COUNT] = {
    [ROLE_BOS] = {"bos_token", GGUF_TOKENIZER "bos_token_id", "<s>"},
    [ROLE_EOS] = {"eos_token", GGUF_TOKENIZER "eos_token_id", "</s>"},
    [ROLE_UNK] = {"unk_token", GGUF_TOKENIZER "unknown_token_id", "<unk>"},
    [ROLE_SEP] = {"sep_token", GGUF_TOKENIZER "seperator_token_id", NULL}, /* the format spells it so */
    [ROLE_PAD] = {"pad_token", GGUF_TOKENIZER "padding_token_id", NULL},
    [ROLE_MASK] = {"mask_token", GGUF_TOKENIZER "mask_token_id", NULL},
};

const char *gguf_role_name(TokenRole role) {
    return ROLES[role].name;
}

bool gguf_token_is_added(const GgufTokens *tokens, size_t id) {
    TokenType type = tokens->types[id];
    return type == TOKEN_UNKNOWN || type == TOKEN_CONTROL || type == TOKEN_USER_DEFINED;
}

bool gguf_tokens_numbers(const GgufFile *file, const GgufTokens *tokens, const char *name, GgufNumbers *out,
                         Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (key && key->count != tokens->texts.count)
        return error_bad_vocabulary(err, file, "%s has %zu items for %zu tokens", name, key->count,
                                    tokens->texts.count);
    return gguf_numbers(file, name, out, err);
}

static bool read_texts(const GgufFile *file, GgufTokens *out, Error *err) {
    const GgufKey *key = gguf_key(file, TOKENS_KEY);
    if (!key || !key->is_array || key->count == 0)
        return error_bad_vocabulary(err, file, "%s must be a list of tokens", TOKENS_KEY);
    if (key->bytes > GGUF_MAX_TOKENS_BYTES)
        return error_input(err, "%s: %s is larger than the limit of %s. Use a model with another tokenizer",
                           file->path.text, TOKENS_KEY, size_text(GGUF_MAX_TOKENS_BYTES).text);
    if (!gguf_strings(file, TOKENS_KEY, &out->texts, err))
        return false;
    for (size_t id = 0; id < out->texts.count; id++)
        if (utf8_valid_size(gguf_token_text(out, id)) < out->texts.items[id].size)
            return error_bad_vocabulary(err, file, "token %zu of %s is not UTF-8", id, TOKENS_KEY);
    return true;
}

/* The converter's versions give its fillers different types, but the same text. */
static bool is_filler(Span text, size_t id) {
    if (!span_starts_with(text, span_of("[PAD")))
        return text.size == 0;
    char filler[32];
    snprintf(filler, sizeof filler, "[PAD%zu]", id);
    return span_equals(text, span_of(filler));
}

static bool set_types(const GgufFile *file, GgufNumbers given, GgufTokens *out, Error *err) {
    out->types = calloc(out->texts.count, sizeof *out->types);
    if (!out->types)
        return error_no_memory(err);
    for (size_t id = 0; id < out->texts.count; id++) {
        double type = given.items ? given.items[id] : TOKEN_NORMAL;
        if (!(type >= TOKEN_NORMAL && type <= TOKEN_BYTE) || type != (int)type)
            return error_bad_vocabulary(err, file, "%s gives token %zu the unknown type %g", TYPES_KEY, id,
                                        type);
        out->types[id] = is_filler(gguf_token_text(out, id), id) ? TOKEN_ABSENT : (TokenType)type;
    }
    return true;
}

static int64_t find_usual(const GgufTokens *tokens, const char *text) {
    enum { SENTENCEPIECE_MARKS = 3 };
    for (size_t id = 0; text && id < MIN(tokens->texts.count, SENTENCEPIECE_MARKS); id++)
        if (span_equals(gguf_token_text(tokens, id), span_of(text)))
            return (int64_t)id;
    return -1;
}

static bool is_bracketed(Span text) {
    char first = text.data[0], last = text.data[text.size - 1];
    return text.size > 2 && ((first == '<' && last == '>') || (first == '[' && last == ']'));
}

/* Where a tokenizer names no token for a role, the converter takes the id from config.json, and that may be a
 * default that stands for plain text. So a normal token becomes a control token only if it looks like one. */
static bool read_role(const GgufFile *file, TokenRole role, GgufTokens *out, Error *err) {
    int64_t usual = find_usual(out, ROLES[role].usual), id = usual;
    if (!gguf_integer(file, ROLES[role].key, &id, err))
        return false;
    /* Many a config.json puts its padding token just past the vocabulary, and older converters copied that.
     */
    if (role != ROLE_BOS && role != ROLE_EOS && id >= (int64_t)out->texts.count && id != UINT32_MAX)
        id = usual;
    out->roles[role] = -1;
    if (id == -1 || id == UINT32_MAX)
        return true;
    if (id < 0 || (size_t)id >= out->texts.count)
        return error_bad_vocabulary(err, file, "%s is %" PRId64 ", but there are %zu tokens", ROLES[role].key,
                                    id, out->texts.count);
    if (out->types[id] == TOKEN_NORMAL && is_bracketed(gguf_token_text(out, (size_t)id)))
        out->types[id] = TOKEN_CONTROL;
    if (out->types[id] != TOKEN_ABSENT)
        out->roles[role] = id;
    return true;
}

bool gguf_tokens_read(const GgufFile *file, GgufTokens *out, Error *err) {
    GgufNumbers types = {0};
    bool ok = read_texts(file, out, err) && gguf_tokens_numbers(file, out, TYPES_KEY, &types, err) &&
              set_types(file, types, out, err);
    free(types.items);
    for (int role = 0; ok && role < ROLE_COUNT; role++)
        ok = read_role(file, (TokenRole)role, out, err);
    return ok;
}

void gguf_tokens_free(GgufTokens *tokens) {
    free(tokens->texts.items);
    free(tokens->types);
}
