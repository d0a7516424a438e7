/* How a request chooses its tokens. Plain data, so it can cross ranks and reach a GPU as it is. */
#pragma once

#include "common/error.h"

enum { MAX_TOP_LOGPROBS = 20 };

/* Applied in this order: penalties, temperature, top-k, top-p, typical-p. */
typedef struct {
    uint64_t seed;
    uint32_t choice;          /* tells apart several answers to one prompt and seed */
    int32_t top_k;            /* 0: off */
    float temperature;        /* 0: greedy */
    float top_p;              /* 1: off */
    float typical_p;          /* 1: off */
    float repetition_penalty; /* 1: off. Counts the prompt and the output, as transformers does */
    float frequency_penalty;  /* 0: off. This and the next count the output alone, as OpenAI does */
    float presence_penalty;
} Sampling;

#define SAMPLING_GREEDY ((Sampling){.top_p = 1, .typical_p = 1, .repetition_penalty = 1})

/* A log-probability is always under the model's own distribution, before penalties and temperature. */
typedef struct {
    int32_t token;
    float logprob;
} TokenLogprob;

bool sampling_check(const Sampling *sampling, Error *err);
