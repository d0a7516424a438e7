#include "kernels/cpu/sample.h"

#include "common/random.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Candidates are bucketed by distance from the best logit, so that only one bucket needs sorting. */
enum { BUCKETS = 1024, BUCKETS_A_NAT = 32 };

typedef struct {
    Candidate *candidates;
    int count;
    const float *weights; /* by token: its probability, times some constant */
    float best, scale;    /* the best logit, and 1 / temperature */
} Field;

/* Fills `top` with the `count` largest logits, best first. Ties go to the lowest id. */
static void find_top(const float *logits, int vocabulary, int count, Candidate *top) {
    for (int token = 0, held = 0; count > 0 && token < vocabulary; token++) {
        if (held == count && logits[token] <= top[count - 1].logit)
            continue;
        int at = held < count ? held++ : count - 1;
        for (; at > 0 && top[at - 1].logit < logits[token]; at--)
            top[at] = top[at - 1];
        top[at] = (Candidate){logits[token], token};
    }
}

static void penalize(float *logits, const BatchOutput *output, const int32_t *history, int32_t *counts) {
    const Sampling *sampling = &output->sampling;
    /* 0 for a token that is absent or done with, else 1 + its count in the output */
    for (int i = 0; i < output->position; i++)
        counts[history[i]] = MAX(counts[history[i]], 1) + (i >= output->prompt_count);
    for (int i = 0; i < output->position; i++) {
        int token = history[i], made = counts[token] - 1;
        if (made < 0)
            continue;
        counts[token] = 0;
        float logit = logits[token];
        logit = logit < 0 ? logit * sampling->repetition_penalty : logit / sampling->repetition_penalty;
        logit -= (float)made * sampling->frequency_penalty + (made > 0 ? sampling->presence_penalty : 0);
        logits[token] = fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
    }
}

/* The tokens that may be chosen, in rising order. Leaving out the others, rather than giving them some low
 * logit, means that no setting can bring one back. From here on, a candidate's `token` is its place. */
typedef struct {
    const float *logits;
    const int32_t *tokens; /* NULL if each is in its own place */
    int count;
} Choices;

static int32_t token_at(Choices choices, int32_t place) {
    return choices.tokens ? choices.tokens[place] : place;
}

/* The logits may be the scratch's. */
static Choices keep_allowed(const float *logits, const uint32_t *mask, int words,
                            const SampleScratch *scratch) {
    int count = 0;
    for (int32_t word = 0, first = 0; word < words; word++, first += 32) {
        if (mask[word] == UINT32_MAX) {
            memmove(scratch->adjusted + count, logits + first, 32 * sizeof *logits);
            for (int i = 0; i < 32; i++)
                scratch->allowed[count++] = first + i;
            continue;
        }
        for (uint32_t bits = mask[word]; bits; bits &= bits - 1) {
            scratch->allowed[count] = first + __builtin_ctz(bits);
            scratch->adjusted[count] = logits[scratch->allowed[count]];
            count++;
        }
    }
    return (Choices){scratch->adjusted, scratch->allowed, count};
}

static Choices adjust(const float *logits, int vocabulary, const BatchOutput *output, const Batch *batch,
                      const SampleScratch *scratch) {
    if (output->history >= 0 || output->biases.count > 0)
        logits = memcpy(scratch->adjusted, logits, (size_t)vocabulary * sizeof *logits);
    if (output->history >= 0)
        penalize(scratch->adjusted, output, batch->histories + output->history, scratch->counts);
    for (int i = output->biases.begin; range_has(output->biases, i); i++)
        scratch->adjusted[batch->biases[i].token] += batch->biases[i].amount; /* too little to overflow */
    if (output->mask.count > 0)
        return keep_allowed(logits, batch->masks + output->mask.begin, output->mask.count, scratch);
    return (Choices){logits, NULL, vocabulary};
}

static int bucket_of(const Field *field, Candidate candidate) {
    float distance = (field->best - candidate.logit) * field->scale * BUCKETS_A_NAT;
    return distance < BUCKETS - 1 ? (int)distance : BUCKETS - 1;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->token - b->token;
}

/* Drops the candidates past the bucket `edge`, and puts that bucket's last. Returns where those begin. */
static int cut_at(Field *field, int edge) {
    Candidate *candidates = field->candidates;
    int count = 0, before = 0;
    for (int i = 0; i < field->count; i++) {
        Candidate candidate = candidates[count] = candidates[i];
        count += bucket_of(field, candidate) <= edge;
    }
    for (int i = 0; i < count; i++) {
        Candidate candidate = candidates[i];
        if (bucket_of(field, candidate) < edge) {
            candidates[i] = candidates[before];
            candidates[before++] = candidate;
        }
    }
    field->count = count;
    return before;
}

/* Keeps the fewest best candidates that reach `goal`: a count, or `by_weight` a weight. The next best follow
 * them in order, up to the place that is returned. */
static int keep_best(Field *field, double goal, bool by_weight) {
    double buckets[BUCKETS] = {0}, reached = 0;
    for (int i = 0; i < field->count; i++)
        buckets[bucket_of(field, field->candidates[i])] +=
            by_weight ? field->weights[field->candidates[i].token] : 1;
    int edge = 0;
    for (; edge < BUCKETS - 1 && reached + buckets[edge] < goal; edge++)
        reached += buckets[edge];

    int kept = cut_at(field, edge), end = field->count;
    qsort(field->candidates + kept, (size_t)(end - kept), sizeof(Candidate), compare_candidates);
    for (; kept < end && (reached < goal || kept == 0); kept++)
        reached += by_weight ? field->weights[field->candidates[kept].token] : 1;
    field->count = kept;
    return end;
}

/* A race: each candidate finishes at an exponential time over its weight, and the first wins. That picks it
 * with the right probability, and its time depends on no other candidate. */
typedef struct {
    uint64_t key;
    double earliest;
    int32_t winner;
} Race;

static inline void run(Race *race, int32_t token, double weight) {
    double uniform = random_uniform(race->key, (uint32_t)token);
    if (1 - uniform < race->earliest * weight) { /* -log u is at least 1 - u */
        double time = -log(uniform) / weight;
        if (time < race->earliest) {
            race->earliest = time;
            race->winner = token;
        }
    }
}

/* Enters the tokens whose `keys` are at least `least`. Most runs of them have none. */
static void enter(Field *field, const float *logits, const float *keys, int vocabulary, float least) {
    int count = 0;
    for (int32_t begin = 0; begin < vocabulary; begin += LANES) {
        int any = 0;
        for (int i = 0; i < LANES; i++)
            any |= keys[begin + i] >= least;
        for (int32_t token = begin; any && token < MIN(begin + LANES, vocabulary); token++) {
            field->candidates[count] = (Candidate){logits[token], token};
            count += keys[token] >= least;
        }
    }
    field->count = count;
}

/* Finds, cheaply, a logit that at least `count` tokens reach. The vocabulary is cut into `count` stretches.
 * Each holds a token that reaches its own maximum, so the smallest of those maxima will do. */
static float reached_by(const CpuKernels *kernels, const float *logits, int vocabulary, int count) {
    int stretch = vocabulary / count / LANES * LANES;
    float least = stretch ? INFINITY : -INFINITY;
    for (int i = 0; stretch && i < count; i++)
        least = fminf(least, kernels->maximum(logits + i * stretch, stretch));
    return least;
}

/* Even all together, tokens that are lighter than this weigh less than `spare`. */
static float negligible_weight(const CpuKernels *kernels, const float *weights, int vocabulary,
                               double spare) {
    float most = (float)(spare * 0.99), limit = most / (float)vocabulary;
    static const float STEPS[] = {16, 4, 2};
    for (size_t i = 0; i < COUNT_OF(STEPS); i++)
        if (kernels->sum_below(weights, vocabulary, limit * STEPS[i]) < most)
            limit *= STEPS[i];
    return limit;
}

static double total_weight(const Field *field) {
    double total = 0;
    for (int i = 0; i < field->count; i++)
        total += field->weights[field->candidates[i].token];
    return total;
}

static bool has_top_k(const Sampling *sampling, int vocabulary) {
    return sampling->top_k > 0 && sampling->top_k < vocabulary;
}

static bool has_typical_p(const Sampling *sampling) {
    return sampling->typical_p > 0 && sampling->typical_p < 1;
}

/* A token is typical if its surprise is near the entropy, which is to say that its logit is near the mean
 * logit. Keeps the most typical candidates that make up `share` of the weight, and any that tie with the
 * last. */
static void keep_typical(Field *field, float share) {
    Candidate *candidates = field->candidates;
    double total = total_weight(field), sum = 0;
    for (int i = 0; i < field->count; i++)
        sum += field->weights[candidates[i].token] * ((double)candidates[i].logit - field->best);
    float mean = (float)(field->best + sum / total);

    /* From here on, a candidate's `logit` is how near to the mean it lies. */
    field->best = -FLT_MAX;
    for (int i = 0; i < field->count; i++) {
        candidates[i].logit = -MIN(fabsf(candidates[i].logit - mean), FLT_MAX);
        field->best = MAX(field->best, candidates[i].logit);
    }
    int sorted_end = keep_best(field, share * total, true);
    while (field->count < sorted_end && candidates[field->count].logit == candidates[field->count - 1].logit)
        field->count++;
}

/* The best candidate weighs 1. */
static void keep_heavy(Field *field, float least) {
    int count = 0;
    for (int i = 0; i < field->count; i++) {
        Candidate candidate = field->candidates[count] = field->candidates[i];
        count += field->weights[candidate.token] >= least;
    }
    field->count = count;
}

/* `total` is that of the field's weights, which are every token's. */
static void choose_candidates(const CpuKernels *kernels, Field *field, const float *logits, int vocabulary,
                              const Sampling *sampling, double total) {
    if (has_top_k(sampling, vocabulary)) {
        enter(field, logits, logits, vocabulary, reached_by(kernels, logits, vocabulary, sampling->top_k));
        keep_best(field, sampling->top_k, false);
        total = total_weight(field);
    } else {
        float least = negligible_weight(kernels, field->weights, vocabulary, total * (1 - sampling->top_p));
        enter(field, logits, field->weights, vocabulary, MAX(least, sampling->min_p));
    }
    if (sampling->top_p < 1)
        keep_best(field, sampling->top_p * total, true);
    if (sampling->min_p > 0)
        keep_heavy(field, sampling->min_p);
    if (has_typical_p(sampling))
        keep_typical(field, sampling->typical_p);
}

/* What the scratch's weights were made from. */
typedef struct {
    const float *logits;
    float best;
    double total;
} Weighed;

static int32_t choose(const CpuKernels *kernels, Choices choices, const BatchOutput *output,
                      const SampleScratch *scratch, Weighed plain) {
    const float *logits = choices.logits;
    int vocabulary = choices.count;
    const Sampling *sampling = &output->sampling;
    float best = logits == plain.logits ? plain.best : kernels->maximum(logits, vocabulary);
    if (sampling->temperature == 0) {
        int32_t token = 0;
        while (logits[token] != best)
            token++;
        return token_at(choices, token);
    }
    Field field = {scratch->candidates, 0, scratch->weights, best, fminf(1 / sampling->temperature, FLT_MAX)};
    double total = logits == plain.logits && field.scale == 1
                       ? plain.total
                       : kernels->exponentials(logits, vocabulary, best, field.scale, scratch->weights);
    Race race = {random_key(sampling->seed, sampling->choice, (uint32_t)output->position), DBL_MAX, 0};
    if (has_top_k(sampling, vocabulary) || sampling->top_p < 1 || sampling->min_p > 0 ||
        has_typical_p(sampling)) {
        choose_candidates(kernels, &field, logits, vocabulary, sampling, total);
        for (const Candidate *at = field.candidates; at < field.candidates + field.count; at++)
            run(&race, token_at(choices, at->token), field.weights[at->token]);
    } else {
        for (int32_t token = 0; token < vocabulary; token++)
            run(&race, token_at(choices, token), field.weights[token]);
    }
    return race.winner;
}

void sample_row(const CpuKernels *kernels, const float *logits, int vocabulary, const BatchOutput *output,
                const Batch *batch, const SampleScratch *scratch, TokenLogprob *results) {
    float best = kernels->maximum(logits, vocabulary);
    if (isnan(best)) {
        results[0] = (TokenLogprob){.token = TOKEN_NOT_FINITE};
        return;
    }
    Weighed plain = {logits, best, kernels->exponentials(logits, vocabulary, best, 1, scratch->weights)};
    double log_total = log(plain.total);

    Candidate ranked[1 + MAX_TOP_LOGPROBS] = {{.token = output->forced}};
    if (output->forced < 0)
        ranked[0].token =
            choose(kernels, adjust(logits, vocabulary, output, batch, scratch), output, scratch, plain);
    find_top(logits, vocabulary, output->top_count, ranked + 1);
    for (int i = 0; i <= output->top_count; i++)
        results[i] =
            (TokenLogprob){ranked[i].token, (float)((double)logits[ranked[i].token] - best - log_total)};
}
