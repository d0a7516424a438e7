#include "engine/scheduler.h"

#include "engine/chunk.h"

#include <stdlib.h>

/* Stages stand idle while a prompt's first chunk fills the pipeline and its last drains it, so there are
 * many. But below LEAST_CHUNK tokens, matmuls wait for memory. */
enum { LEAST_CHUNK = 36, CHUNKS_A_HANDOVER = 16 };

/* A step on its way through the stages. */
typedef struct {
    Chunk *chunks;
    BatchCounts count;
} Flight;

struct Scheduler {
    const Model *model;
    Limits limits;
    EventSink sink;
    const char *overflow_advice;
    SequenceList waiting, running; /* oldest first */
    int running_count;
    Pages *pages;
    Pages *window_pool; /* NULL if the limits have none */
    Pages *slot_pool;   /* likewise */
    int stages, oldest, in_flight;
    Flight flights[]; /* a ring */
};

Scheduler *scheduler_create(const Model *model, const Limits *limits, int stages, EventSink sink,
                            const char *overflow_advice, Error *err) {
    Scheduler *scheduler = calloc(1, sizeof *scheduler + (size_t)stages * sizeof(Flight));
    bool ok = scheduler;
    if (ok) {
        *scheduler = (Scheduler){.model = model,
                                 .limits = *limits,
                                 .sink = sink,
                                 .overflow_advice = overflow_advice,
                                 .stages = stages};
        TAILQ_INIT(&scheduler->waiting);
        TAILQ_INIT(&scheduler->running);
        scheduler->pages = pages_create(limits->kv_pages, err);
        ok = scheduler->pages;
    }
    if (ok && limits->window_pages) {
        scheduler->window_pool = pages_create(limits->window_pages, err);
        ok = scheduler->window_pool;
    }
    if (ok && limits->state_slots) {
        scheduler->slot_pool = pages_create(limits->state_slots, err);
        ok = scheduler->slot_pool;
    }
    for (int i = 0; ok && i < stages; i++) {
        scheduler->flights[i].chunks = calloc((size_t)step_capacity(limits).sequences, sizeof(Chunk));
        ok = scheduler->flights[i].chunks;
    }
    if (ok)
        return scheduler;
    scheduler_free(scheduler);
    error_no_memory(err);
    return NULL;
}

static void free_list(SequenceList *list) {
    for (Sequence *sequence = TAILQ_FIRST(list), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        sequence_free(sequence);
    }
    TAILQ_INIT(list);
}

void scheduler_free(Scheduler *scheduler) {
    if (!scheduler)
        return;
    free_list(&scheduler->waiting);
    free_list(&scheduler->running);
    for (int i = 0; i < scheduler->stages; i++)
        free(scheduler->flights[i].chunks);
    pages_free(scheduler->pages);
    pages_free(scheduler->window_pool);
    pages_free(scheduler->slot_pool);
    free(scheduler);
}

int scheduler_steps_in_flight(const Scheduler *scheduler) {
    return scheduler->in_flight;
}

/* ---- Pages ---- */

int scheduler_pages_in_use(const Scheduler *scheduler) {
    return scheduler->limits.kv_pages - pages_available(scheduler->pages);
}

static void stop_running(Scheduler *scheduler, Sequence *sequence) {
    sequence_release_pages(sequence, scheduler->pages);
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    scheduler->running_count--;
}

/* Preempts younger sequences until this one has its pages, and windowed ones for at least a token. False if
 * it must wait for a step in flight, or is itself the youngest. */
static bool make_room(Scheduler *scheduler, Sequence *sequence) {
    while (sequence_pages_lacking(sequence) > pages_available(scheduler->pages) ||
           sequence_window_room(sequence) == 0) {
        Sequence *youngest = TAILQ_LAST(&scheduler->running, SequenceList);
        if (youngest == sequence || youngest->steps_in_flight > 0)
            return false;
        stop_running(scheduler, youngest);
        TAILQ_INSERT_HEAD(&scheduler->waiting, youngest, link);
    }
    sequence_take_pages(sequence, scheduler->pages);
    return true;
}

/* A page is kept back for each running sequence, so that a newcomer is not preempted at once. It takes its
 * windowed pages chunk by chunk, but starts only when the most that it will hold for its prompt are
 * available. */
static bool has_room_to_start(const Scheduler *scheduler, const Sequence *sequence) {
    int lacking = sequence_pages_lacking(sequence), kept_back = scheduler->running_count;
    if (lacking + kept_back > pages_available(scheduler->pages))
        return false;
    /* Steps hold snapshots only for a moment, so this is a short wait. */
    if (scheduler->slot_pool && pages_available(scheduler->slot_pool) == 0)
        return false;
    if (!scheduler->window_pool)
        return true;
    int held = sequence->window.end - sequence->window.first;
    int windowed = MIN(lacking, window_pages_for_one(&scheduler->limits) - held);
    return windowed + kept_back <= pages_available(scheduler->window_pool);
}

static Sequence *admit(Scheduler *scheduler) {
    Sequence *sequence = TAILQ_FIRST(&scheduler->waiting);
    if (!sequence || scheduler->running_count == scheduler->limits.max_requests)
        return NULL;
    sequence_share_pages(sequence, scheduler->pages);
    if (!has_room_to_start(scheduler, sequence)) {
        sequence_release_pages(sequence, scheduler->pages);
        return NULL;
    }
    if (sequence->cached_tokens < 0)
        sequence->cached_tokens = MIN(sequence->scheduled, sequence->request.prompt_count);
    TAILQ_REMOVE(&scheduler->waiting, sequence, link);
    TAILQ_INSERT_TAIL(&scheduler->running, sequence, link);
    scheduler->running_count++;
    if (scheduler->slot_pool)
        slots_take_own(&sequence->slots);
    sequence_take_pages(sequence, scheduler->pages);
    return sequence;
}

/* ---- Requests ---- */

static void report(const Scheduler *scheduler, RequestEvent event) {
    scheduler->sink.report(scheduler->sink.context, &event);
}

static bool is_complete(const Sequence *sequence) {
    return sequence->count == sequence->end && sequence->scored == sequence->request.prompt_count;
}

void scheduler_submit(Scheduler *scheduler, const Request *request) {
    Error err;
    Sequence *sequence =
        sequence_create(request, &scheduler->limits, scheduler->window_pool, scheduler->slot_pool, &err);
    if (!sequence) {
        report(scheduler, (RequestEvent){.id = request->id, .kind = EVENT_FAILED, .error = &err});
    } else if (is_complete(sequence)) {
        report(scheduler, (RequestEvent){.id = request->id, .kind = EVENT_LENGTH});
        sequence_free(sequence);
    } else {
        TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, link);
    }
}

/* Ends a running sequence. It keeps its pages until its last step returns. */
static void end_sequence(Scheduler *scheduler, Sequence *sequence) {
    sequence->ended = true;
    if (sequence->steps_in_flight == 0) {
        stop_running(scheduler, sequence);
        sequence_free(sequence);
    }
}

static Sequence *find(const SequenceList *list, uint64_t id) {
    Sequence *sequence = TAILQ_FIRST(list);
    while (sequence && (sequence->request.id != id || sequence->ended))
        sequence = TAILQ_NEXT(sequence, link);
    return sequence;
}

void scheduler_cancel(Scheduler *scheduler, uint64_t id) {
    Sequence *sequence = find(&scheduler->running, id);
    if (sequence) {
        end_sequence(scheduler, sequence);
        return;
    }
    sequence = find(&scheduler->waiting, id);
    if (sequence) {
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
        sequence_free(sequence);
    }
}

void scheduler_cancel_all(Scheduler *scheduler) {
    free_list(&scheduler->waiting);
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->running), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        end_sequence(scheduler, sequence);
    }
}

/* ---- Steps ---- */

static bool has_work(const Sequence *sequence) {
    return !sequence->ended && sequence->scheduled < sequence_inputs(sequence);
}

static bool can_join(const Scheduler *scheduler, const Flight *flight, const Sequence *sequence,
                     int most_rows) {
    return sequence && has_work(sequence) && flight->count.rows < most_rows &&
           chunk_has_room(sequence, flight->count, step_capacity(&scheduler->limits));
}

static void add_chunk(Flight *flight, Sequence *sequence, int most) {
    Chunk *chunk = &flight->chunks[flight->count.sequences];
    *chunk = chunk_next(sequence, MIN(most, sequence_window_room(sequence)));
    chunk_add_counts(chunk, &flight->count);
    sequence_schedule(sequence, chunk->positions.count);
    sequence->steps_in_flight++;
}

/* Returns false if a sequence lacks pages and a younger one must first come back from a step. */
static bool add_decodes(Scheduler *scheduler, Flight *flight) {
    int decoding = 0;
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        decoding += sequence_is_decoding(sequence);
    }
    int share = MIN(CEIL_DIV(decoding, scheduler->stages), scheduler->limits.max_batch_tokens);
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (!can_join(scheduler, flight, sequence, share) || !sequence_is_decoding(sequence))
            continue;
        if (!make_room(scheduler, sequence))
            return sequence == TAILQ_LAST(&scheduler->running, SequenceList);
        add_chunk(flight, sequence, 1);
    }
    return true;
}

static int prompt_budget(const Scheduler *scheduler) {
    int64_t chunks = MAX((scheduler->stages - 1) * CHUNKS_A_HANDOVER, 1);
    int64_t enough = scheduler->limits.max_batch_tokens * chunks, tokens = 0;
    const SequenceList *lists[] = {&scheduler->running, &scheduler->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const Sequence *s = TAILQ_FIRST(lists[i]); s && tokens < enough; s = TAILQ_NEXT(s, link))
            tokens += has_work(s) && !sequence_is_decoding(s) ? s->count : 0;
    return (int)MAX(CEIL_DIV(MIN(tokens, enough), chunks), LEAST_CHUNK);
}

static void add_prompts(Scheduler *scheduler, Flight *flight) {
    int budget = prompt_budget(scheduler),
        limit = MIN(flight->count.rows + budget, scheduler->limits.max_batch_tokens);
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (!can_join(scheduler, flight, sequence, limit) || sequence_is_decoding(sequence))
            continue;
        if (!make_room(scheduler, sequence))
            return;
        add_chunk(flight, sequence, limit - flight->count.rows);
    }
    while (can_join(scheduler, flight, TAILQ_FIRST(&scheduler->waiting), limit) &&
           (sequence = admit(scheduler)))
        add_chunk(flight, sequence, limit - flight->count.rows);
}

static void advance_windows(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        sequence_advance_window(sequence);
    }
}

bool scheduler_next(Scheduler *scheduler, Step *step) {
    if (scheduler->in_flight == scheduler->stages)
        return false;
    Flight *flight = &scheduler->flights[(scheduler->oldest + scheduler->in_flight) % scheduler->stages];
    flight->count = (BatchCounts){0};
    if (scheduler->window_pool)
        advance_windows(scheduler);
    if (add_decodes(scheduler, flight))
        add_prompts(scheduler, flight);
    if (flight->count.rows == 0)
        return false;
    scheduler->in_flight++;
    chunks_pack(flight->chunks, flight->count, step);
    for (int i = 0; scheduler->slot_pool && i < flight->count.sequences; i++)
        slots_advance(&flight->chunks[i].sequence->slots, flight->chunks[i].positions);
    return true;
}

/* Reports one output's result, and whatever follows from it. */
static void take_result(Scheduler *scheduler, Sequence *sequence, bool chosen, const TokenLogprob *result) {
    const Request *request = &sequence->request;
    RequestEvent event = {.id = request->id,
                          .kind = chosen ? EVENT_TOKEN : EVENT_PROMPT_TOKEN,
                          .position = chosen ? sequence->count : sequence->scored++,
                          .token = *result,
                          .top = result + 1,
                          .top_count = request->top_logprobs,
                          .cached_tokens = sequence->cached_tokens};
    Error err;
    RequestEvent last = {
        .id = request->id, .kind = EVENT_FAILED, .cached_tokens = sequence->cached_tokens, .error = &err};
    if (result->token == TOKEN_NOT_FINITE) {
        error_runtime(&err, "the model's values overflowed at or before position %d. %s", event.position,
                      scheduler->overflow_advice);
    } else if (!chosen || sequence_append(sequence, result->token, &err)) {
        /* Only now: a token that overflows may spoil the pages before it. */
        if (chosen)
            sequence_publish_pages(sequence, scheduler->pages, event.position);
        report(scheduler, event);
        bool eos = chosen && !request->ignore_eos && model_is_eos(scheduler->model, result->token);
        if (!eos && !is_complete(sequence))
            return;
        last.kind = eos ? EVENT_EOS : EVENT_LENGTH;
        last.error = NULL;
    }
    report(scheduler, last);
    sequence->ended = true;
}

void scheduler_finish(Scheduler *scheduler, const TokenLogprob *results) {
    const Flight *flight = &scheduler->flights[scheduler->oldest];
    scheduler->oldest = (scheduler->oldest + 1) % scheduler->stages;
    scheduler->in_flight--;
    for (const Chunk *chunk = flight->chunks; chunk < flight->chunks + flight->count.sequences; chunk++) {
        Sequence *sequence = chunk->sequence;
        for (int i = 0; i < chunk_outputs(chunk); i++) {
            if (!sequence->ended)
                take_result(scheduler, sequence, i == chunk->scores.count, results);
            results += 1 + sequence->request.top_logprobs;
        }
        sequence->steps_in_flight--;
        if (sequence->ended)
            end_sequence(scheduler, sequence);
    }
}
