/* Added tokens, which are cut out of the text whole before the rest is split into words. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

#define ADDED_MAX_TOKENS 100000
#define ADDED_MAX_BYTES 256

typedef struct {
    ByteBuffer content; /* as the files spell it */
    ByteBuffer text;    /* as it is looked for: after the normalizer, if `normalized` */
    int32_t id;
    bool special;
    bool normalized;     /* looked for in the normalized text, not the raw one */
    bool lstrip, rstrip; /* swallows the white space on that side */
    bool single_word;    /* does not count with a word character beside it */
} AddedToken;

/* Tokens that are looked for together, sorted by text. */
typedef struct {
    const AddedToken *tokens;
    size_t count;
} AddedSet;

/* Starts as {0}. */
typedef struct {
    AddedToken *tokens;
    size_t count;
    AddedSet raw, normalized; /* the two halves of `tokens` */
    int32_t size;             /* one more than the largest id */
} AddedTokens;

/* From a list of tokens with distinct contents. As in transformers, a token keeps the id that it has in the
 * vocabulary, and the others are numbered on from the vocabulary's count. One that is "spelled" is given as
 * the normalizer would leave it. Call added_free after a failure too. */
bool added_load(AddedTokens *added, const json_t *list, const Vocabulary *vocabulary,
                const Normalizer *normalizer, Error *err);

void added_free(AddedTokens *added);

/* The id of the token that the files spell as `content`, or NO_TOKEN. */
int32_t added_find(const AddedTokens *added, Span content);

uint64_t added_digest(uint64_t digest, const AddedTokens *added);

/* A walk through valid UTF-8. The caller sets `set` and `text` and zeroes the rest. */
typedef struct {
    AddedSet set;
    Span text;
    size_t at;         /* the search goes on from here */
    size_t taken;      /* the text up to here has been handed out or swallowed */
    size_t spaces_end; /* of the last run of white space that was measured */
} AddedScan;

/* Gives the id of the leftmost, longest token, and the text before it; at the end, NO_TOKEN and the rest. */
int32_t added_scan_next(AddedScan *scan, Span *before);
