/* How a request chooses its tokens. Plain data, so it can cross ranks and reach a GPU as it is. */
#pragma once

#include "common/error.h"

enum { MAX_TOP_LOGPROBS = 20, MAX_TOKEN_BIASES = 1024 };

/* Applied in this order: penalties, biases, the mask, temperature, top-k, top-p, min-p, typical-p. */
typedef struct {
    uint64_t seed;
    uint32_t choice;   /* tells apart several answers to one prompt and seed */
    int32_t top_k;     /* 0: off */
    float temperature; /* 0: greedy */
    float top_p;       /* 1: off */
    float min_p;       /* 0: off. Drops the tokens with less than this share of the likeliest's chance */
    float typical_p;   /* 1: off */
    float repetition_penalty; /* 1: off. Counts the prompt and the output, as transformers does */
    float frequency_penalty;  /* 0: off. This and the next count the output alone, as OpenAI does */
    float presence_penalty;
} Sampling;

#define SAMPLING_GREEDY ((Sampling){.top_p = 1, .typical_p = 1, .repetition_penalty = 1})

static inline bool sampling_has_penalties(const Sampling *sampling) {
    return sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
           sampling->presence_penalty != 0;
}

/* Added to a token's logit. */
typedef struct {
    int32_t token;
    float amount; /* from -100 to 100 */
} TokenBias;

/* A mask says which tokens may be chosen: token t may if bit t % 32 of word t / 32 is set. The bits past the
 * vocabulary are clear. */
static inline int mask_words(int vocabulary) {
    return CEIL_DIV(vocabulary, 32);
}

static inline bool mask_allows(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

static inline bool mask_allows_none(const uint32_t *mask, int vocabulary) {
    uint32_t any = 0;
    for (int word = 0; word < mask_words(vocabulary); word++)
        any |= mask[word];
    return any == 0;
}

/* A log-probability is always under the model's own distribution, before any of the above. */
typedef struct {
    int32_t token;
    float logprob;
} TokenLogprob;

bool sampling_check(const Sampling *sampling, Error *err);

/* The tokens must be in rising order, and no two the same. */
bool sampling_check_biases(const TokenBias *biases, size_t count, int vocabulary, Error *err);
