/* The requests of `bench --input`. Every line is checked before a cluster is started. */
#pragma once

#include "cli/prompt.h"

typedef struct {
    const char *text;
    int number;
} BenchLine;

/* Starts as {0}. Free it even if reading it failed. */
typedef struct {
    const char *name; /* for messages */
    PromptOptions flags;
    Bytes text;
    BenchLine *lines; /* they point into `text` */
    int count;
} BenchInput;

/* `max_tokens` is for the lines that give none, and may be LLM_REST_OF_CONTEXT. */
bool bench_input_read(const char *path, int max_tokens, BenchInput *out, Error *err);

/* The request at `index`, going round the lines again after the last. It is the same work each time: it
 * passes by the prefix cache, and has a seed. Free `out` even on failure. */
bool bench_input_prompt(const BenchInput *input, int index, Prompt *out, Error *err);

/* Always fails, with the line of the request at `index` named in `err`. */
bool bench_input_blame(const BenchInput *input, int index, Error *err);

void bench_input_free(BenchInput *input);
