/* Both backends draw the same random numbers, so they must choose the same tokens. */
#include "tests/gpu_check/compare.h"

#include <math.h>
#include <stdio.h>

/* The penalties are exact in binary, so that they make the same ties on both. */
static const Sampling SETTINGS[] = {
    {.top_p = 1, .repetition_penalty = 1},
    {.temperature = 1, .top_p = 1, .repetition_penalty = 1},
    {.temperature = 2.5f, .top_k = 7, .top_p = 1, .repetition_penalty = 1},
    {.temperature = 3, .top_p = 0.3f, .repetition_penalty = 1},
    {.temperature = 0.7f, .top_k = 40, .top_p = 0.61f, .repetition_penalty = 1},
    {.temperature = 1e-40f, .top_p = 1, .repetition_penalty = 1},
    {.temperature = 1, .top_k = 1, .top_p = 1e-9f, .repetition_penalty = 1},
    {.top_p = 1, .repetition_penalty = 2},
    {.top_p = 1, .repetition_penalty = 1, .frequency_penalty = -2, .presence_penalty = 0.5f},
    {.temperature = 1, .top_k = 5, .top_p = 0.9f, .repetition_penalty = 0.5f, .frequency_penalty = 0.25f},
    {.temperature = 1, .top_p = 1, .typical_p = 0.3f, .repetition_penalty = 1},
    {.temperature = 0.8f, .top_p = 0.7f, .typical_p = 0.5f, .repetition_penalty = 1},
    {.temperature = 2, .top_k = 30, .top_p = 0.9f, .typical_p = 1e-9f, .repetition_penalty = 2},
    {.temperature = 1e-40f, .top_p = 0.5f, .typical_p = 0.5f, .repetition_penalty = 1},
    {.temperature = 1.5f, .top_p = 1, .min_p = 0.3f, .repetition_penalty = 1},
    {.temperature = 1, .top_p = 0.93f, .min_p = 0.6f, .typical_p = 0.5f, .repetition_penalty = 1},
    {.temperature = 3e38f, .top_k = 9, .top_p = 1, .repetition_penalty = 2},
};

/* Each setting comes once with each of these. */
typedef enum { FREE, BIASED, MOSTLY_ALLOWED, FEW_ALLOWED, CONSTRAINTS } Constraint;

enum {
    ROWS = CONSTRAINTS * COUNT_OF(SETTINGS) + 2,
    FORCED_ROW = ROWS - 2,
    BROKEN_ROW = ROWS - 1,
    HISTORY = 60
};

/* With only 256 values, so there are many ties. */
static float logit_at(uint64_t seed, int row, int token) {
    return row == BROKEN_ROW && token == 1 ? NAN : 4 * noise(seed, row, token);
}

/* In two calls, as the engine makes for many rows. */
static void sample_rows(Rig *rig, int vocabulary, TokenLogprob *results) {
    Buffer *logits = rig_buffer(rig, BUFFER_FLOAT, ROWS, vocabulary);
    rig_fill(rig, logits, logit_at, 1);
    Buffer rest = *logits;
    rest.data = (float *)logits->data + (ROWS - LOGIT_ROWS) * logits->stride;
    rig_begin(rig);
    CALL(rig, sample, &(SampleOp){{0, ROWS - LOGIT_ROWS}, logits});
    CALL(rig, sample, &(SampleOp){{ROWS - LOGIT_ROWS, LOGIT_ROWS}, &rest});
    CALL(rig, end_step, results);
}

static void constrain(Batch *batch, int row, int vocabulary) {
    BatchOutput *output = &batch->outputs[row];
    Constraint constraint = (Constraint)(row / (int)COUNT_OF(SETTINGS) % CONSTRAINTS);
    if (constraint == BIASED || constraint == MOSTLY_ALLOWED) {
        output->biases.begin = batch->count.biases;
        for (int token = row % 2; token < vocabulary; token += 1 + vocabulary / 300, output->biases.count++)
            batch->biases[batch->count.biases++] = (TokenBias){token, 2 * noise(2, row, token)};
    }
    if (constraint < MOSTLY_ALLOWED)
        return;
    output->mask = (Range){batch->count.mask_words, mask_words(vocabulary)};
    batch->count.mask_words += output->mask.count;
    for (int token = 0; token < vocabulary; token++) {
        bool allowed =
            constraint == MOSTLY_ALLOWED ? noise(3, row, token) > -0.9f : row % 2 && token % 997 == 3;
        if (allowed || token == vocabulary - 1)
            batch->masks[output->mask.begin + token / 32] |= 1u << token % 32;
    }
}

static void sample(Rig *rig, const void *sizes) {
    int vocabulary = *(const int *)sizes;
    rig_prepare(rig, ROWS, ROWS, HISTORY, vocabulary);
    rig_describe_decode(rig, ROWS, HISTORY - 1);
    Batch *batch = &rig->batch;
    batch->count.results = 0;
    for (int row = 0; row < ROWS; row++) {
        BatchOutput *output = &batch->outputs[row];
        output->sampling = SETTINGS[(size_t)row % COUNT_OF(SETTINGS)];
        output->sampling.seed = (uint64_t)row << 40;
        output->sampling.choice = (uint32_t)row % 3;
        output->forced = row == FORCED_ROW ? vocabulary - 1 : -1;
        output->top_count = row % 7 ? 0 : MIN(row ? 2 : MAX_TOP_LOGPROBS, vocabulary);
        output->result = batch->count.results;
        batch->count.results += 1 + output->top_count;
        constrain(batch, row, vocabulary);
        if (output->sampling.repetition_penalty == 1 && output->sampling.frequency_penalty == 0)
            continue;
        output->history = batch->count.history_tokens;
        output->prompt_count = row;
        for (int i = 0; i < HISTORY; i++)
            batch->histories[batch->count.history_tokens++] = (i * i + row) % 37 * 3 % vocabulary;
    }
    TokenLogprob results[ROWS * (1 + MAX_TOP_LOGPROBS)];
    sample_rows(rig, vocabulary, results);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i <= batch->outputs[row].top_count; i++) {
            TokenLogprob result = results[batch->outputs[row].result + i];
            record((float)result.token, 0, row, i);
            record(result.logprob, 2e-5, row, i);
        }
    }
}

bool check_sampling(bool small) {
    const int vocabularies[] = {2, 45, 1031, small ? 3001 : 250883};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        char name[64];
        snprintf(name, sizeof name, "sampling from %d tokens", vocabularies[i]);
        compare(&(Trial){name, DTYPE_FP16, .run = sample, .sizes = &vocabularies[i]});
    }
    return compare_report("sample");
}
