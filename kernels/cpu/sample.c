#include "kernels/cpu/sample.h"

#include "common/random.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Candidates are bucketed by distance from the best logit, so that only one bucket needs sorting. */
enum { BUCKETS = 1024, BUCKETS_A_NAT = 32 };

typedef struct {
    Candidate *candidates;
    int count;
    const float *weights; /* by place: its probability, times some constant */
    float best, scale;    /* the best logit, and 1 / temperature */
} Field;

static int bucket_of(const Field *field, Candidate candidate) {
    float distance = (field->best - candidate.logit) * field->scale * BUCKETS_A_NAT;
    return distance < BUCKETS - 1 ? (int)distance : BUCKETS - 1;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->place - b->place;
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
            by_weight ? field->weights[field->candidates[i].place] : 1;
    int edge = 0;
    for (; edge < BUCKETS - 1 && reached + buckets[edge] < goal; edge++)
        reached += buckets[edge];

    int kept = cut_at(field, edge), end = field->count;
    qsort(field->candidates + kept, (size_t)(end - kept), sizeof(Candidate), compare_candidates);
    for (; kept < end && (reached < goal || kept == 0); kept++)
        reached += by_weight ? field->weights[field->candidates[kept].place] : 1;
    field->count = kept;
    return end;
}

/* A race: each candidate finishes at an exponential time over its weight, and the first wins. That picks it
 * with the right probability, and its time depends on no other candidate. */
typedef struct {
    uint64_t key;
    double earliest;
    int32_t winner; /* its place; -1 while all have weighed 0 */
} Race;

static Race begin_race(const BatchOutput *output) {
    const Sampling *sampling = &output->sampling;
    return (Race){random_key(sampling->seed, sampling->choice, (uint32_t)output->position), DBL_MAX, -1};
}

static inline void run(Race *race, int32_t place, int32_t token, double weight) {
    double uniform = random_uniform(race->key, (uint32_t)token);
    if (1 - uniform < race->earliest * weight) { /* -log u is at least 1 - u */
        double time = -log(uniform) / weight;
        if (time < race->earliest) {
            race->earliest = time;
            race->winner = place;
        }
    }
}

static int32_t race_all(const BatchOutput *output, Choices choices, const float *weights) {
    Race race = begin_race(output);
    if (choices.tokens) {
        for (int32_t place = 0; place < choices.count; place++)
            run(&race, place, choices.tokens[place], weights[place]);
        return race.winner;
    }
    /* Adjacent tokens save a multiplication each, if the compiler can see that they count up. */
    race.key = random_skip(race.key, (uint32_t)choices.first);
    for (int32_t place = 0; place < choices.count; place++)
        run(&race, place, place, weights[place]);
    return race.winner;
}

static int32_t race_field(const BatchOutput *output, Choices choices, const Field *field) {
    Race race = begin_race(output);
    for (const Candidate *at = field->candidates; at < field->candidates + field->count; at++)
        run(&race, at->place, choices_token(choices, at->place), field->weights[at->place]);
    return race.winner;
}

/* Enters the choices whose `keys` are at least `least`. Most runs of them have none. */
static void enter(Field *field, Choices choices, const float *keys, float least) {
    int count = 0;
    for (int32_t begin = 0; begin < choices.count; begin += LANES) {
        int any = 0;
        for (int i = 0; i < LANES; i++)
            any |= keys[begin + i] >= least;
        for (int32_t place = begin; any && place < MIN(begin + LANES, choices.count); place++) {
            field->candidates[count] = (Candidate){choices.logits[place], place};
            count += keys[place] >= least;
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
static float negligible_weight(const RowSampler *sampler, Choices choices, double spare) {
    float most = (float)(spare * 0.99), limit = most / (float)sampler->vocabulary;
    static const float STEPS[] = {16, 4, 2};
    for (size_t i = 0; sampler->sees_all && i < COUNT_OF(STEPS); i++)
        if (sampler->kernels->sum_below(sampler->scratch->weights, choices.count, limit * STEPS[i]) < most)
            limit *= STEPS[i];
    return limit;
}

static double total_weight(const Field *field) {
    double total = 0;
    for (int i = 0; i < field->count; i++)
        total += field->weights[field->candidates[i].place];
    return total;
}

static bool has_top_k(const RowSampler *sampler) {
    int top_k = sampler->output->sampling.top_k;
    return top_k > 0 && top_k < sampler->vocabulary;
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
        sum += field->weights[candidates[i].place] * ((double)candidates[i].logit - field->best);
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
        count += field->weights[candidate.place] >= least;
    }
    field->count = count;
}

static float scale_of(const Sampling *sampling) {
    return fminf(1 / sampling->temperature, FLT_MAX);
}

WeightSum sample_weigh(const RowSampler *sampler, Choices choices, float best, const WeightSum *known) {
    const Sampling *sampling = &sampler->output->sampling;
    float *weights = sampler->scratch->weights;
    if (sampling->temperature == 0)
        return (WeightSum){0};
    if (known && scale_of(sampling) == 1)
        return *known;
    if (sampling->top_p < 1 && !has_top_k(sampler))
        return sampler->kernels->weigh(choices.logits, choices.count, best, scale_of(sampling), weights);
    sampler->kernels->exponentials(choices.logits, choices.count, best, scale_of(sampling), weights);
    return (WeightSum){0};
}

/* The first place that has the `best` logit, or -1. */
static int32_t find_first(const CpuKernels *kernels, Choices choices, float best) {
    enum { STRETCH = 64 * LANES };
    for (int32_t place = 0; place < choices.count; place += STRETCH) {
        if (kernels->maximum(choices.logits + place, MIN(STRETCH, choices.count - place)) < best)
            continue;
        while (choices.logits[place] != best)
            place++;
        return place;
    }
    return -1;
}

/* Or none, if the place is -1. */
static Field leave_only(Field field, Choices choices, int32_t place) {
    field.count = place >= 0;
    if (place >= 0)
        field.candidates[0] = (Candidate){choices.logits[place], place};
    return field;
}

static Field narrow(const RowSampler *sampler, Choices choices, float best, double least_total) {
    const BatchOutput *output = sampler->output;
    const Sampling *sampling = &output->sampling;
    Field field = {sampler->scratch->candidates, 0, sampler->scratch->weights, best, 0};
    if (sampling->temperature == 0) {
        return leave_only(field, choices, find_first(sampler->kernels, choices, best));
    }
    field.scale = scale_of(sampling);
    if (has_top_k(sampler)) {
        enter(&field, choices, choices.logits,
              reached_by(sampler->kernels, choices.logits, choices.count, sampling->top_k));
        keep_best(&field, sampling->top_k, false);
    } else if (sampling->top_p < 1 || has_typical_p(sampling)) {
        float negligible = negligible_weight(sampler, choices, least_total * (1 - sampling->top_p));
        enter(&field, choices, field.weights, MAX(negligible, sampling->min_p));
    } else {
        /* Here whether a token runs depends on no other but the best. */
        if (sampling->min_p > 0)
            enter(&field, choices, field.weights, sampling->min_p);
        int32_t winner = sampling->min_p > 0 ? race_field(output, choices, &field)
                                             : race_all(output, choices, field.weights);
        return leave_only(field, choices, winner);
    }
    return field;
}

int sample_narrow(const RowSampler *sampler, Choices choices, float best, double least_total) {
    return narrow(sampler, choices, best, least_total).count;
}

/* Each cut leaves its candidates in an order that those it drops do not affect. So the sums over them have
 * the same bits, however many needless choices there were. */
int32_t sample_draw(const RowSampler *sampler, Choices choices, float best, double total) {
    const Sampling *sampling = &sampler->output->sampling;
    Field field = narrow(sampler, choices, best, total);
    if (field.count == 1)
        return choices_token(choices, field.candidates[0].place);
    if (sampling->top_p < 1)
        keep_best(&field, sampling->top_p * (has_top_k(sampler) ? total_weight(&field) : total), true);
    if (sampling->min_p > 0)
        keep_heavy(&field, sampling->min_p);
    if (has_typical_p(sampling))
        keep_typical(&field, sampling->typical_p);
    return choices_token(choices, race_field(sampler->output, choices, &field));
}

void sample_row(const RowSampler *sampler, const float *logits, TokenLogprob *results) {
    const BatchOutput *output = sampler->output;
    Choices row = {logits, .count = sampler->vocabulary};
    float raw_best = choices_best(sampler, row);
    if (isnan(raw_best)) {
        results[0] = (TokenLogprob){.token = TOKEN_NOT_FINITE};
        return;
    }
    WeightSum raw = sampler->kernels->weigh(logits, row.count, raw_best, 1, sampler->scratch->weights);
    double log_total = log(weight_sum_value(raw));

    Candidate ranked[1 + MAX_TOP_LOGPROBS] = {{.place = output->forced}};
    if (output->forced < 0) {
        Choices choices = choices_adjust(sampler, row);
        bool is_raw = choices.logits == logits;
        float best = is_raw ? raw_best : choices_best(sampler, choices);
        WeightSum total = sample_weigh(sampler, choices, best, is_raw ? &raw : NULL);
        ranked[0].place = sample_draw(sampler, choices, best, weight_sum_value(total));
    }
    choices_find_top(row, output->top_count, ranked + 1);
    for (int i = 0; i <= output->top_count; i++)
        results[i] =
            (TokenLogprob){ranked[i].place, sample_logprob(logits[ranked[i].place], raw_best, log_total)};
}
