#include "engine/scheduler.h"

#include "engine/filling.h"
#include "engine/speculation.h"

#include <math.h>
#include <stdlib.h>

/* A step on its way through the stages. */
typedef struct {
    Chunks chunks;
    Outlook outlook;
} Flight;

struct Scheduler {
    const Model *model;
    EventSink sink;
    const char *overflow_advice;
    Roster roster;
    Pace pace;
    Speculation speculation;
    Steering steering;
    Tally tally;
    Error fault;
    uint64_t steps;
    int oldest, in_flight, places;
    Flight flights[]; /* a ring */
};

Scheduler *scheduler_create(const Model *model, const Limits *limits, int stages, EventSink sink,
                            const char *overflow_advice, Error *err) {
    int places = scheduler_most_in_flight(stages);
    Scheduler *scheduler = calloc(1, sizeof *scheduler + (size_t)places * sizeof(Flight));
    bool ok = scheduler;
    if (ok) {
        *scheduler = (Scheduler){.model = model,
                                 .sink = sink,
                                 .overflow_advice = overflow_advice,
                                 .pace = {.stages = stages},
                                 .speculation = {.costs = costs_initial()},
                                 .steering = {.allowance = INFINITY},
                                 .places = places};
        ok = roster_open(&scheduler->roster, limits, err);
    }
    for (int i = 0; ok && i < places; i++) {
        scheduler->flights[i].chunks.list = calloc((size_t)step_capacity(limits).sequences, sizeof(Chunk));
        ok = scheduler->flights[i].chunks.list;
    }
    if (ok)
        return scheduler;
    scheduler_free(scheduler);
    error_no_memory(err);
    return NULL;
}

void scheduler_free(Scheduler *scheduler) {
    if (!scheduler)
        return;
    roster_close(&scheduler->roster);
    for (int i = 0; i < scheduler->places; i++)
        free(scheduler->flights[i].chunks.list);
    const Speculation *speculation = &scheduler->speculation;
    for (int i = 0; i < speculation->drafter_count; i++)
        speculation->drafters[i]->destroy(speculation->drafters[i]);
    free(scheduler);
}

void scheduler_add_drafter(Scheduler *scheduler, Drafter *drafter) {
    scheduler->speculation.drafters[scheduler->speculation.drafter_count++] = drafter;
}

void scheduler_bound_gaps(Scheduler *scheduler, double seconds) {
    scheduler->pace.longest_gap = seconds;
}

void scheduler_bound_steering(Scheduler *scheduler, double seconds) {
    scheduler->steering.allowance = seconds;
}

bool scheduler_is_idle(const Scheduler *scheduler) {
    return scheduler->in_flight == 0 && !steering_has_backlog(&scheduler->roster);
}

int scheduler_steps_in_flight(const Scheduler *scheduler) {
    return scheduler->in_flight;
}

Tally scheduler_tally(const Scheduler *scheduler) {
    Tally tally = scheduler->tally;
    tally.pages = scheduler->roster.limits.kv_pages - pages_available(scheduler->roster.pages);
    return tally;
}

const Error *scheduler_fault(const Scheduler *scheduler) {
    return scheduler->fault.kind == ERROR_NONE ? NULL : &scheduler->fault;
}

/* ---- Requests ---- */

static void report(const Scheduler *scheduler, RequestEvent event) {
    scheduler->sink.report(scheduler->sink.context, &event);
}

static void end_with(const Scheduler *scheduler, Sequence *sequence, RequestEventKind kind,
                     const Error *error) {
    report(scheduler, (RequestEvent){.id = sequence->request.id,
                                     .kind = kind,
                                     .cached_tokens = sequence->cached_tokens,
                                     .error = error});
    sequence->ended = sequence->is_answered = true;
}

static bool is_complete(const Sequence *sequence) {
    return sequence->count == sequence->end && sequence->scored == sequence->request.prompt_count;
}

void scheduler_submit(Scheduler *scheduler, const Request *request) {
    Error err;
    Roster *roster = &scheduler->roster;
    Sequence *sequence = sequence_create(request, scheduler->model, &roster->limits, roster->window_pool,
                                         roster->slot_pool, &err);
    if (!sequence) {
        report(scheduler, (RequestEvent){.id = request->id, .kind = EVENT_FAILED, .error = &err});
    } else if (is_complete(sequence)) {
        report(scheduler, (RequestEvent){.id = request->id, .kind = EVENT_LENGTH});
        sequence_free(sequence);
    } else {
        roster_add(roster, sequence);
    }
}

void scheduler_cancel(Scheduler *scheduler, uint64_t id) {
    Sequence *sequence = roster_find(&scheduler->roster, id);
    if (sequence)
        roster_end(&scheduler->roster, sequence);
}

void scheduler_cancel_all(Scheduler *scheduler) {
    Roster *roster = &scheduler->roster;
    const SequenceList *lists[] = {&roster->waiting, &roster->running};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (Sequence *sequence = TAILQ_FIRST(lists[i]), *next; sequence; sequence = next) {
            next = TAILQ_NEXT(sequence, link);
            roster_end(roster, sequence);
        }
    }
}

/* ---- Starting a step ---- */

/* The oldest is at place 0. */
static Flight *flight_at(Scheduler *scheduler, int place) {
    return &scheduler->flights[(scheduler->oldest + place) % scheduler->places];
}

static void add_guesses(Scheduler *scheduler, Flight *flight) {
    Outlook ahead = {0};
    for (int place = 0; place < scheduler->in_flight; place++) {
        ahead.tokens += flight_at(scheduler, place)->outlook.tokens;
        ahead.cost += flight_at(scheduler, place)->outlook.cost;
    }
    int known_rows = flight->chunks.count.rows;
    if (speculation_fill(&scheduler->speculation, &scheduler->roster, &scheduler->steering, &flight->chunks,
                         ahead, &flight->outlook, &scheduler->fault))
        scheduler->tally.guesses += (uint64_t)(flight->chunks.count.rows - known_rows);
}

static void fail_sequence(void *context, Sequence *sequence, const Error *cause) {
    Scheduler *scheduler = context;
    end_with(scheduler, sequence, EVENT_FAILED, cause);
    roster_end(&scheduler->roster, sequence);
}

bool scheduler_next(Scheduler *scheduler, Step *step) {
    bool has_streams = roster_count_decoding(&scheduler->roster) > 0;
    if (scheduler->in_flight >= (has_streams ? scheduler->pace.stages : scheduler->places))
        return false;
    steering_catch_up(&scheduler->steering, &scheduler->roster, fail_sequence, scheduler);
    Flight *flight = flight_at(scheduler, scheduler->in_flight);
    *flight = (Flight){.chunks.list = flight->chunks.list};
    bool is_pressed = filling_fill(&scheduler->pace, &scheduler->roster, &flight->chunks);
    if (!is_pressed && scheduler->speculation.drafter_count > 0 && !scheduler_fault(scheduler))
        add_guesses(scheduler, flight);
    if (flight->chunks.count.rows == 0)
        return false;
    scheduler->in_flight++;
    scheduler->steps++;
    for (int i = 0; i < flight->chunks.count.sequences; i++)
        flight->chunks.list[i].sequence->last_step = scheduler->steps;
    chunks_pack(&flight->chunks, step);
    return true;
}

void scheduler_note_time(Scheduler *scheduler, double seconds) {
    BatchCounts count = flight_at(scheduler, scheduler->in_flight - 1)->chunks.count;
    if (count.rows == count.sequences + count.drafts)
        costs_learn(&scheduler->speculation.costs, count.rows, seconds);
    else
        filling_note_time(&scheduler->pace, count.rows, seconds);
}

/* ---- Finishing one ---- */

/* Reports a result, or ends the request if its values have overflowed. */
static bool report_result(const Scheduler *scheduler, Sequence *sequence, RequestEventKind kind, int position,
                          const TokenLogprob *result) {
    if (result->token == TOKEN_NOT_FINITE) {
        Error err;
        error_runtime(&err, "the model's values overflowed at or before position %d. %s", position,
                      scheduler->overflow_advice);
        end_with(scheduler, sequence, EVENT_FAILED, &err);
        return false;
    }
    report(scheduler, (RequestEvent){.id = sequence->request.id,
                                     .kind = kind,
                                     .position = position,
                                     .token = *result,
                                     .top = result + 1,
                                     .top_count = sequence->request.top_logprobs,
                                     .cached_tokens = sequence->cached_tokens});
    return true;
}

static void take_score(Scheduler *scheduler, Sequence *sequence, const TokenLogprob *result) {
    if (report_result(scheduler, sequence, EVENT_PROMPT_TOKEN, sequence->scored++, result) &&
        is_complete(sequence))
        end_with(scheduler, sequence, EVENT_LENGTH, NULL);
}

static void take_choice(Scheduler *scheduler, Sequence *sequence, const TokenLogprob *result) {
    if (!report_result(scheduler, sequence, EVENT_TOKEN, sequence->count, result))
        return;
    Pages *pages = scheduler->roster.pages;
    sequence_publish_pages(sequence, pages, sequence->count);
    Error err;
    if (sequence_ends_at(sequence, result->token))
        end_with(scheduler, sequence, EVENT_EOS, NULL);
    else if (sequence->count + 1 == sequence->end)
        end_with(scheduler, sequence, EVENT_LENGTH, NULL);
    else if (sequence_confirm(sequence, result->token))
        scheduler->tally.right_guesses++;
    else if (!sequence_append(sequence, pages, result->token, &err))
        end_with(scheduler, sequence, EVENT_FAILED, &err);
}

void scheduler_finish(Scheduler *scheduler, const TokenLogprob *results) {
    const Chunks *chunks = &flight_at(scheduler, 0)->chunks;
    scheduler->oldest = (scheduler->oldest + 1) % scheduler->places;
    scheduler->in_flight--;
    for (const Chunk *chunk = chunks->list; chunk < chunks->list + chunks->count.sequences; chunk++) {
        Sequence *sequence = chunk->sequence;
        for (int i = 0; i < chunk->scores.count + chunk->choices; i++) {
            if (!sequence->ended && chunk->misses == sequence->misses)
                (i < chunk->scores.count ? take_score : take_choice)(scheduler, sequence, results);
            results += 1 + sequence->request.top_logprobs;
        }
        sequence->steps_in_flight--;
        if (sequence->ended)
            roster_end(&scheduler->roster, sequence);
    }
}
