/* What one step computes: a run of new tokens for each of several sequences. Each token is one row. */
#pragma once

#include "common/tensor/sampling.h"

/* How a block keeps what it knows of earlier tokens. Each kind has its own pages, and its own page tables. */
typedef enum {
    STATE_PAGED,    /* keys and values for every position */
    STATE_WINDOWED, /* the same, for the positions in a window */
    STATE_KINDS,
} StateKind;

typedef struct {
    int32_t row, count; /* its new tokens. Sequences fill the rows in order */
    int32_t position;   /* of the first of them */
    /* Where its page tables start in Batch.page_tables. Both are indexed by position / PAGE_TOKENS, but the
     * windowed one has entries only for the pages that the new tokens see. */
    int32_t pages[STATE_KINDS];
    int32_t slot; /* of recurrent state, that it starts from. At position 0 it starts from zeros instead */
} BatchSequence;

enum { NO_SLOT = -1 };

/* A decoding sequence has one row, and then up to this many that guess the tokens to come. */
enum { MAX_DRAFT_ROWS = 15 };

/* What to make of a row's logits. */
typedef struct {
    Sampling sampling;
    int32_t position;  /* of the token to choose */
    int32_t forced;    /* the token to score instead of choosing one, or -1 */
    int32_t top_count; /* alternatives to report */
    int32_t result;    /* where its 1 + top_count results start: the token, then the alternatives */
    int32_t history;   /* where the `position` tokens before it start in Batch.histories; -1: no penalties */
    int32_t prompt_count; /* how many of those are the prompt */
    Range mask;           /* its words in Batch.masks, which allow at least one token. Empty if any will do */
    Range biases;         /* its own in Batch.biases, in rising order of token */
    /* A rank that has a share of the vocabulary may be sent only that share's history and biases, and its
     * masks then begin at the word with its first token. */
    int32_t history_omitted;
} BatchOutput;

typedef struct {
    int32_t rows, sequences, outputs, results;
    int32_t pages;          /* in all the page tables */
    int32_t history_tokens; /* in all the histories */
    int32_t mask_words;     /* in all the masks */
    int32_t biases;
    int32_t drafts; /* rows that are guesses. A step with no prompt has `sequences + drafts` rows */
} BatchCounts;

typedef struct {
    BatchCounts count;

    /* Every rank has these: */
    int32_t *tokens; /* [rows] */
    /* [rows]: the slot that gets the recurrent state after each row, or NO_SLOT. Where the model has such
     * state, each sequence's last row has one. It may be the slot that the sequence starts from. No slot is
     * saved to twice in a step, or is saved to by one sequence and read by another. */
    int32_t *saves;
    BatchSequence *sequences;
    int32_t *page_tables;
    int32_t *output_rows; /* [outputs]: the rows whose logits are wanted, in rising order */

    /* These are NULL on a rank that does not sample: */
    BatchOutput *outputs;
    int32_t *histories; /* several outputs of a sequence share one, and likewise their biases */
    uint32_t *masks;
    TokenBias *biases;

    /* Only for a backend that `replays_steps`: */
    /* The last rows, which only bring the step to a graph's size. Each is a sequence at position 0, with a
     * page of its own, no slot to save to, and an output that has no results. */
    int32_t padding;
    bool is_rehearsal; /* the backend gets ready for such a step, and computes nothing */
} Batch;

/* The result's token where the logits were not finite. */
enum { TOKEN_NOT_FINITE = -1 };
