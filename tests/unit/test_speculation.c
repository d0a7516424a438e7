/* What is guessed, and how much. That guesses change no answer is held by the random loads in
 * test_scheduler.c. */
#include "engine/drafts/lookup.h"
#include "engine/drafts/policy.h"
#include "tests/unit/toy.h"

#include <math.h>

enum { NEVER = 1 << 30 };

static Toy *guessing_toy_create(Limits limits, int stages, int spoils_one_in) {
    limits.max_batch_tokens = MOST_ROWS;
    limits.max_requests = MAX(limits.max_requests, 1);
    limits.kv_pages = limits.kv_pages ? limits.kv_pages : MOST_PAGES;
    Toy *toy = toy_create(limits, stages);
    toy_add_oracle(toy, spoils_one_in);
    return toy;
}

/* ---- In the scheduler ---- */

static void right_guesses_give_many_tokens_a_step(void **state) {
    (void)state;
    static const Limits KINDS[] = {{0}, {.window = 17, .window_pages = 20}, {.state_slots = MOST_SLOTS}};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        Toy *toy = guessing_toy_create(KINDS[i], 1, NEVER);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 10, 81));
        toy_drain(toy);
        check_ending(&toy->clients[0]);
        assert_int_equal(toy->started, 1 + 80 / (1 + MAX_DRAFT_ROWS));
        Tally tally = scheduler_tally(toy->scheduler);
        assert_int_equal(tally.guesses, 75);
        assert_int_equal(tally.right_guesses, 75);
        toy_free(toy);
    }
}

static void one_request_keeps_every_stage_busy(void **state) {
    (void)state;
    Toy *toy = guessing_toy_create((Limits){0}, MOST_STAGES, NEVER);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 2, -1));
    assert_true(toy_start_step(toy) && toy_finish_step(toy));
    while (toy_start_step(toy))
        continue;
    assert_int_equal(scheduler_steps_in_flight(toy->scheduler), MOST_STAGES);
    toy_drain(toy);
    check_ending(&toy->clients[0]);
    toy_free(toy);
}

static void an_overflow_after_a_wrong_guess_fails_nothing(void **state) {
    (void)state;
    Toy *toy = guessing_toy_create((Limits){0}, 1, 4);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 10, -1));
    int spoiled = 0;
    while (toy_start_step(toy)) {
        Batch batch = step_batch(toy->step);
        TokenLogprob *results = toy->results[toy->finished % MOST_FLIGHTS];
        int row = 1;
        while (row < batch.count.outputs && results[row - 1].token == batch.tokens[row])
            row++;
        for (; row < batch.count.outputs; row++, spoiled++)
            results[row].token = TOKEN_NOT_FINITE;
        toy_finish_step(toy);
    }
    assert_true(spoiled > 10);
    check_ending(&toy->clients[0]);
    toy_free(toy);
}

static void a_draft_leaves_the_answer_cached_for_the_next_turn(void **state) {
    (void)state;
    Toy *toy = guessing_toy_create((Limits){.state_slots = MOST_SLOTS}, 2, 12);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 20, 60));
    toy_drain(toy);
    Request *next = toy_request(toy, 1, 80, 1);
    memcpy(toy->clients[1].tokens, toy->clients[0].tokens, 80 * sizeof(int32_t));
    scheduler_submit(toy->scheduler, next);
    toy_drain(toy);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->clients[1].cached_tokens, 64);
    toy_free(toy);
}

static void a_step_with_a_prompt_has_no_guesses(void **state) {
    (void)state;
    Toy *toy = guessing_toy_create((Limits){.max_requests = 2}, 1, NEVER);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 2, -1));
    assert_true(toy_start_step(toy) && toy_finish_step(toy));
    scheduler_submit(toy->scheduler, toy_request(toy, 1, 20, 1));
    assert_true(toy_start_step(toy));
    assert_int_equal(toy->step->count.rows, 21);
    toy_free(toy);
}

/* ---- The length of a draft ---- */

/* Steps of varying size, on a host whose speed drifts and which is sometimes interrupted. */
static StepCosts learn_from(double slope) {
    StepCosts costs = costs_initial();
    uint64_t dice = 1;
    for (int step = 0; step < 400; step++) {
        int rows = roll(&dice, 2) ? 1 : 1 + roll(&dice, 16);
        double noise = (1 + step / 200.0) * (0.97 + roll(&dice, 60) / 1000.0) * (step % 37 ? 1 : 5);
        costs_learn(&costs, rows, 0.02 * (1 + slope * (rows - 1)) * noise);
    }
    return costs;
}

static int length_chosen(const StepCosts *costs, int rows, float chance) {
    Draft draft = {.end = MAX_DRAFT_ROWS, .worth_at_begin = 1};
    for (int i = 0; i < MAX_DRAFT_ROWS; i++)
        draft.chances[i] = chance;
    policy_trim(costs, (Opening){.rows = rows, .most_rows = MOST_ROWS}, &draft, 1);
    return draft.end;
}

static void a_drafts_length_follows_the_measured_cost_of_a_row(void **state) {
    (void)state;
    static const double SLOPES[] = {0.03, 0.2, 0.6, 1};
    static const float CHANCES[] = {0.05f, 0.5f, 0.8f, 0.97f};
    for (size_t s = 0; s < COUNT_OF(SLOPES); s++) {
        StepCosts costs = learn_from(SLOPES[s]);
        for (size_t c = 0; c < COUNT_OF(CHANCES); c++) {
            double rates[1 + MAX_DRAFT_ROWS], best = 0;
            for (int length = 0; length <= MAX_DRAFT_ROWS; length++) {
                double tokens = (1 - pow(CHANCES[c], length + 1)) / (1 - CHANCES[c]);
                rates[length] = tokens / (1 + SLOPES[s] * length);
                best = fmax(best, rates[length]);
            }
            assert_true(rates[length_chosen(&costs, 1, CHANCES[c])] > 0.93 * best);
        }
    }
}

static void more_requests_in_a_step_leave_room_for_fewer_guesses(void **state) {
    (void)state;
    StepCosts costs = costs_initial();
    assert_true(length_chosen(&costs, 1, 0.6f) >= 2);
    assert_int_equal(length_chosen(&costs, 24, 0.6f), 0);
}

/* ---- Lookup ---- */

typedef struct {
    Drafter *drafter;
    DraftMemo *memo;
    Request request;
    int32_t *tokens;
} Looker;

static Looker looker_create(int prompt, int room) {
    Error err;
    Looker looker = {
        lookup_drafter_create(&err), NULL, {.prompt_count = prompt}, calloc(room, sizeof(int32_t))};
    require(looker.drafter && looker.tokens);
    return looker;
}

static void looker_free(Looker *looker) {
    looker->memo->destroy(looker->memo);
    looker->drafter->destroy(looker->drafter);
    free(looker->tokens);
}

static Draft look_up(Looker *looker, int known) {
    Draft draft = {&looker->request, &looker->memo, looker->tokens, known, known, known,
                   known + 8,        .worth = 1};
    Error err;
    assert_true(looker->drafter->extend(looker->drafter, &draft, 1, (Stakes){.least_worth = 0.1f}, &err));
    return draft;
}

static void a_copy_is_followed_from_far_back_and_across_an_edit(void **state) {
    (void)state;
    enum { PROMPT = 100000, SOURCE = 500 };
    Looker looker = looker_create(PROMPT, PROMPT + 200);
    int32_t *tokens = looker.tokens, *answer = tokens + PROMPT;
    for (int i = 0; i < PROMPT; i++)
        tokens[i] = (int32_t)(random_mix(7, i) % 1000);
    memcpy(answer, tokens + SOURCE, 20 * sizeof *tokens);
    assert_int_equal(look_up(&looker, PROMPT + 20).end, PROMPT + 28);
    assert_memory_equal(answer + 20, tokens + SOURCE + 20, 8 * sizeof *tokens);

    answer[28] = 5000;
    memcpy(answer + 29, tokens + SOURCE + 31, 3 * sizeof *tokens);
    assert_true(look_up(&looker, PROMPT + 32).end > PROMPT + 32);
    assert_int_equal(answer[32], tokens[SOURCE + 34]);
    looker_free(&looker);
}

static void a_copy_begins_at_the_first_match_and_goes_on_past_a_replaced_token(void **state) {
    (void)state;
    enum { PROMPT = 12 };
    static const int32_t TEXT[] = {9, 1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 30, /* The answer: */ 1, 2, 3, 4, 99};
    Looker looker = looker_create(PROMPT, 40);
    static const struct {
        int known;
        int32_t guess;
    } CASES[] = {{PROMPT + 2, 3}, {PROMPT + 5, 6}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        memcpy(looker.tokens, TEXT, (size_t)CASES[i].known * sizeof *TEXT);
        assert_true(look_up(&looker, CASES[i].known).end > CASES[i].known);
        assert_int_equal(looker.tokens[CASES[i].known], CASES[i].guess);
    }
    looker_free(&looker);
}

static void lookups_that_keep_failing_are_no_longer_offered(void **state) {
    (void)state;
    enum { LENGTH = 3000 }; /* so that the history grows twice */
    Looker looker = looker_create(1, LENGTH + 100);
    int guesses = 0;
    for (int known = 1; known < LENGTH; known++) {
        guesses += look_up(&looker, known).end - known;
        looker.tokens[known] = (int32_t)(random_mix(3, known) % 100);
    }
    assert_in_range(guesses, 1, LENGTH / 20);

    memcpy(looker.tokens + LENGTH, looker.tokens + 50, 40 * sizeof(int32_t));
    assert_int_equal(look_up(&looker, LENGTH + 40).end, LENGTH + 48);
    assert_memory_equal(looker.tokens + LENGTH + 40, looker.tokens + 90, 8 * sizeof(int32_t));
    looker_free(&looker);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(right_guesses_give_many_tokens_a_step),
        cmocka_unit_test(one_request_keeps_every_stage_busy),
        cmocka_unit_test(an_overflow_after_a_wrong_guess_fails_nothing),
        cmocka_unit_test(a_draft_leaves_the_answer_cached_for_the_next_turn),
        cmocka_unit_test(a_step_with_a_prompt_has_no_guesses),
        cmocka_unit_test(a_drafts_length_follows_the_measured_cost_of_a_row),
        cmocka_unit_test(more_requests_in_a_step_leave_room_for_fewer_guesses),
        cmocka_unit_test(a_copy_is_followed_from_far_back_and_across_an_edit),
        cmocka_unit_test(a_copy_begins_at_the_first_match_and_goes_on_past_a_replaced_token),
        cmocka_unit_test(lookups_that_keep_failing_are_no_longer_offered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
