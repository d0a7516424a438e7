/* Splits normalized text into the words that BPE works on, and spells them as the vocabulary does. */
#pragma once

#include "text/tokenizer/normalizer.h"

/* What becomes of a pattern's matches. */
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_WITH_PREVIOUS,
    SPLIT_WITH_NEXT,
    SPLIT_CONTIGUOUS
} SplitBehavior;

/* Which pieces get a space in front, if they have none. */
typedef enum { PREFIX_NEVER, PREFIX_FIRST, PREFIX_ALWAYS } PrefixScheme;

/* Every pre-tokenizer is these four actions, in order, each of which may do nothing. */
typedef struct {
    char space[UTF8_MAX_BYTES + 1]; /* 1: respell each space as this */
    PrefixScheme prefix;            /* 2: put that in front */
    Pattern *pattern;               /* 3: split on this, unless NULL */
    SplitBehavior behavior;
    bool invert;     /* the gaps count as the matches */
    bool byte_level; /* 4: spell the parts in GPT-2's alphabet */
} PretokenizerStep;

/* Starts as {0}. */
typedef struct {
    PretokenizerStep steps[MAX_STEPS];
    size_t count;
} Pretokenizer;

/* `json` may be NULL. Call pretokenizer_free after a failure too. */
bool pretokenizer_load(Pretokenizer *pretokenizer, const json_t *json, const Normalizer *normalizer,
                       Error *err);

void pretokenizer_free(Pretokenizer *pretokenizer);

uint64_t pretokenizer_digest(uint64_t digest, const Pretokenizer *pretokenizer);

/* One thread's use of a pre-tokenizer. The caller sets the first four members and zeroes the rest. */
typedef struct {
    const Pretokenizer *pretokenizer;
    Scanner *scanner;
    bool (*take_word)(void *context, Span word, Error *err);
    void *context;
    ByteBuffer spaced[MAX_STEPS], spelled[MAX_STEPS];
} WordSplitter;

/* Hands each word of `text` to `take_word`. `first` says that the whole input starts here. */
bool word_splitter_run(WordSplitter *splitter, Span text, bool first, Error *err);

void word_splitter_free(WordSplitter *splitter);
