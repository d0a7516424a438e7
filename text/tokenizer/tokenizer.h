/* A model's BPE tokenizer. It never changes once made, so several threads may use it at once. */
#pragma once

#include "text/files.h"

#define TOKENIZER_MAX_TEXT_BYTES (16 * MIB)

typedef struct Tokenizer Tokenizer;

typedef struct {
    int32_t *ids; /* from malloc; may be NULL where `count` is 0 */
    size_t count;
} TokenIds;

typedef enum {
    ENCODE_PROMPT, /* with the tokens that the model expects around a text, such as BOS */
    ENCODE_BARE,   /* without them; special tokens spelled out in the text are still recognized */
} EncodeMode;

/* Keeps nothing of `files`. Where they hold no tokenizer, the result serves a
 * model that works with ids: every id decodes to nothing, and tokenizer_encode fails and says why. */
Tokenizer *tokenizer_create(const TextFiles *files, Error *err);

/* text_files_read, then tokenizer_create. */
Tokenizer *tokenizer_open(const char *model, Error *err);

/* Accepts NULL. */
void tokenizer_free(Tokenizer *tokenizer);

/* One more than the largest id; 0 where the model has no tokenizer. */
int32_t tokenizer_size(const Tokenizer *tokenizer);

/* The id of the eos_token that the files name, or -1. The default of a tokenizer's class does not count. */
int32_t tokenizer_eos(const Tokenizer *tokenizer);

/* Identifies all that decides a text's ids and an id's text, however the files lay it out; 0 with no
 * tokenizer. It leaves out tokenizer_eos, which is one of a model's end tokens. Each call reads the whole
 * vocabulary. */
uint64_t tokenizer_digest(const Tokenizer *tokenizer);

/* tokenizer_config.json with the special tokens of the other files, or NULL with no tokenizer. */
const struct json_t *tokenizer_config(const Tokenizer *tokenizer);

/* Gives the ids that transformers gives for `text` (docs/text.md has the exceptions), which must be UTF-8 and
 * may hold NULs. The caller frees `out->ids`. On failure `out` is empty. */
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, EncodeMode mode,
                      TokenIds *out, Error *err);

/* What `id` stands for in the middle of a text; this need not be whole UTF-8. Empty for any id outside the
 * vocabulary, which models pad. The tokenizer owns the bytes, and no NUL follows them. */
Bytes tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id);

/* True for BOS, EOS and the like, which generated text leaves out. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* True where the tokenizer puts a space before a text, so that decoding drops the text's first space. */
bool tokenizer_drops_first_space(const Tokenizer *tokenizer);
