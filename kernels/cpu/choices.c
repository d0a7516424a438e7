#include "kernels/cpu/choices.h"

#include <float.h>
#include <math.h>
#include <string.h>

static void penalize(const RowSampler *sampler, Range tokens, float *logits) {
    const BatchOutput *output = sampler->output;
    const Sampling *sampling = &output->sampling;
    const int32_t *history = sampler->batch->histories + output->history;
    int length = output->position - output->history_omitted;
    int32_t *counts =
        sampler->scratch
            ->counts; /* 0 for a token that is absent or done with, else 1 + its count in the output */
    for (int i = 0; i < length; i++) {
        int place = history[i] - tokens.begin;
        if (range_has(tokens, history[i]))
            counts[place] = MAX(counts[place], 1) + (i >= output->prompt_count);
    }
    for (int i = 0; i < length; i++) {
        int place = history[i] - tokens.begin;
        if (!range_has(tokens, history[i]) || counts[place] == 0)
            continue;
        int made = counts[place] - 1;
        counts[place] = 0;
        float logit = logits[place];
        logit = logit < 0 ? logit * sampling->repetition_penalty : logit / sampling->repetition_penalty;
        logit -= (float)made * sampling->frequency_penalty + (made > 0 ? sampling->presence_penalty : 0);
        logits[place] = fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
    }
}

Choices choices_shift(const RowSampler *sampler, Choices run) {
    const BatchOutput *output = sampler->output;
    if (output->history < 0 && output->biases.count == 0)
        return run;
    Range tokens = {run.first, run.count};
    float *logits = memcpy(sampler->scratch->adjusted, run.logits, (size_t)run.count * sizeof *logits);
    if (output->history >= 0)
        penalize(sampler, tokens, logits);
    for (int i = output->biases.begin; range_has(output->biases, i); i++) {
        TokenBias bias = sampler->batch->biases[i];
        if (range_has(tokens, bias.token))
            logits[bias.token - tokens.begin] += bias.amount; /* which is too little to overflow */
    }
    run.logits = logits;
    return run;
}

Choices choices_keep(const RowSampler *sampler, Choices run, const uint32_t *mask) {
    enum { ALL_LANES = (1 << LANES) - 1 };
    float *logits = sampler->scratch->adjusted;
    int32_t *tokens = sampler->scratch->allowed;
    int count = 0;
    for (int at = 0, bit = run.first % 32; at < run.count; at += LANES, bit += LANES) {
        uint32_t bits = mask[bit / 32] >> bit % 32 & ALL_LANES;
        if (bits == ALL_LANES) {
            memmove(logits + count, run.logits + at, LANES * sizeof *logits);
            for (int i = 0; i < LANES; i++)
                tokens[count++] = run.first + at + i;
            continue;
        }
        for (; bits; bits &= bits - 1, count++) {
            int place = at + __builtin_ctz(bits);
            logits[count] = run.logits[place];
            tokens[count] = run.first + place;
        }
    }
    return (Choices){logits, tokens, .count = count};
}

Choices choices_adjust(const RowSampler *sampler, Choices run) {
    Range mask = sampler->output->mask;
    run = choices_shift(sampler, run);
    return mask.count > 0 ? choices_keep(sampler, run, sampler->batch->masks + mask.begin) : run;
}

float choices_best(const RowSampler *sampler, Choices choices) {
    return choices.count > 0 ? sampler->kernels->maximum(choices.logits, choices.count) : -INFINITY;
}

void choices_find_top(Choices choices, int count, Candidate *top) {
    const float *logits = choices.logits;
    for (int place = 0, held = 0; count > 0 && place < choices.count; place++) {
        if (held == count && logits[place] <= top[count - 1].logit)
            continue;
        int at = held < count ? held++ : count - 1;
        for (; at > 0 && top[at - 1].logit < logits[place]; at--)
            top[at] = top[at - 1];
        top[at] = (Candidate){logits[place], place};
    }
}
