/* Turns requests and free KV pages into steps. It never touches a tensor.
 *
 * Requests run in order of arrival. Each step takes decoding requests first and fills up with chunks of
 * prompts. Up to one step for each pipeline stage is in flight, and decoding requests are spread among them.
 * When pages run out, the youngest request gives up its own, and is computed again later. A
 * request skips the start of its prompt that the prefix cache holds. Layers with a window may have a pool of
 * their own (engine/window.h), and a chunk is then cut short where that has no room. Recurrent
 * state lies in slots (engine/slots.h). */
#pragma once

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

/* Copies the request. One that is bad, or that can never fit, gets EVENT_FAILED at once. */
void scheduler_submit(Scheduler *scheduler, const Request *request);

/* No further event comes for a cancelled request. An unknown id is ignored. */
void scheduler_cancel(Scheduler *scheduler, uint64_t id);
void scheduler_cancel_all(Scheduler *scheduler);

/* Fills `step`, which has room for step_capacity, if there is work that can start now. */
bool scheduler_next(Scheduler *scheduler, Step *step);

/* Takes the results of the oldest step in flight, and reports its events. */
void scheduler_finish(Scheduler *scheduler, const TokenLogprob *results);

int scheduler_steps_in_flight(const Scheduler *scheduler);

/* By running requests; cached pages that nobody uses do not count. */
int scheduler_pages_in_use(const Scheduler *scheduler);
