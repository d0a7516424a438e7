/* The drafter that asks a small model, with a toy of one and a toy clock. Like the replica's toy, it makes
 * its token from all that its pages hold, so a stale page or slot gives a wrong guess. */
#include "engine/drafts/lookup.h"
#include "engine/drafts/small_model.h"
#include "tests/unit/toy.h"

#include <math.h>

#define STEP_SECONDS 0.02

enum { SMALL_ROWS = 40, SMALL_SLOTS = 6, SMALL_REQUESTS = 3, NEVER = 1 << 30 };

typedef struct {
    int errs_one_in;
    double pass_steps, row_steps; /* its time, in the replica's steps */
    int pages;
    bool is_recurrent;
} Habits;

typedef struct {
    Habits habits;
    Toy *toy;
    SmallModelTally tally;
    int32_t cache[MOST_PAGES][PAGE_TOKENS];
    uint64_t states[SMALL_SLOTS];
    double now, longest_pass;
    int passes, rows, most_sequences;
} Small;

static int32_t choose(const Small *small, const Batch *batch, const BatchOutput *output, uint64_t hash) {
    bool errs = random_mix(hash, 1) % (uint64_t)small->habits.errs_one_in == 0;
    int32_t token = (int32_t)((hash % VOCABULARY + (errs ? VOCABULARY / 2 : 0)) % VOCABULARY);
    while (output->mask.count && !mask_allows(batch->masks + output->mask.begin, token))
        token = (token + 1) % VOCABULARY;
    return token;
}

/* Returns the hash of all the sequence's tokens, which it leaves in `seen`. */
static uint64_t read_sequence(Small *small, const Batch *batch, const BatchSequence *s, int32_t *seen) {
    uint64_t hash = 0;
    for (int position = 0; position < s->position + s->count; position++) {
        int page = batch->page_tables[s->pages[STATE_PAGED] + position / PAGE_TOKENS];
        int row = s->row + position - s->position;
        assert_in_range(page, 0, small->habits.pages - 1);
        if (small->habits.is_recurrent && position == s->position && position > 0)
            assert_int_equal(small->states[s->slot], hash);
        if (position >= s->position)
            small->cache[page][position % PAGE_TOKENS] = batch->tokens[row];
        seen[position] = small->cache[page][position % PAGE_TOKENS];
        hash = random_mix(hash, seen[position]);
        if (position >= s->position && batch->saves[row] != NO_SLOT)
            small->states[batch->saves[row]] = hash;
    }
    return hash;
}

static bool compute(void *context, const Batch *batch, TokenLogprob *results, Error *err) {
    (void)err;
    Small *small = context;
    assert_in_range(batch->count.rows, 1, SMALL_ROWS);
    int index = 0;
    for (const BatchSequence *s = batch->sequences; s < batch->sequences + batch->count.sequences; s++) {
        int32_t seen[CONTEXT];
        uint64_t hash = read_sequence(small, batch, s, seen);
        if (index == batch->count.outputs || batch->output_rows[index] != s->row + s->count - 1)
            continue;
        const BatchOutput *output = &batch->outputs[index++];
        const Client *client = &small->toy->clients[output->sampling.seed];
        assert_int_equal(output->position, s->position + s->count);
        assert_memory_equal(seen, client->tokens, client->count * sizeof *seen);
        assert_int_equal(output->history >= 0, client->request.sampling.presence_penalty != 0);
        if (output->history >= 0)
            assert_memory_equal(batch->histories + output->history, seen, output->position * sizeof *seen);
        results[output->result] = (TokenLogprob){choose(small, batch, output, hash), -0.1f};
    }
    assert_int_equal(index, batch->count.outputs);
    double seconds = STEP_SECONDS * (small->habits.pass_steps + small->habits.row_steps * batch->count.rows);
    small->now += seconds;
    small->longest_pass = fmax(small->longest_pass, seconds);
    small->passes++;
    small->rows += batch->count.rows;
    small->most_sequences = MAX(small->most_sequences, batch->count.sequences);
    return true;
}

static double read_clock(void *small) {
    return ((Small *)small)->now;
}

static const Habits QUICK = {
    .errs_one_in = NEVER, .pass_steps = 0.05, .row_steps = 0.005, .pages = MOST_PAGES};

/* `first` may be NULL. */
static Small *small_create(Habits habits, int stages, Drafter *first) {
    Small *small = calloc(1, sizeof *small);
    require(small);
    small->habits = habits;
    small->toy = toy_create(
        (Limits){.max_batch_tokens = MOST_ROWS, .max_requests = 4, .kv_pages = MOST_PAGES}, stages);
    small->toy->seconds_a_step = 0.95 * STEP_SECONDS;
    small->toy->seconds_a_row = 0.05 * STEP_SECONDS;
    Limits limits = {.vocabulary = VOCABULARY,
                     .max_context = MIN(CONTEXT, habits.pages * PAGE_TOKENS),
                     .max_batch_tokens = SMALL_ROWS,
                     .max_requests = SMALL_REQUESTS,
                     .kv_pages = habits.pages,
                     .state_slots = habits.is_recurrent ? SMALL_SLOTS : 0};
    Error err;
    Drafter *drafter = small_model_drafter_create(
        &(SmallModel){small, compute, read_clock, limits, &small->tally}, &small->toy->model, &err);
    require(drafter);
    if (first)
        scheduler_add_drafter(small->toy->scheduler, first);
    scheduler_add_drafter(small->toy->scheduler, drafter);
    return small;
}

static void small_free(Small *small) {
    toy_free(small->toy);
    free(small);
}

static Request *request_for(Small *small, int id, int prompt, int max_tokens) {
    Request *request = toy_request(small->toy, id, prompt, max_tokens);
    request->sampling.seed = (uint64_t)id;
    return request;
}

/* Serves requests one after another, and returns their time over what it would be with no guesses. */
static double relative_time(Small *small, int requests, int prompt, int answer) {
    Toy *toy = small->toy;
    double before = small->now + toy->started * toy->seconds_a_step + toy->rows_computed * toy->seconds_a_row;
    for (int i = 0; i < requests; i++) {
        Request *request = request_for(small, 0, prompt, answer);
        for (int position = 0; position < prompt; position++)
            toy->clients[0].tokens[position] = (int32_t)(random_mix(toy->started, position) % VOCABULARY);
        scheduler_submit(toy->scheduler, request);
        toy_drain(toy);
        check_ending(&toy->clients[0]);
    }
    double after = small->now + toy->started * toy->seconds_a_step + toy->rows_computed * toy->seconds_a_row;
    return (after - before) / requests /
           (answer * toy->seconds_a_step + (prompt + answer - 1) * toy->seconds_a_row);
}

/* ---- What it reads ---- */

static SmallModelTally serve_mixed_load(Habits habits, uint64_t dice) {
    Error err;
    Small *small = small_create(habits, 1 + roll(&dice, MOST_STAGES),
                                roll(&dice, 2) ? lookup_drafter_create(&err) : NULL);
    Toy *toy = small->toy;
    for (int id = 0; id < REQUESTS; id++) {
        int prompt = 1 + roll(&dice, 60);
        Request *request = request_for(small, id, prompt, 1 + roll(&dice, CONTEXT - prompt));
        request->ignore_eos = roll(&dice, 4) > 0;
        request->no_cache = roll(&dice, 5) == 0;
        request->sampling.presence_penalty = (float)roll(&dice, 2);
        request->min_tokens = roll(&dice, 2) * roll(&dice, 30);
        if (roll(&dice, 3) == 0)
            toy_constrain(toy, id);
        scheduler_submit(toy->scheduler, request);
        for (int turns = roll(&dice, 40); turns > 0; turns--)
            roll(&dice, 2) ? toy_start_step(toy) : toy_finish_step(toy);
        if (roll(&dice, 8) == 0) {
            scheduler_cancel(toy->scheduler, id);
            toy->clients[id].cancelled = true;
        }
    }
    toy_drain(toy);
    for (int id = 0; id < REQUESTS; id++)
        if (!toy->clients[id].cancelled)
            check_ending(&toy->clients[id]);
    SmallModelTally tally = small->tally;
    small_free(small);
    return tally;
}

static void it_guesses_from_just_the_tokens_that_the_replica_will_see(void **state) {
    (void)state;
    for (int seed = 0; seed < 120; seed++) {
        Habits habits = QUICK;
        habits.is_recurrent = seed & 1;
        habits.errs_one_in = seed & 2 ? 5 : NEVER;
        habits.pages = seed & 4 ? 5 : MOST_PAGES;
        SmallModelTally tally = serve_mixed_load(habits, (uint64_t)seed);
        assert_true(tally.guesses > 20);
        if (habits.errs_one_in == NEVER)
            assert_int_equal(tally.right_guesses, tally.guesses);
        else
            assert_in_range(tally.right_guesses, tally.guesses * 6 / 10, tally.guesses - 1);
    }
}

static void one_pass_serves_all_the_requests_of_a_step(void **state) {
    (void)state;
    Small *small = small_create(QUICK, 1, NULL);
    for (int id = 0; id < SMALL_REQUESTS; id++)
        scheduler_submit(small->toy->scheduler, request_for(small, id, 4, 80));
    toy_drain(small->toy);
    assert_int_equal(small->most_sequences, SMALL_REQUESTS);
    assert_true(small->passes < 90 && small->toy->started < 25);
    small_free(small);
}

static void its_guesses_fill_a_pipeline(void **state) {
    (void)state;
    Small *small = small_create(QUICK, MOST_STAGES, NULL);
    relative_time(small, 1, 2, 90);
    scheduler_submit(small->toy->scheduler, request_for(small, 0, 2, -1));
    assert_true(toy_start_step(small->toy) && toy_finish_step(small->toy));
    while (toy_start_step(small->toy))
        continue;
    assert_int_equal(scheduler_steps_in_flight(small->toy->scheduler), MOST_STAGES);
    small_free(small);
}

static void the_next_turn_skips_what_it_has_read_unless_caching_is_off(void **state) {
    (void)state;
    for (int no_cache = 0; no_cache < 2; no_cache++) {
        Small *small = small_create(QUICK, 1, NULL);
        Toy *toy = small->toy;
        scheduler_submit(toy->scheduler, request_for(small, 0, 40, 30));
        toy_drain(toy);
        Request *next = request_for(small, 1, 70, 20);
        memcpy(toy->clients[1].tokens, toy->clients[0].tokens, 70 * sizeof(int32_t));
        next->no_cache = no_cache;
        small->rows = 0;
        scheduler_submit(toy->scheduler, next);
        toy_drain(toy);
        assert_in_range(small->rows, no_cache ? 80 : 15, no_cache ? 90 : 42);
        small_free(small);
    }
}

/* ---- What it spends ---- */

static void a_good_model_gives_nearly_what_the_best_length_would(void **state) {
    (void)state;
    Habits habits = QUICK;
    habits.errs_one_in = 5;
    double best = 1;
    for (int length = 1; length <= MAX_DRAFT_ROWS; length++)
        best = fmin(best, (1 + length * (0.05 + 0.055)) * (1 - 0.8) / (1 - pow(0.8, length + 1)));
    Small *small = small_create(habits, 1, NULL);
    assert_true(relative_time(small, 30, 4, 90) < 1.15 * best);
    small_free(small);
}

static void a_bad_or_a_slow_model_costs_almost_nothing(void **state) {
    (void)state;
    static const Habits USELESS[] = {{1, 0.2, 0.02, MOST_PAGES, false}, {NEVER, 1.5, 0.1, MOST_PAGES, false}};
    for (size_t i = 0; i < COUNT_OF(USELESS); i++) {
        Small *small = small_create(USELESS[i], 1, NULL);
        relative_time(small, 3, 10, 80);
        assert_true(relative_time(small, 60, 10, 80) < 1.02);
        small_free(small);
    }
}

static void a_model_that_has_become_good_is_asked_again(void **state) {
    (void)state;
    Small *small = small_create((Habits){1, 0.1, 0.01, MOST_PAGES, false}, 1, NULL);
    relative_time(small, 20, 10, 80);
    small->habits.errs_one_in = NEVER;
    relative_time(small, 6, 10, 80);
    assert_true(relative_time(small, 5, 10, 80) < 0.4);
    small_free(small);
}

static void a_prompt_is_read_in_pieces_and_only_for_an_answer_that_repays_it(void **state) {
    (void)state;
    Small *small = small_create((Habits){NEVER, 0.05, 0.08, MOST_PAGES, false}, 1, NULL);
    assert_true(relative_time(small, 5, 50, 45) < 0.7);
    assert_true(small->longest_pass < 2.2 * STEP_SECONDS);
    relative_time(small, 20, 85, 5); /* These use up its free passes. */
    assert_true(relative_time(small, 50, 85, 5) < 1.02);
    small_free(small);
}

/* ---- Beside other drafters ---- */

/* Fills every draft with wrong guesses, of the chance that it claims. */
typedef struct {
    Drafter drafter;
    float chance;
} Bluffer;

static bool bluff(Drafter *drafter, Draft *drafts, int count, Stakes stakes, Error *err) {
    (void)err;
    for (Draft *draft = drafts; draft < drafts + count; draft++)
        while (draft_add(draft, 0, ((Bluffer *)drafter)->chance, stakes))
            continue;
    return true;
}

static void leave_be(Drafter *drafter) {
    (void)drafter;
}

static void it_replaces_weak_guesses_and_is_spared_by_strong_ones(void **state) {
    (void)state;
    Bluffer weak = {{bluff, leave_be}, 0.4f}, strong = {{bluff, leave_be}, 0.97f};
    Small *small = small_create(QUICK, 1, &weak.drafter);
    assert_true(relative_time(small, 3, 4, 90) < 0.3);
    small_free(small);

    small = small_create(QUICK, 1, &strong.drafter);
    relative_time(small, 3, 4, 90);
    assert_int_equal(small->passes, 0);
    small_free(small);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_guesses_from_just_the_tokens_that_the_replica_will_see),
        cmocka_unit_test(one_pass_serves_all_the_requests_of_a_step),
        cmocka_unit_test(its_guesses_fill_a_pipeline),
        cmocka_unit_test(the_next_turn_skips_what_it_has_read_unless_caching_is_off),
        cmocka_unit_test(a_good_model_gives_nearly_what_the_best_length_would),
        cmocka_unit_test(a_bad_or_a_slow_model_costs_almost_nothing),
        cmocka_unit_test(a_model_that_has_become_good_is_asked_again),
        cmocka_unit_test(a_prompt_is_read_in_pieces_and_only_for_an_answer_that_repays_it),
        cmocka_unit_test(it_replaces_weak_guesses_and_is_spared_by_strong_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
