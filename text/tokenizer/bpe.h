/* Byte-pair encoding: turns one word into ids. */
#pragma once

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/vocabulary.h"

#define BPE_MAX_RANKED_BYTES 512 /* finding a token's merges takes the square of its length */

typedef struct {
    int32_t left, right; /* the pair of ids */
    int32_t merged;
    uint32_t rank; /* from 1, and the lowest goes first; 0 marks a free slot */
} Merge;

/* Starts as {0}. */
typedef struct {
    Vocabulary vocabulary;
    Merge *merges; /* [merge_mask + 1]: a hash table */
    size_t merge_mask;
    bool joinable[UINT8_MAX + 1][UINT8_MAX + 1]; /* [a][b]: some merge puts byte a before byte b */
    int32_t character_ids[BYTE_LEVEL_LIMIT];     /* spares the commonest look-ups */
    int32_t byte_ids[UINT8_MAX + 1];             /* of <0x00> to <0xFF>; NO_TOKEN without byte fallback */
    int32_t unknown_id;
    bool has_unknown;   /* the file names one, even if the vocabulary lacks it */
    bool fuse_unknown;  /* a run of unknown characters makes one token */
    bool ignore_merges; /* a word that is in the vocabulary is one token */
} Bpe;

/* One thread's working memory. Starts as {0}. */
typedef struct {
    ByteBuffer symbols, queue;
} BpeScratch;

/* From tokenizer.json's "model". In place of "merges" it may have "ranks", with a number for each id: any two
 * tokens that spell a third then merge at that one's rank, unless one of the three has the rank 0. Call
 * bpe_free after a failure too. */
bool bpe_load(Bpe *bpe, const json_t *model, Error *err);

void bpe_free(Bpe *bpe);

uint64_t bpe_digest(uint64_t digest, const Bpe *bpe);

/* Appends the ids of one word, which is valid UTF-8 and under 2 GiB, in O(n log n) time. */
bool bpe_encode(const Bpe *bpe, Span text, BpeScratch *scratch, ByteBuffer *ids, Error *err);

void bpe_scratch_free(BpeScratch *scratch);
