/* The tokens of a GGUF file: their texts and types, and which of them are BOS, EOS and the like. */
#pragma once

#include "gguf/values.h"
#include "text/buffer.h"

#define GGUF_MAX_TOKENS_BYTES (16 * MIB) /* of the whole list, as the file stores it */
#define GGUF_SPACE "\u2581"

/* The numbers are the format's, but for the first. */
typedef enum {
    TOKEN_ABSENT, /* it only fills the list up to the rows of the model */
    TOKEN_NORMAL,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
} TokenType;

typedef enum { ROLE_BOS, ROLE_EOS, ROLE_UNK, ROLE_SEP, ROLE_PAD, ROLE_MASK, ROLE_COUNT } TokenRole;

/* Starts as {0}. */
typedef struct {
    GgufStrings texts;         /* valid UTF-8 */
    TokenType *types;          /* [texts.count] */
    int64_t roles[ROLE_COUNT]; /* the id of a token that is not absent, or -1 */
} GgufTokens;

/* Call gguf_tokens_free after a failure too. */
bool gguf_tokens_read(const GgufFile *file, GgufTokens *out, Error *err);

void gguf_tokens_free(GgufTokens *tokens);

static inline Span gguf_token_text(const GgufTokens *tokens, size_t id) {
    return (Span){tokens->texts.items[id].data, tokens->texts.items[id].size};
}

/* Whether the token is cut out of a text whole, before the rest is split and merged. */
bool gguf_token_is_added(const GgufTokens *tokens, size_t id);

/* Such as "bos_token". */
const char *gguf_role_name(TokenRole role);

/* Reads a list with a number for each token, where the file has it. The caller frees `out->items`. */
bool gguf_tokens_numbers(const GgufFile *file, const GgufTokens *tokens, const char *name, GgufNumbers *out,
                         Error *err);

/* Fails with a message that names the file, and says to convert the model again. */
#define error_bad_vocabulary(err, file, format, ...) \
    error_input(err, "%s: " format ". Convert the model again", (file)->path.text, __VA_ARGS__)
