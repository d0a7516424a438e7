/* The scheduler against a toy model, whose next token is a hash of all that a sequence's pages hold. A page
 * that is shared, stale or out of order therefore changes the answer. A windowed page holds, for each
 * position, a hash of the tokens up to it, and a slot of recurrent state holds one such hash. */
#pragma once

#include "common/random.h"
#include "engine/scheduler.h"
#include "tests/unit/unit.h"

enum {
    VOCABULARY = 50,
    EOS = 7,
    CONTEXT = 96,
    REQUESTS = 24,
    MOST_STAGES = 4,
    MOST_FLIGHTS = MOST_STAGES + 1,
    MOST_PAGES = 200,
    MOST_SLOTS = 40,
    MOST_ROWS = 256
};

typedef struct {
    Request request;
    int32_t tokens[CONTEXT];
    int count, scored, cached_tokens;
    RequestEventKind end;
    bool ended, cancelled, is_constrained;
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
    TokenLogprob results[MOST_FLIGHTS][MOST_ROWS * 3];
    int started, finished, rows_computed;
    double seconds_a_step, seconds_a_row; /* what the scheduler is told that a step took */
} Toy;

Toy *toy_create(Limits limits, int stages);
void toy_free(Toy *toy);

/* Sets up a client, whose request may be changed before it is submitted. */
Request *toy_request(Toy *toy, int id, int prompt, int max_tokens);

/* Holds the client to a toy grammar, which forbids about a third of the tokens at each position. */
void toy_constrain(Toy *toy, int id);

/* Adds a drafter that knows the answer, and spoils about one guess in `spoils_one_in`. */
void toy_add_oracle(Toy *toy, int spoils_one_in);

/* Each is false if there is no such step. */
bool toy_start_step(Toy *toy);
bool toy_finish_step(Toy *toy);
void toy_drain(Toy *toy);

void check_ending(const Client *client);

int roll(uint64_t *state, int below);
int touched_slots(const Toy *toy);

/* Serves prompts that are like no other, and leave one snapshot each. */
void serve_strangers(Toy *toy, int count);

/* Submits and cancels all kinds of request, and checks every answer. Returns what the scheduler counted. */
Tally serve_random_load(Limits limits, uint64_t dice);
