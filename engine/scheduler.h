/* Turns requests and free KV pages into steps, and their results into events. It never touches a tensor.
 *
 * engine/roster.h says who runs, engine/filling.h which of their tokens a step takes, and
 * engine/speculation.h which guesses follow those. */
#pragma once

#include "engine/drafts/drafter.h"
#include "engine/request.h"
#include "engine/step.h"
#include "model/model.h"

typedef struct Scheduler Scheduler;

typedef struct {
    void *context;
    void (*report)(void *context, const RequestEvent *event); /* must not call the scheduler */
} EventSink;

/* `limits->kv_pages` must hold one request of `max_context`, and `window_pages`, unless it is 0, must be at
 * least window_pages_for_one. `state_slots`, unless it is 0, must be more than `max_requests`.
 * `overflow_advice` ends the error of a request whose values overflow. It and the model must outlive the
 * result. */
Scheduler *scheduler_create(const Model *model, const Limits *limits, int stages, EventSink sink,
                            const char *overflow_advice, Error *err);

/* Accepts NULL. */
void scheduler_free(Scheduler *scheduler);

/* Takes over a drafter, which is asked after those added before it. There is room for MAX_DRAFTERS. */
void scheduler_add_drafter(Scheduler *scheduler, Drafter *drafter);

/* Keeps prompts from putting more than about this long between a running request's tokens. */
void scheduler_bound_gaps(Scheduler *scheduler, double seconds);

/* Lets constraints take about this much CPU time before each step (engine/steering.h). There is no bound at
 * first. */
void scheduler_bound_steering(Scheduler *scheduler, double seconds);

/* Copies the request, and takes over its constraint. One that is bad, or that can never fit, gets
 * EVENT_FAILED at once. */
void scheduler_submit(Scheduler *scheduler, const Request *request);

/* No further event comes for a cancelled request. An unknown id is ignored. */
void scheduler_cancel(Scheduler *scheduler, uint64_t id);
void scheduler_cancel_all(Scheduler *scheduler);

/* Fills `step`, which has room for step_capacity, if there is work that can start now. Requests may fail
 * here. */
bool scheduler_next(Scheduler *scheduler, Step *step);

/* NULL, or why a drafter has failed. The replica should then stop. */
const Error *scheduler_fault(const Scheduler *scheduler);

/* Takes the time that the first stage spent on the newest step. It decides how large later steps are, and
 * never which tokens they choose. */
void scheduler_note_time(Scheduler *scheduler, double seconds);

/* Takes the results of the oldest step in flight, and reports its events. */
void scheduler_finish(Scheduler *scheduler, const TokenLogprob *results);

int scheduler_steps_in_flight(const Scheduler *scheduler);

/* After scheduler_next: whether it has nothing to do until a request comes. */
bool scheduler_is_idle(const Scheduler *scheduler);

/* One for each stage. While nothing decodes, one more may wait between stages, so that uneven steps leave
 * none idle. */
static inline int scheduler_most_in_flight(int stages) {
    return stages + (stages > 1);
}

Tally scheduler_tally(const Scheduler *scheduler);
