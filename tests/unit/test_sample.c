#include "tests/unit/ops.h"

#include <float.h>

enum { VOCABULARY = 37, REAL_VOCABULARY = 151669, DRAWS = 40000 };

typedef struct {
    Rig rig;
    Buffer *buffer;
    float *logits;
    uint32_t masks[1 + CEIL_DIV(REAL_VOCABULARY, 32)];
    TokenBias biases[4];
    TokenLogprob results[1 + MAX_TOP_LOGPROBS];
} Sampler;

static int open_sampler_of(void **state, int vocabulary) {
    static Sampler sampler;
    sampler = (Sampler){0};
    require(rig_open(&sampler.rig, "auto", 1));
    rig_prepare(&sampler.rig, 1, 1, vocabulary);
    sampler.buffer = rig_noise(&sampler.rig, 1, vocabulary, 1);
    sampler.logits = floats_at(sampler.buffer, 0);
    for (int i = 0; i < sampler.buffer->stride; i++)
        sampler.logits[i] = i < vocabulary ? 2 * sampler.logits[i] : 99; /* padding must not count */
    *state = &sampler;
    return 0;
}

static int open_sampler(void **state) {
    return open_sampler_of(state, VOCABULARY);
}

static int open_real_sampler(void **state) {
    return open_sampler_of(state, REAL_VOCABULARY);
}

static int close_sampler(void **state) {
    rig_close(&((Sampler *)*state)->rig);
    return 0;
}

static BatchOutput output_of(Sampling sampling) {
    return (BatchOutput){.sampling = sampling, .forced = -1, .history = -1};
}

static int32_t sample(Sampler *sampler, BatchOutput output, int32_t *history) {
    Batch batch = {.count = {.outputs = 1, .results = 1 + output.top_count},
                   .outputs = &output,
                   .histories = history,
                   .masks = sampler->masks,
                   .biases = sampler->biases};
    CALL(&sampler->rig, begin_step, &batch);
    CALL(&sampler->rig, sample, &(SampleOp){.outputs = {0, 1}, .logits = sampler->buffer});
    CALL(&sampler->rig, end_step, sampler->results);
    return sampler->results[0].token;
}

static void ties_go_to_the_lowest_id_and_scores_are_log_softmax(void **state) {
    Sampler *sampler = *state;
    sampler->logits[30] = sampler->logits[4] = 5;
    sampler->logits[36] = 4;
    double total = 0;
    for (int i = 0; i < VOCABULARY; i++)
        total += exp((double)sampler->logits[i]);
    BatchOutput output = output_of(SAMPLING_GREEDY);
    output.top_count = 3;
    assert_int_equal(sample(sampler, output, NULL), 4);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(sampler->results[1 + i].token, ((int[]){4, 30, 36})[i]);
        assert_near(sampler->results[1 + i].logprob, (i < 2 ? 5 : 4) - log(total), 1e-6);
    }
    output.forced = 9;
    assert_int_equal(sample(sampler, output, NULL), 9);
    assert_near(sampler->results[0].logprob, sampler->logits[9] - log(total), 1e-6);

    for (int i = 0; i < 4; i++) { /* each of these leaves no choice */
        output = output_of(SAMPLING_GREEDY);
        output.sampling.temperature = i < 2 ? 1e30f : 1;
        output.sampling.top_k = i % 2;
        output.sampling.top_p = i % 2 ? 1 : 1e-30f;
        assert_int_equal(sample(sampler, output, NULL), 4);
    }
}

/* As Meister and others define it (2022): by how far a token's surprise lies from the entropy. */
static void keep_typical_shares(double *shares, double mass) {
    double entropy = 0, distances[VOCABULARY], typical[VOCABULARY], kept = 0;
    for (int i = 0; i < VOCABULARY; i++)
        entropy -= shares[i] > 0 ? shares[i] * log(shares[i]) : 0;
    for (int i = 0; i < VOCABULARY; i++)
        distances[i] = fabs(-log(shares[i]) - entropy);
    for (int i = 0; i < VOCABULARY; i++) {
        double nearer = 0;
        for (int j = 0; j < VOCABULARY; j++)
            nearer += distances[j] < distances[i] ? shares[j] : 0;
        kept += typical[i] = nearer < mass ? shares[i] : 0;
    }
    for (int i = 0; i < VOCABULARY; i++)
        shares[i] = typical[i] / kept;
}

/* transformers' order: temperature, then the k best, then the fewest best that reach p, then those with
 * min_p of the best's chance, then the typical. */
static void expected_shares(const float *logits, Sampling sampling, double *shares) {
    double weights[VOCABULARY], in_top_k = 0, kept = 0, heaviest = 0;
    for (int i = 0; i < VOCABULARY; i++) {
        int better = 0;
        for (int j = 0; j < VOCABULARY; j++)
            better += logits[j] > logits[i];
        weights[i] =
            !sampling.top_k || better < sampling.top_k ? exp((double)logits[i] / sampling.temperature) : 0;
        in_top_k += weights[i];
        heaviest = fmax(heaviest, weights[i]);
    }
    for (int i = 0; i < VOCABULARY; i++) {
        double better = 0;
        for (int j = 0; j < VOCABULARY; j++)
            better += logits[j] > logits[i] ? weights[j] : 0;
        bool stays = better < sampling.top_p * in_top_k && weights[i] >= sampling.min_p * heaviest;
        kept += shares[i] = stays ? weights[i] : 0;
    }
    for (int i = 0; i < VOCABULARY; i++)
        shares[i] /= kept;
    if (sampling.typical_p > 0)
        keep_typical_shares(shares, sampling.typical_p);
}

/* `logits` are what the output's biases and mask make of the sampler's. */
static void check_draws(Sampler *sampler, BatchOutput output, const float *logits) {
    double shares[VOCABULARY];
    int counts[VOCABULARY] = {0};
    expected_shares(logits, output.sampling, shares);
    for (int draw = 0; draw < DRAWS; draw++) {
        output.sampling.seed = (uint64_t)(draw % 20) << 40;
        output.sampling.choice = draw / 20 % 20;
        output.position = draw / 400;
        counts[sample(sampler, output, NULL)]++;
    }
    for (int i = 0; i < VOCABULARY; i++)
        assert_near(counts[i], DRAWS * shares[i], 4.5 * sqrt(DRAWS * shares[i]));
}

static void draws_follow_the_distribution(void **state) {
    Sampler *sampler = *state;
    static const Sampling SETTINGS[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 0.4f, .top_k = 5, .top_p = 1},
        {.temperature = 50, .top_p = 0.6f},
        {.temperature = 1, .top_k = 2, .top_p = 1}, /* few enough to be found in stretches */
        {.temperature = 0.5f, .top_p = 0.95f},
        {.temperature = 1.5f, .top_k = 12, .top_p = 0.7f},
        {.temperature = 1, .top_p = 1, .typical_p = 0.3f},
        {.temperature = 2, .top_k = 20, .top_p = 0.8f, .typical_p = 0.6f},
        {.temperature = 1, .top_p = 1, .typical_p = 1e-9f},
        {.temperature = 2, .top_p = 1, .min_p = 0.4f},
        {.temperature = 1, .top_k = 25, .top_p = 0.9f, .min_p = 0.3f, .typical_p = 0.6f}};
    for (size_t s = 0; s < COUNT_OF(SETTINGS); s++)
        check_draws(sampler, output_of(SETTINGS[s]), sampler->logits);
}

/* An empty mask, which does not start the batch's. */
static uint32_t *begin_mask(Sampler *sampler, BatchOutput *output) {
    output->mask = (Range){1, mask_words(sampler->buffer->columns)};
    sampler->masks[0] = UINT32_MAX;
    return memset(sampler->masks + 1, 0, sizeof sampler->masks - sizeof(uint32_t));
}

static void allow(uint32_t *mask, int32_t token) {
    mask[token / 32] |= 1u << token % 32;
}

static void biases_and_the_mask_come_before_the_cuts(void **state) {
    Sampler *sampler = *state;
    BatchOutput output =
        output_of((Sampling){.temperature = 2, .top_k = 9, .top_p = 0.9f, .min_p = 0.1f, .typical_p = 0.8f});
    uint32_t *mask = begin_mask(sampler, &output);
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++) {
        logits[i] = i % 3 ? -INFINITY : sampler->logits[i];
        if (i % 3 == 0)
            allow(mask, i);
    }
    memcpy(sampler->biases, (TokenBias[]){{0, 100}, {3, 1.5f}, {4, 100}, {36, -100}}, sizeof sampler->biases);
    output.biases = (Range){1, 3};
    logits[3] += 1.5f;
    logits[36] -= 100;
    check_draws(sampler, output, logits);
}

static void a_masked_token_is_never_chosen(void **state) {
    Sampler *sampler = *state;
    static const Sampling SETTINGS[] = {
        {.top_p = 1},
        {.temperature = 1e-44f, .top_p = 1},
        {.temperature = FLT_MAX, .top_p = 1},
        {.temperature = FLT_MAX, .top_k = 50, .top_p = 0.99f},
        {.temperature = 1, .top_k = 2, .top_p = 1, .min_p = 1},
        {.temperature = 1e30f, .top_p = 1, .typical_p = 0.9f},
    };
    int32_t last = REAL_VOCABULARY - 1, history[] = {70000, last, last};
    sampler->logits[70000] = sampler->logits[last] = -FLT_MAX / 2; /* which the penalty takes to its limit */
    for (size_t s = 0; s < 2 * COUNT_OF(SETTINGS); s++) {
        BatchOutput output = output_of(SETTINGS[s / 2]);
        output.sampling.repetition_penalty = 100;
        output.history = 0;
        output.position = COUNT_OF(history);
        uint32_t *mask = begin_mask(sampler, &output);
        allow(mask, last);
        if (s % 2)
            allow(mask, 70000);
        assert_true(mask_allows(mask, sample(sampler, output, history)));
    }
}

static void a_mask_that_allows_the_winner_changes_nothing(void **state) {
    Sampler *sampler = *state;
    for (int position = 0; position < 6; position++) {
        BatchOutput output = output_of((Sampling){.temperature = (float)(position % 3) / 2, .top_p = 1});
        output.position = position;
        output.top_count = 2;
        int32_t winner = sample(sampler, output, NULL);
        TokenLogprob plain[3];
        memcpy(plain, sampler->results, sizeof plain);
        uint32_t *mask = begin_mask(sampler, &output);
        for (int32_t token = 0; token < REAL_VOCABULARY; token++)
            if (token == winner || token % 7 == 0 || token / 1000 % 2)
                allow(mask, token);
        sample(sampler, output, NULL);
        assert_memory_equal(sampler->results, plain, sizeof plain);
    }
}

/* What transformers' warpers leave of these logits, as a set of token ids. */
static void typical_tokens_are_those_of_transformers(void **state) {
    Sampler *sampler = *state;
    for (int i = 0; i < VOCABULARY; i++)
        sampler->logits[i] = (float)(i * 7 % 19) / 4; /* all but one have a twin */
    static const struct {
        Sampling sampling;
        uint64_t tokens;
    } CASES[] = {
        {{.temperature = 1, .top_p = 1, .typical_p = 0.2f}, 0x101202024},
        {{.temperature = 1, .top_p = 1, .typical_p = 0.9f}, 0xd2da5a5b4},
        {{.temperature = 2, .top_p = 1, .typical_p = 0.01f}, 0x40000},
        {{.temperature = 0.7f, .top_k = 13, .top_p = 1, .typical_p = 0.5f}, 0x901012020},
    };
    for (size_t c = 0; c < COUNT_OF(CASES); c++) {
        BatchOutput output = output_of(CASES[c].sampling);
        uint64_t drawn = 0;
        for (output.position = 0; output.position < DRAWS / 8; output.position++)
            drawn |= (uint64_t)1 << sample(sampler, output, NULL);
        assert_int_equal(drawn, CASES[c].tokens);
    }
}

static void penalties_count_the_prompt_or_the_output_as_defined(void **state) {
    Sampler *sampler = *state;
    int32_t history[] = {1, 1, 2, 3, 3}; /* the prompt is the first two */
    static const struct {
        float repetition, frequency, presence;
        float logits[4];
        int winner;
    } CASES[] = {
        {2, 0, 0, {5.1f, 10, 0, 0}, 0}, {2, 0, 0, {4.9f, 10, 0, 0}, 1}, {2, 0, 0, {-1.9f, -1, -9, -9}, 0},
        {1, 1, 0, {9.9f, 10, 0, 0}, 1}, {1, 1, 0, {0, 0, 9.1f, 10}, 2}, {1, 1, 0, {0, 0, 8.9f, 10}, 3},
        {1, 0, 1, {0, 0, 9.9f, 10}, 3}, {1, 0, 1, {9.1f, 0, 0, 10}, 0}, {1, 0, 1, {9.9f, 10, 0, 0}, 1},
    };
    for (size_t c = 0; c < COUNT_OF(CASES); c++) {
        for (int i = 0; i < VOCABULARY; i++)
            sampler->logits[i] = i < 4 ? CASES[c].logits[i] : -50;
        BatchOutput output = output_of((Sampling){.top_p = 1,
                                                  .repetition_penalty = CASES[c].repetition,
                                                  .frequency_penalty = CASES[c].frequency,
                                                  .presence_penalty = CASES[c].presence});
        output.history = 0;
        output.position = COUNT_OF(history);
        output.prompt_count = 2;
        assert_int_equal(sample(sampler, output, history), CASES[c].winner);
        assert_memory_equal(sampler->logits, CASES[c].logits, sizeof CASES[c].logits);
    }
}

static void a_logit_that_is_not_finite_fails_the_row(void **state) {
    Sampler *sampler = *state;
    for (int i = 0; i < 3; i++) {
        sampler->logits[VOCABULARY - 1] = ((float[]){NAN, INFINITY, -INFINITY})[i];
        assert_int_equal(sample(sampler, output_of(SAMPLING_GREEDY), NULL), TOKEN_NOT_FINITE);
    }
}

#define SAMPLER_TEST(name) cmocka_unit_test_setup_teardown(name, open_sampler, close_sampler)
#define REAL_SAMPLER_TEST(name) cmocka_unit_test_setup_teardown(name, open_real_sampler, close_sampler)

int main(void) {
    const struct CMUnitTest tests[] = {
        SAMPLER_TEST(ties_go_to_the_lowest_id_and_scores_are_log_softmax),
        SAMPLER_TEST(draws_follow_the_distribution),
        SAMPLER_TEST(biases_and_the_mask_come_before_the_cuts),
        REAL_SAMPLER_TEST(a_masked_token_is_never_chosen),
        REAL_SAMPLER_TEST(a_mask_that_allows_the_winner_changes_nothing),
        SAMPLER_TEST(typical_tokens_are_those_of_transformers),
        SAMPLER_TEST(penalties_count_the_prompt_or_the_output_as_defined),
        SAMPLER_TEST(a_logit_that_is_not_finite_fails_the_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
