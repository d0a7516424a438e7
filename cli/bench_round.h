/* Sends one round of a benchmark's requests through a cluster, and times their tokens. */
#pragma once

#include "cli/bench_input.h"
#include "cli/session.h"

enum { MAX_BENCH_CONCURRENCY = 1024 };

typedef struct {
    const BenchInput *input;       /* NULL for random prompts */
    int prompt_tokens, new_tokens; /* of those */
    int concurrency;
} Workload;

typedef enum { PREFILL_RATE, DECODE_RATE, FIRST_TOKEN_MS, ANSWER_RATE, ROUND_FIGURE_COUNT } RoundFigure;

typedef struct {
    double figures[ROUND_FIGURE_COUNT]; /* NaN where there was nothing to measure */
    uint64_t answer_tokens;
    uint64_t answers_hash; /* of every answer's tokens and log-probabilities, in the requests' order */
} BenchRound;

/* The requests go in waves of `concurrency`, each when the last has ended. Random prompts make one wave, and
 * are drawn from `random_state`. Lines make as many as it takes to send them all. */
bool bench_round_run(CliSession *session, Workload workload, unsigned short random_state[3], BenchRound *out,
                     Error *err);
