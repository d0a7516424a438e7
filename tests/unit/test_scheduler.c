/* The scheduler against a toy model, whose next token is a hash of all that a sequence's pages hold. A page
 * that is shared, stale or out of order therefore changes the answer. A windowed page holds, for each
 * position, a hash of the tokens up to it, and a slot of recurrent state holds one such hash. */
#include "common/random.h"
#include "engine/scheduler.h"
#include "engine/window.h"
#include "tests/unit/unit.h"

enum {
    VOCABULARY = 50,
    EOS = 7,
    CONTEXT = 96,
    REQUESTS = 24,
    MOST_STAGES = 4,
    MOST_PAGES = 200,
    MOST_SLOTS = 40,
    MOST_ROWS = 256
};

typedef struct {
    Request request;
    int32_t tokens[CONTEXT];
    int count, scored, cached_tokens;
    RequestEventKind end;
    bool ended, cancelled;
    Error error;
} Client;

typedef struct {
    Model model;
    Limits limits;
    Scheduler *scheduler;
    Step *step;
    Client clients[REQUESTS];
    int32_t cache[MOST_PAGES][PAGE_TOKENS];
    uint64_t window_cache[MOST_PAGES][PAGE_TOKENS];
    uint64_t states[MOST_SLOTS];
    bool touched[MOST_SLOTS];
    TokenLogprob results[MOST_STAGES][MOST_ROWS * 3];
    int started, finished, rows_computed;
} Toy;

static int32_t next_token(const int32_t *tokens, int count) {
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = random_mix(hash, tokens[i]);
    return (int32_t)(hash % VOCABULARY);
}

static void check_event(void *context, const RequestEvent *event) {
    Client *client = &((Toy *)context)->clients[event->id];
    assert_false(client->ended || client->cancelled);
    client->cached_tokens = event->cached_tokens;
    if (event->kind > EVENT_TOKEN) {
        client->ended = true;
        client->end = event->kind;
        client->error = event->error ? *event->error : (Error){0};
        return;
    }
    bool chosen = event->kind == EVENT_TOKEN;
    assert_int_equal(event->position, chosen ? client->count++ : ++client->scored);
    assert_int_equal(event->top_count, client->request.top_logprobs);
    int32_t predicted = next_token(client->tokens, event->position);
    assert_int_equal((int)event->token.logprob, predicted);
    if (chosen)
        client->tokens[event->position] = predicted;
    assert_int_equal(event->token.token, client->tokens[event->position]);
}

static Toy *toy_create(Limits limits, int stages) {
    Toy *toy = calloc(1, sizeof *toy);
    require(toy);
    toy->model = (Model){.eos = {3000, EOS}, .eos_count = 2};
    limits.vocabulary = VOCABULARY;
    limits.max_context = CONTEXT;
    limits.max_input_tokens = CONTEXT - 6;
    toy->limits = limits;
    Error err;
    toy->scheduler =
        scheduler_create(&toy->model, &limits, stages, (EventSink){toy, check_event}, "Mind it", &err);
    toy->step = malloc(step_bytes(step_capacity(&limits)));
    require(toy->scheduler && toy->step);
    return toy;
}

static void toy_free(Toy *toy) {
    scheduler_free(toy->scheduler);
    free(toy->step);
    free(toy);
}

static Request *toy_request(Toy *toy, int id, int prompt, int max_tokens) {
    Client *client = &toy->clients[id];
    *client = (Client){.count = prompt};
    for (int i = 0; i < prompt; i++) /* prompts begin alike, for different lengths */
        client->tokens[i] = (int32_t)(random_mix(i < id * 3 ? 100 + id % 2 : id, i) % VOCABULARY);
    client->request =
        (Request){id, client->tokens, prompt, prompt, max_tokens, SAMPLING_GREEDY, .ignore_eos = true};
    return &client->request;
}

static uint64_t *window_slot(Toy *toy, const Batch *batch, const BatchSequence *s, int position) {
    int entry = s->pages[STATE_WINDOWED] + position / PAGE_TOKENS;
    assert_in_range(entry, 0, batch->count.pages - 1);
    assert_in_range(batch->page_tables[entry], 0, toy->limits.window_pages - 1);
    return &toy->window_cache[batch->page_tables[entry]][position % PAGE_TOKENS];
}

/* As in a real layer, all the rows are stored before any of them attends. */
static void run_windowed_layer(Toy *toy, const Batch *batch) {
    for (int attending = 0; attending < 2; attending++) {
        for (const BatchSequence *s = batch->sequences; s < batch->sequences + batch->count.sequences; s++) {
            uint64_t hash = 0;
            for (int position = 0; position < s->position + s->count; position++) {
                int page = batch->page_tables[s->pages[STATE_PAGED] + position / PAGE_TOKENS];
                hash = random_mix(hash, toy->cache[page][position % PAGE_TOKENS]);
                if (!attending && position >= s->position)
                    *window_slot(toy, batch, s, position) = hash;
                if (attending && position > s->position - toy->limits.window)
                    assert_int_equal(*window_slot(toy, batch, s, position), hash);
            }
        }
    }
}

static void check_slots(const Toy *toy, const Batch *batch) {
    const BatchSequence *savers[MOST_SLOTS] = {0}, *end = batch->sequences + batch->count.sequences;
    for (const BatchSequence *s = batch->sequences; s < end; s++) {
        assert_int_equal(batch->saves[s->row + s->count - 1] != NO_SLOT, toy->limits.state_slots > 0);
        for (const int32_t *slot = batch->saves + s->row; slot < batch->saves + s->row + s->count; slot++) {
            if (*slot == NO_SLOT)
                continue;
            require(*slot >= 0 && *slot < toy->limits.state_slots && !savers[*slot]);
            savers[*slot] = s;
        }
    }
    for (const BatchSequence *s = batch->sequences; toy->limits.state_slots && s < end; s++) {
        if (s->position == 0)
            continue;
        require(s->slot >= 0 && s->slot < toy->limits.state_slots);
        assert_true(!savers[s->slot] || savers[s->slot] == s);
    }
}

/* `seen` is what the sequence's pages hold. */
static void run_recurrent_layer(Toy *toy, const Batch *batch, const BatchSequence *s, const int32_t *seen) {
    uint64_t hash = 0;
    for (int position = 0; position < s->position; position++)
        hash = random_mix(hash, seen[position]);
    if (s->position > 0)
        assert_int_equal(toy->states[s->slot], hash);
    for (int row = s->row; row < s->row + s->count; row++) {
        hash = random_mix(hash, batch->tokens[row]);
        if (batch->saves[row] != NO_SLOT) {
            toy->states[batch->saves[row]] = hash;
            toy->touched[batch->saves[row]] = true;
        }
    }
}

static bool toy_start_step(Toy *toy) {
    if (!scheduler_next(toy->scheduler, toy->step))
        return false;
    Batch batch = step_batch(toy->step);
    assert_in_range(batch.count.rows, 1, toy->limits.max_batch_tokens);
    assert_in_range(batch.count.sequences, 1, toy->limits.max_requests);
    assert_in_range(batch.count.pages, 1, step_capacity(&toy->limits).pages);
    assert_in_range(batch.count.history_tokens, 0, step_capacity(&toy->limits).history_tokens);
    check_slots(toy, &batch);
    toy->rows_computed += batch.count.rows;
    const BatchOutput *output = batch.outputs, *outputs_end = output + batch.count.outputs;
    for (const BatchSequence *s = batch.sequences; s < batch.sequences + batch.count.sequences; s++) {
        int32_t seen[CONTEXT] = {0};
        for (int position = 0; position < s->position + s->count; position++) {
            int page = batch.page_tables[s->pages[STATE_PAGED] + position / PAGE_TOKENS];
            assert_in_range(page, 0, toy->limits.kv_pages - 1);
            if (position >= s->position)
                toy->cache[page][position % PAGE_TOKENS] = batch.tokens[s->row + position - s->position];
            seen[position] = toy->cache[page][position % PAGE_TOKENS];
        }
        if (toy->limits.state_slots)
            run_recurrent_layer(toy, &batch, s, seen);
        for (; output < outputs_end && batch.output_rows[output - batch.outputs] < s->row + s->count;
             output++) {
            assert_int_equal(output->position,
                             s->position + batch.output_rows[output - batch.outputs] - s->row + 1);
            assert_int_equal(output->history >= 0,
                             output->forced < 0 && output->sampling.presence_penalty != 0);
            if (output->history >= 0)
                assert_memory_equal(batch.histories + output->history, seen, output->position * sizeof *seen);
            int32_t token = next_token(seen, output->position);
            toy->results[toy->started % MOST_STAGES][output->result] =
                (TokenLogprob){output->forced < 0 ? token : output->forced, (float)token};
        }
    }
    require(output == outputs_end);
    if (toy->limits.window_pages)
        run_windowed_layer(toy, &batch);
    toy->started++;
    return true;
}

static bool toy_finish_step(Toy *toy) {
    if (toy->finished == toy->started)
        return false;
    scheduler_finish(toy->scheduler, toy->results[toy->finished++ % MOST_STAGES]);
    return true;
}

static void toy_drain(Toy *toy) {
    while (toy_start_step(toy) || toy_finish_step(toy))
        assert_in_range(toy->started, 0, 20000);
}

static void check_ending(const Client *client) {
    const Request *request = &client->request;
    assert_true(client->ended);
    assert_int_equal(client->scored, request->prompt_logprobs ? request->prompt_count - 1 : 0);
    bool at_eos = false;
    for (int i = request->prompt_count; i < client->count; i++) {
        assert_false(at_eos);
        at_eos = client->tokens[i] == EOS && !request->ignore_eos;
    }
    assert_int_equal(client->end, at_eos ? EVENT_EOS : EVENT_LENGTH);
    if (!at_eos)
        assert_int_equal(client->count,
                         request->max_tokens < 0 ? CONTEXT : request->prompt_count + request->max_tokens);
}

static int roll(uint64_t *state, int below) {
    *state = random_mix(*state, 0);
    return (int)(*state % below);
}

static int touched_slots(const Toy *toy) {
    int count = 0;
    for (int slot = 0; slot < MOST_SLOTS; slot++)
        count += toy->touched[slot];
    return count;
}

/* Serves prompts that are like no other, and leave one snapshot each. */
static void serve_strangers(Toy *toy, int count) {
    for (int i = 0; i < count; i++) {
        Request *request = toy_request(toy, REQUESTS - 1, 30, 1);
        for (int position = 0; position < 30; position++)
            toy->clients[REQUESTS - 1].tokens[position] =
                (int32_t)(random_mix(1000 + toy->started, position) % VOCABULARY);
        scheduler_submit(toy->scheduler, request);
        toy_drain(toy);
    }
}

static void check_that_no_slot_is_held(Toy *toy) {
    memset(toy->touched, 0, sizeof toy->touched);
    serve_strangers(toy, toy->limits.state_slots);
    assert_int_equal(touched_slots(toy), toy->limits.state_slots);
}

static void serve_random_load(Limits limits, uint64_t dice) {
    Toy *toy = toy_create(limits, 1 + roll(&dice, MOST_STAGES));
    for (int id = 0; id < REQUESTS; id++) {
        int prompt = 1 + roll(&dice, id % 3 ? 20 : CONTEXT - 6);
        Request *request = toy_request(toy, id, prompt, roll(&dice, CONTEXT - prompt + 2) - 1);
        if (id > 0 && roll(&dice, 3) == 0) { /* It goes on from another's prompt and answer so far. */
            const Client *earlier = &toy->clients[roll(&dice, id)];
            memcpy(toy->clients[id].tokens, earlier->tokens, MIN(prompt, earlier->count) * sizeof(int32_t));
        }
        request->ignore_eos = roll(&dice, 2);
        request->prompt_logprobs = roll(&dice, 3) == 0;
        request->no_cache = roll(&dice, 5) == 0;
        request->top_logprobs = roll(&dice, 3);
        request->sampling.presence_penalty = (float)roll(&dice, 2);
        scheduler_submit(toy->scheduler, request);
        for (int turns = roll(&dice, 30); turns > 0; turns--)
            roll(&dice, 2) ? toy_start_step(toy) : toy_finish_step(toy);
        int victim = roll(&dice, 4 * (id + 1));
        if (victim <= id) {
            scheduler_cancel(toy->scheduler, victim);
            toy->clients[victim].cancelled = true;
        }
    }
    toy_drain(toy);
    assert_int_equal(scheduler_pages_in_use(toy->scheduler), 0);
    for (int id = 0; id < REQUESTS; id++)
        if (!toy->clients[id].cancelled)
            check_ending(&toy->clients[id]);
    check_that_no_slot_is_held(toy);
    toy_free(toy);
}

static void every_request_gets_its_own_answer_under_any_limits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 400; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, 20);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 150);
        limits.max_requests = 1 + roll(&dice, 10);
        serve_random_load(limits, dice);
    }
}

static void every_window_holds_its_own_pages_under_any_limits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 600; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, 60);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 70);
        limits.max_requests = 1 + roll(&dice, 10);
        limits.window = 1 + roll(&dice, 50);
        limits.window_pages = window_pages_for_one(&limits) + roll(&dice, seed % 3 ? 4 : 30);
        serve_random_load(limits, dice);
    }
}

static void every_request_starts_from_its_own_state_under_any_limits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 600; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, seed % 5 ? 12 : 100);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 150);
        limits.max_requests = 1 + roll(&dice, 10);
        limits.state_slots = limits.max_requests + 1 + roll(&dice, seed % 3 ? 3 : 30);
        if (seed % 7 < 2) {
            limits.window = 1 + roll(&dice, 50);
            limits.window_pages = window_pages_for_one(&limits) + roll(&dice, 20);
        }
        serve_random_load(limits, dice);
    }
}

static void running_out_of_pages_preempts_and_loses_nothing(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 6}, 1);
    for (int id = 0; id < 2; id++) {
        toy_request(toy, id, 4, -1)->no_cache = true;
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    toy_drain(toy);
    check_ending(&toy->clients[0]);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed, 2 * (CONTEXT - 1) + 48); /* the second lost three pages, once */
    toy_free(toy);
}

/* Continues the first `length` tokens of client 0's conversation. Returns the tokens that were not computed.
 */
static int continue_conversation(Toy *toy, int length, bool no_cache, bool prompt_logprobs) {
    Request *request = toy_request(toy, 1, length, 1);
    memcpy(toy->clients[1].tokens, toy->clients[0].tokens, length * sizeof(int32_t));
    request->no_cache = no_cache;
    request->prompt_logprobs = prompt_logprobs;
    int before = toy->rows_computed;
    scheduler_submit(toy->scheduler, request);
    toy_drain(toy);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed - before, length - toy->clients[1].cached_tokens);
    return toy->clients[1].cached_tokens;
}

static void earlier_turns_are_not_computed_again(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 8}, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 20, 50));
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 64, false, false), 48); /* its last row is needed */
    assert_int_equal(continue_conversation(toy, 70, false, false), 64);
    scheduler_submit(toy->scheduler, toy_request(toy, 2, 90, 1)); /* takes six of the eight pages */
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 70, false, false), 32);
    assert_int_equal(continue_conversation(toy, 40, true, false), 0);
    assert_int_equal(continue_conversation(toy, 40, false, true), 0);
    toy_free(toy);
}

/* A token sees its own page and the one before. */
static Toy *windowed_toy_create(int window_pages, int stages) {
    return toy_create((Limits){.max_batch_tokens = 16,
                               .max_requests = 4,
                               .kv_pages = MOST_PAGES,
                               .window = 17,
                               .window_pages = window_pages},
                      stages);
}

static void windows_that_were_given_up_are_cached_while_there_is_room(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(20, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 70, 20));
    toy_drain(toy);
    /* The longest goes first, because a shorter one would cache the window of the next. */
    for (int length = 90; length > 0; length--)
        assert_int_equal(continue_conversation(toy, length, false, false), (length - 1) / 16 * 16);
    toy_free(toy);
}

static void a_prefix_is_skipped_only_where_its_window_is_cached(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(3, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 85, 5));
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 90, false, false), 80);
    assert_int_equal(continue_conversation(toy, 40, false, false), 0);
    assert_int_equal(continue_conversation(toy, 40, false, false), 32);
    toy_free(toy);
}

static void a_long_prompt_leaves_the_end_of_a_conversation_cached(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(6, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 85, 5));
    toy_drain(toy);
    scheduler_submit(toy->scheduler, toy_request(toy, 2, 90, 1)); /* It passes through six pages. */
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 90, false, false), 80);
    toy_free(toy);
}

static void the_pages_for_all_let_every_request_run_at_once(void **state) {
    (void)state;
    Limits limits = {.max_batch_tokens = 16, .max_requests = 4, .window = 17};
    Toy *toy = windowed_toy_create(window_pages_for_all(&limits), 1);
    for (int id = 0; id < 4; id++) {
        toy_request(toy, id, 40, -1)->no_cache = true;
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    for (int step = 0; step < 50; step++) {
        assert_true(toy_start_step(toy) && toy_finish_step(toy));
        assert_true(step < 15 || toy->step->count.rows == 4);
    }
    toy_drain(toy);
    assert_int_equal(toy->rows_computed, 4 * (CONTEXT - 1));
    toy_free(toy);
}

static Toy *recurrent_toy_create(int snapshots, int stages) {
    return toy_create(
        (Limits){
            .max_batch_tokens = 20, .max_requests = 1, .kv_pages = MOST_PAGES, .state_slots = 1 + snapshots},
        stages);
}

/* A prompt that has only its first `common` tokens from client 0. Returns those that were not computed. */
static int part_from_conversation(Toy *toy, int common) {
    Client *client = &toy->clients[1];
    Request *request = toy_request(toy, 1, CONTEXT - 6, 1);
    memcpy(client->tokens, toy->clients[0].tokens, common * sizeof(int32_t));
    client->tokens[common] = (toy->clients[0].tokens[common] + 1) % VOCABULARY;
    client->tokens[common + 1] = toy->started % VOCABULARY; /* so that it is like no earlier one */
    int before = toy->rows_computed;
    scheduler_submit(toy->scheduler, request);
    toy_drain(toy);
    check_ending(client);
    assert_int_equal(toy->rows_computed - before, request->prompt_count - client->cached_tokens);
    return client->cached_tokens;
}

static void the_next_turn_starts_from_a_snapshot(void **state) {
    (void)state;
    static const struct {
        int prompt, answer, common, skipped;
    } TURNS[] = {
        {40, 39, 79, 64}, /* It repeats the answer. */
        {40, 25, 65, 64}, /* The last row that was computed ended a page. */
        {40, 27, 61, 48}, /* A stop string has cut the answer short of its last whole page. */
        {40, 39, 40, 32}, /* The answer is rewritten. */
        {48, 31, 46, 32}, /* So are the prompt's last tokens. */
        {55, 24, 47, 32}, {56, 23, 48, 48},
    };
    for (size_t i = 0; i < COUNT_OF(TURNS); i++) {
        for (int stages = 1; stages <= MOST_STAGES; stages++) {
            Toy *toy = recurrent_toy_create(3, stages);
            scheduler_submit(toy->scheduler, toy_request(toy, 0, TURNS[i].prompt, TURNS[i].answer));
            toy_drain(toy);
            assert_int_equal(part_from_conversation(toy, TURNS[i].common), TURNS[i].skipped);
            toy_free(toy);
        }
    }
}

static void requests_come_to_skip_a_system_prompt(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(3, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1));
    toy_drain(toy);
    assert_int_equal(part_from_conversation(toy, 50), 0);
    for (int i = 0; i < 10; i++) /* Each leaves a snapshot of its own, but the one in use stays. */
        assert_int_equal(part_from_conversation(toy, 50), 48);
    toy_free(toy);
}

static void the_snapshot_that_has_been_idle_longest_goes_first(void **state) {
    (void)state;
    for (int strangers = 3; strangers <= 4; strangers++) {
        Toy *toy = recurrent_toy_create(4, 1);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 40, 1));
        toy_drain(toy);
        serve_strangers(toy, strangers);
        assert_int_equal(part_from_conversation(toy, 40), strangers < 4 ? 32 : 0);
        toy_free(toy);
    }
}

static void a_long_answer_takes_few_slots_and_keeps_its_prompts_snapshot(void **state) {
    (void)state;
    for (int snapshots = 2; snapshots < MOST_SLOTS; snapshots += 30) {
        Toy *toy = recurrent_toy_create(snapshots, 1);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 24, -1));
        toy_drain(toy);
        assert_int_equal(touched_slots(toy), 1 + MIN(snapshots, 3));
        assert_int_equal(part_from_conversation(toy, 24), 16);
        toy_free(toy);
    }
}

static void no_cache_neither_leaves_a_snapshot_nor_uses_one(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(8, 1);
    toy_request(toy, 0, 40, 40)->no_cache = true;
    scheduler_submit(toy->scheduler, &toy->clients[0].request);
    toy_drain(toy);
    assert_int_equal(touched_slots(toy), 1);
    assert_int_equal(continue_conversation(toy, 75, false, false), 0);
    assert_int_equal(continue_conversation(toy, 75, true, false), 0);
    assert_int_equal(continue_conversation(toy, 75, false, false), 64);
    toy_free(toy);
}

static void a_request_that_overflows_leaves_no_snapshot(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(8, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1)); /* for the pages */
    toy_drain(toy);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 60, 1));
    while (toy_start_step(toy)) {
        toy->results[toy->finished % MOST_STAGES][0].token = TOKEN_NOT_FINITE;
        toy_finish_step(toy);
    }
    assert_int_equal(toy->clients[0].end, EVENT_FAILED);
    assert_int_equal(continue_conversation(toy, 60, false, false), 0);
    toy_free(toy);
}

static void a_preempted_request_resumes_from_its_snapshot(void **state) {
    (void)state;
    Toy *toy =
        toy_create((Limits){.max_batch_tokens = 64, .max_requests = 2, .kv_pages = 8, .state_slots = 10}, 1);
    /* The first needs a fifth page at position 64. By then the second has computed 52 tokens. */
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 20, 50));
    scheduler_submit(toy->scheduler, toy_request(toy, 1, 8, 60));
    toy_drain(toy);
    check_ending(&toy->clients[0]);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed, 69 + 67 + (52 - 48));
    toy_free(toy);
}

static void requests_that_share_pages_do_not_overfill_a_step(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 16}, 1);
    for (int id = 0; id < 8; id++) {
        toy_request(toy, id, 83, 5)->sampling.presence_penalty = 1; /* so that steps carry its tokens */
        memmove(toy->clients[id].tokens, toy->clients[0].tokens, 80 * sizeof(int32_t));
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    toy_drain(toy);
    for (int id = 0; id < 8; id++)
        check_ending(&toy->clients[id]);
    toy_free(toy);
}

static void every_stage_is_kept_busy(void **state) {
    (void)state;
    Toy *toy =
        toy_create((Limits){.max_batch_tokens = MOST_ROWS, .max_requests = 12, .kv_pages = MOST_PAGES}, 4);
    for (int id = 0; id < 12; id++)
        scheduler_submit(toy->scheduler, toy_request(toy, id, 40, 50));
    for (int step = 0; step < 100; step++) {
        while (toy_start_step(toy))
            assert_true(step < 20 || toy->step->count.rows == 3);
        assert_int_equal(scheduler_steps_in_flight(toy->scheduler), 4);
        toy_finish_step(toy);
    }
    scheduler_cancel_all(toy->scheduler);
    for (int id = 0; id < 12; id++)
        toy->clients[id].cancelled = true;
    assert_false(toy_start_step(toy));
    toy_drain(toy);
    toy_free(toy);
}

static void a_long_prompt_delays_a_stream_by_one_chunk_at_most(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 16, .max_requests = 2, .kv_pages = MOST_PAGES}, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 3, 20));
    assert_true(toy_start_step(toy) && toy_finish_step(toy));
    scheduler_submit(toy->scheduler, toy_request(toy, 1, 90, 1));
    for (int step = 1; step <= 6; step++) {
        assert_true(toy_start_step(toy) && toy_finish_step(toy));
        assert_int_equal(toy->clients[0].count, 3 + 1 + step);
    }
    assert_true(toy->clients[1].ended);
    toy_drain(toy);
    toy_free(toy);
}

static void a_bad_request_fails_alone_and_at_once(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 20}, 1);
    static const char *const CAUSES[] = {
        "empty", "--max-input-tokens", "--max-context", "outside the vocabulary", "top_logprobs", "top_p"};
    toy_request(toy, 0, 0, 1);
    toy_request(toy, 1, CONTEXT - 5, 1);
    toy_request(toy, 2, 10, CONTEXT - 9);
    toy_request(toy, 3, 10, 1);
    toy->clients[3].tokens[9] = VOCABULARY;
    toy_request(toy, 4, 10, 1)->top_logprobs = MAX_TOP_LOGPROBS + 1;
    toy_request(toy, 5, 10, 1)->sampling.top_p = 0;
    scheduler_submit(toy->scheduler, toy_request(toy, 6, 10, 5));
    for (size_t id = 0; id < COUNT_OF(CAUSES); id++) {
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
        assert_refused(toy->clients[id].end != EVENT_FAILED, toy->clients[id].error, CAUSES[id]);
    }
    scheduler_submit(toy->scheduler, toy_request(toy, 7, 10, 5));
    require(toy_start_step(toy));
    toy->results[0][1].token = TOKEN_NOT_FINITE;
    toy_drain(toy);
    check_ending(&toy->clients[6]);
    assert_non_null(strstr(toy->clients[7].error.message, "overflowed"));
    toy_free(toy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_gets_its_own_answer_under_any_limits),
        cmocka_unit_test(running_out_of_pages_preempts_and_loses_nothing),
        cmocka_unit_test(earlier_turns_are_not_computed_again),
        cmocka_unit_test(every_window_holds_its_own_pages_under_any_limits),
        cmocka_unit_test(windows_that_were_given_up_are_cached_while_there_is_room),
        cmocka_unit_test(a_prefix_is_skipped_only_where_its_window_is_cached),
        cmocka_unit_test(a_long_prompt_leaves_the_end_of_a_conversation_cached),
        cmocka_unit_test(the_pages_for_all_let_every_request_run_at_once),
        cmocka_unit_test(every_request_starts_from_its_own_state_under_any_limits),
        cmocka_unit_test(the_next_turn_starts_from_a_snapshot),
        cmocka_unit_test(requests_come_to_skip_a_system_prompt),
        cmocka_unit_test(the_snapshot_that_has_been_idle_longest_goes_first),
        cmocka_unit_test(a_long_answer_takes_few_slots_and_keeps_its_prompts_snapshot),
        cmocka_unit_test(no_cache_neither_leaves_a_snapshot_nor_uses_one),
        cmocka_unit_test(a_request_that_overflows_leaves_no_snapshot),
        cmocka_unit_test(a_preempted_request_resumes_from_its_snapshot),
        cmocka_unit_test(requests_that_share_pages_do_not_overfill_a_step),
        cmocka_unit_test(every_stage_is_kept_busy),
        cmocka_unit_test(a_long_prompt_delays_a_stream_by_one_chunk_at_most),
        cmocka_unit_test(a_bad_request_fails_alone_and_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
