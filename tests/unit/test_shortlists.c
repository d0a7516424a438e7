/* Ranks that each have a share of the vocabulary give the results of one rank, and send little. */
#include "engine/step_share.h"
#include "model/shard.h"
#include "tests/unit/ops.h"

#include <stdlib.h>

static const Sampling SETTINGS[] = {
    {.top_p = 1},
    {.temperature = 1, .top_p = 1},
    {.temperature = 0.7f, .top_p = 1, .min_p = 0.05f},
    {.temperature = 0.7f, .top_k = 20, .top_p = 0.8f},
    {.temperature = 1, .top_p = 0.9f},
    /* The rest may list many tokens: */
    {.temperature = 3, .top_p = 0.5f, .min_p = 0.01f},
    {.temperature = 1e30f, .top_k = 300, .top_p = 0.99f, .typical_p = 0.5f},
    {.temperature = 1, .top_p = 1, .typical_p = 0.4f},
    {.temperature = 0.8f, .top_p = 0.95f, .typical_p = 0.8f},
    {.temperature = 1e-40f, .top_p = 0.9999999f},
};

enum { ROWS = COUNT_OF(SETTINGS), CHEAP_ROWS = 5, HISTORY = 40, RESULTS = ROWS * (1 + MAX_TOP_LOGPROBS) };

typedef struct {
    int vocabulary;
    uint64_t seed;
    float (*logit)(uint64_t seed, int row, int token);
    Step *step;
} Round;

static int roll(Round *round, int sides) {
    round->seed = random_mix(round->seed, 0);
    return (int)(round->seed % (uint64_t)sides);
}

/* As in a language model, the nth likeliest token has a chance of about 1 / n². */
static float peaked(uint64_t seed, int row, int token) {
    return (float)(-2 * log(random_uniform(random_mix(seed, row), token)));
}

static float tied(uint64_t seed, int row, int token) {
    return roundf(4 * noise(seed, row, token)) / 2;
}

static float one_row_overflows(uint64_t seed, int row, int token) {
    return row == 3 && token == 20 ? INFINITY : 30 * noise(seed, row, token);
}

static void describe_plain(Round *round, int rows) {
    Limits limits = {
        .vocabulary = round->vocabulary, .max_batch_tokens = ROWS, .max_requests = ROWS, .kv_pages = HISTORY};
    round->step = calloc(1, step_bytes(step_capacity(&limits)));
    require(round->step);
    round->step->count = (BatchCounts){.outputs = rows, .results = rows};
    for (int row = 0; row < rows; row++) {
        BatchOutput *output = &step_batch(round->step).outputs[row];
        *output =
            (BatchOutput){SETTINGS[row], HISTORY - 1 + row % 2, .forced = -1, .result = row, .history = -1};
        output->sampling.seed = round->seed;
    }
}

/* Two rows share each history, as a token and its draft do, and likewise their biases. */
static void constrain(Round *round) {
    int vocabulary = round->vocabulary, words = mask_words(vocabulary), biases = MIN(vocabulary / 2, 50);
    BatchCounts *count = &round->step->count;
    *count = (BatchCounts){.outputs = ROWS,
                           .history_tokens = ROWS / 2 * HISTORY,
                           .mask_words = ROWS * words,
                           .biases = ROWS / 2 * biases};
    Batch batch = step_batch(round->step);
    for (int i = 0; i < count->history_tokens; i++)
        batch.histories[i] = i % 4 == 3 ? batch.histories[i - 1] : roll(round, vocabulary);
    for (int i = 0, span = vocabulary / biases; i < count->biases; i++)
        batch.biases[i] = (TokenBias){i % biases * span + roll(round, span), (float)(roll(round, 30) - 10)};
    for (int row = 0; row < ROWS; row++) {
        BatchOutput *output = &batch.outputs[row];
        output->sampling.repetition_penalty = 0.8f;
        output->sampling.frequency_penalty = (float)(roll(round, 5) - 2);
        output->history = roll(round, 2) ? row / 2 * HISTORY : -1;
        output->prompt_count = HISTORY / 2;
        output->biases = (Range){row / 2 * biases, roll(round, 2) * biases};
        output->mask = (Range){row * words, roll(round, 2) * words};
        output->forced = roll(round, 10) ? -1 : roll(round, vocabulary);
        output->top_count = roll(round, 2) * MAX_TOP_LOGPROBS;
        output->result = count->results;
        count->results += 1 + output->top_count;
        for (int allowed = roll(round, 2) ? 2 : 3 * vocabulary; allowed > 0; allowed--) {
            int token = roll(round, vocabulary);
            batch.masks[row * words + token / 32] |= 1u << token % 32;
        }
    }
}

typedef struct {
    Rig rig;
    Step *step;
    Batch batch;
    ShortlistOp op;
} Rank;

static void open_rank(Rank *rank, const Round *round, int place, int ranks) {
    Shard shard =
        shard_in_stage(&(Model){.vocabulary = round->vocabulary}, (Shard){.peers = {0, ranks}}, place);
    int rows = round->step->count.outputs, tokens = shard.leader ? round->vocabulary : shard.vocabulary.count;
    int spare = ranks == 1 ? 0 : SHORTLIST_SPARE_COLUMNS * (shard.leader ? ranks : 1);
    require(rig_open(&rank->rig, place == 1 ? "portable" : "auto", 1));
    rig_prepare(&rank->rig, ROWS, 1, tokens);
    rank->op = (ShortlistOp){{0, rows},
                             place,
                             ranks,
                             shard.vocabulary,
                             round->vocabulary,
                             rig_buffer(&rank->rig, BUFFER_FLOAT, rows, tokens + spare),
                             rig_buffer(&rank->rig, BUFFER_PARTIAL, rows, ranks * SHORTLIST_PEAKS)};
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < shard.vocabulary.count; i++)
            floats_at(rank->op.logits, row)[i] = round->logit(round->seed, row, shard.vocabulary.begin + i);
    rank->step = malloc(step_bytes(round->step->count));
    require(rank->step);
    step_share(round->step, round->vocabulary, shard.vocabulary, rank->step);
    rank->batch = step_batch(shard.leader ? round->step : rank->step);
    CALL(&rank->rig, begin_step, &rank->batch);
}

static void add_peaks(Rank *all, int ranks) {
    for (int i = 0; i < all->op.peaks->rows * all->op.peaks->stride; i++) {
        double sum = 0;
        for (int place = 0; place < ranks; place++)
            sum += doubles_at(all[place].op.peaks, 0)[i];
        for (int place = 0; place < ranks; place++)
            doubles_at(all[place].op.peaks, 0)[i] = sum;
    }
}

/* Returns the bytes of all the shortlists. */
static size_t sample_together(Rank *all, int ranks) {
    for (Rank *rank = all; rank < all + ranks; rank++)
        CALL(&rank->rig, find_peaks, &rank->op);
    add_peaks(all, ranks);
    size_t gathered = 0, bytes = 0;
    for (Rank *rank = all; rank < all + ranks; rank++, gathered += bytes) {
        CALL(&rank->rig, shortlist, &rank->op, &bytes);
        require(gathered + bytes <= sizeof(float) * all->op.logits->rows * all->op.logits->columns);
        memmove((char *)all->op.logits->data + gathered, rank->op.logits->data, bytes);
    }
    CALL(&all->rig, sample_shortlists, &all->op);
    return gathered;
}

static size_t sample_on(const Round *round, int ranks, TokenLogprob *results) {
    Rank all[8];
    size_t bytes = 0;
    for (int place = 0; place < ranks; place++)
        open_rank(&all[place], round, place, ranks);
    if (ranks == 1)
        CALL(&all->rig, sample, &(SampleOp){all->op.outputs, all->op.logits});
    else
        bytes = sample_together(all, ranks);
    CALL(&all->rig, end_step, results);

    /* Each token of a history, and each bias, is sent to one rank. */
    BatchCounts left = round->step->count;
    for (Rank *rank = all; rank < all + ranks; rank++) {
        left.history_tokens -= rank->step->count.history_tokens;
        left.biases -= rank->step->count.biases;
        free(rank->step);
        rig_close(&rank->rig);
    }
    assert_true(left.history_tokens == 0 && left.biases == 0);
    return bytes;
}

static size_t check_round(Round *round, int ranks) {
    TokenLogprob alone[RESULTS] = {0}, together[RESULTS] = {0};
    sample_on(round, 1, alone);
    size_t bytes = sample_on(round, ranks, together);
    assert_memory_equal(together, alone, sizeof alone);
    free(round->step);
    return bytes;
}

static void any_layout_gives_the_bits_of_one_rank(void **state) {
    (void)state;
    float (*const logits[])(uint64_t, int, int) = {peaked, tied, one_row_overflows};
    for (int trial = 0; trial < 120; trial++) {
        Round round = {.seed = trial, .logit = logits[trial % 3]};
        round.vocabulary =
            trial == 0 ? 151669 : 21 + roll(&round, trial % 2 ? 100 : 2000); /* some ranks may have none */
        describe_plain(&round, ROWS);
        if (trial % 4 != 1)
            constrain(&round);
        check_round(&round, 2 + roll(&round, 7));
    }
}

static void common_settings_send_little_and_none_much_more_than_the_logits(void **state) {
    (void)state;
    enum { VOCABULARY = 50000, RANKS = 4, ROW_BYTES = VOCABULARY * sizeof(float) };
    Round round = {VOCABULARY, 1, .logit = peaked};
    describe_plain(&round, 3); /* greedy, and two plain races */
    assert_in_range(check_round(&round, RANKS), 1, 3 * RANKS * 80);
    describe_plain(&round, CHEAP_ROWS);
    assert_in_range(check_round(&round, RANKS), 1, ROW_BYTES / 10);
    round.logit = tied;
    describe_plain(&round, ROWS);
    for (int row = 0; row < ROWS; row++)
        step_batch(round.step).outputs[row].sampling = (Sampling){.temperature = 1, .top_p = 0.9f};
    assert_in_range(check_round(&round, RANKS), 1, ROWS * (ROW_BYTES + RANKS * 80));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_layout_gives_the_bits_of_one_rank),
        cmocka_unit_test(common_settings_send_little_and_none_much_more_than_the_logits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
