#include "tests/unit/toy.h"

#include "engine/drafts/forced.h"
#include "engine/drafts/lookup.h"

/* ---- What the answers should be ---- */

static uint64_t hash_tokens(const int32_t *tokens, int count) {
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = random_mix(hash, tokens[i]);
    return hash;
}

/* The token that the model likes best. Where that is forbidden, it takes the next that is not. */
static int32_t next_token(const int32_t *tokens, int count) {
    return (int32_t)(hash_tokens(tokens, count) % VOCABULARY);
}

static bool grammar_allows(const int32_t *output, int count, int32_t token) {
    return random_mix(hash_tokens(output, count), token) % 3 > 0;
}

static bool may_choose(const Client *client, const int32_t *tokens, int count, int32_t token) {
    const Request *request = &client->request;
    int made = count - request->prompt_count;
    if (token == EOS && (made < request->min_tokens || (client->is_constrained && request->ignore_eos)))
        return false;
    return !client->is_constrained || grammar_allows(tokens + request->prompt_count, made, token);
}

static int32_t right_token(const Client *client, const int32_t *tokens, int count) {
    int32_t token = next_token(tokens, count);
    while (!may_choose(client, tokens, count, token))
        token = (token + 1) % VOCABULARY;
    return token;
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
        client->tokens[event->position] = right_token(client, client->tokens, event->position);
    assert_int_equal(event->token.token, client->tokens[event->position]);
}

/* ---- A grammar and a drafter ---- */

typedef struct {
    Constraint constraint;
    int32_t output[CONTEXT];
    int count;
} ToyGrammar;

static bool make_mask(Constraint *constraint, uint32_t *mask, Error *err) {
    (void)err;
    const ToyGrammar *grammar = (ToyGrammar *)constraint;
    memset(mask, 0, mask_words(VOCABULARY) * sizeof *mask);
    for (int32_t token = 0; token < VOCABULARY; token++)
        mask[token / 32] |= (uint32_t)grammar_allows(grammar->output, grammar->count, token) << token % 32;
    return true;
}

static bool advance(Constraint *constraint, int32_t token, bool *allowed, Error *err) {
    (void)err;
    ToyGrammar *grammar = (ToyGrammar *)constraint;
    *allowed = grammar_allows(grammar->output, grammar->count, token);
    if (*allowed)
        grammar->output[grammar->count++] = token;
    return true;
}

static void take_back(Constraint *constraint, int tokens) {
    ToyGrammar *grammar = (ToyGrammar *)constraint;
    assert_in_range(tokens, 0, grammar->count);
    grammar->count -= tokens;
}

static int guess_forced(Constraint *constraint, int32_t *tokens, int most) {
    tokens[0] = 1;
    return most > 0 && ((ToyGrammar *)constraint)->count % 9 == 0;
}

static void destroy_grammar(Constraint *constraint) {
    free(constraint);
}

void toy_constrain(Toy *toy, int id) {
    ToyGrammar *grammar = malloc(sizeof *grammar);
    require(grammar);
    *grammar = (ToyGrammar){.constraint = {make_mask, advance, take_back, guess_forced, destroy_grammar}};
    toy->clients[id].request.constraint = &grammar->constraint;
    toy->clients[id].is_constrained = true;
}

typedef struct {
    Drafter drafter;
    const Toy *toy;
    int spoils_one_in;
    uint64_t dice;
} Oracle;

static bool foretell(Drafter *drafter, Draft *drafts, int count, Stakes stakes, Error *err) {
    (void)err;
    Oracle *oracle = (Oracle *)drafter;
    for (Draft *draft = drafts; draft < drafts + count; draft++) {
        int32_t token;
        do {
            token = right_token(&oracle->toy->clients[draft->request->id], draft->tokens, draft->end);
            if (roll(&oracle->dice, oracle->spoils_one_in) == 0)
                token = roll(&oracle->dice, VOCABULARY);
        } while (draft_add(draft, token, 1 - 1.0f / (float)oracle->spoils_one_in, stakes));
    }
    return true;
}

static void destroy_oracle(Drafter *drafter) {
    free(drafter);
}

void toy_add_oracle(Toy *toy, int spoils_one_in) {
    Oracle *oracle = malloc(sizeof *oracle);
    require(oracle);
    *oracle = (Oracle){{foretell, destroy_oracle}, toy, spoils_one_in, 1};
    scheduler_add_drafter(toy->scheduler, &oracle->drafter);
}

/* ---- The model ---- */

Toy *toy_create(Limits limits, int stages) {
    Toy *toy = calloc(1, sizeof *toy);
    require(toy);
    toy->model = (Model){.vocabulary = VOCABULARY, .eos = {3000, EOS}, .eos_count = 2};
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

void toy_free(Toy *toy) {
    scheduler_free(toy->scheduler);
    free(toy->step);
    free(toy);
}

Request *toy_request(Toy *toy, int id, int prompt, int max_tokens) {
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

bool toy_start_step(Toy *toy) {
    if (!scheduler_next(toy->scheduler, toy->step))
        return false;
    Batch batch = step_batch(toy->step);
    assert_in_range(batch.count.rows, 1, toy->limits.max_batch_tokens);
    assert_in_range(batch.count.sequences, 1, toy->limits.max_requests);
    assert_in_range(batch.count.pages, 1, step_capacity(&toy->limits).pages);
    assert_in_range(batch.count.history_tokens, 0, step_capacity(&toy->limits).history_tokens);
    assert_in_range(batch.count.mask_words, 0, step_capacity(&toy->limits).mask_words);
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
            int32_t liked = next_token(seen, output->position),
                    token = output->forced < 0 ? liked : output->forced;
            while (output->mask.count && !mask_allows(batch.masks + output->mask.begin, token))
                token = (token + 1) % VOCABULARY;
            toy->results[toy->started % MOST_FLIGHTS][output->result] = (TokenLogprob){token, (float)liked};
        }
    }
    require(output == outputs_end);
    if (toy->limits.window_pages)
        run_windowed_layer(toy, &batch);
    scheduler_note_time(toy->scheduler, toy->seconds_a_step + toy->seconds_a_row * batch.count.rows);
    toy->started++;
    return true;
}

bool toy_finish_step(Toy *toy) {
    if (toy->finished == toy->started)
        return false;
    scheduler_finish(toy->scheduler, toy->results[toy->finished++ % MOST_FLIGHTS]);
    return true;
}

void toy_drain(Toy *toy) {
    while (toy_start_step(toy) || toy_finish_step(toy))
        assert_in_range(toy->started, 0, 20000);
}

void check_ending(const Client *client) {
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

int roll(uint64_t *state, int below) {
    *state = random_mix(*state, 0);
    return (int)(*state % below);
}

int touched_slots(const Toy *toy) {
    int count = 0;
    for (int slot = 0; slot < MOST_SLOTS; slot++)
        count += toy->touched[slot];
    return count;
}

void serve_strangers(Toy *toy, int count) {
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

Tally serve_random_load(Limits limits, uint64_t dice) {
    Toy *toy = toy_create(limits, 1 + roll(&dice, MOST_STAGES));
    if (roll(&dice, 3) > 0) {
        Error err;
        scheduler_add_drafter(toy->scheduler, forced_drafter_create(&err));
        if (roll(&dice, 2))
            scheduler_add_drafter(toy->scheduler, lookup_drafter_create(&err));
        toy_add_oracle(toy, 2 + roll(&dice, 40));
    }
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
        request->min_tokens = roll(&dice, 2) * roll(&dice, 30);
        request->priority = roll(&dice, 4) / 3;
        request->client = roll(&dice, 3);
        if (roll(&dice, 3) == 0)
            toy_constrain(toy, id);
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
    Tally tally = scheduler_tally(toy->scheduler);
    assert_int_equal(tally.pages, 0);
    for (int id = 0; id < REQUESTS; id++)
        if (!toy->clients[id].cancelled)
            check_ending(&toy->clients[id]);
    check_that_no_slot_is_held(toy);
    toy_free(toy);
    return tally;
}
