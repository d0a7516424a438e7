/* Rank 0 takes the coordinator's commands, schedules steps, computes its own share, and reports tokens. */
#include "common/clock.h"
#include "engine/advice.h"
#include "engine/drafts/forced.h"
#include "engine/drafts/lookup.h"
#include "engine/scheduler.h"
#include "worker/worker.h"

#include <stdlib.h>

enum {
    IDLE_WAIT_MS = 250,     /* bounds the delay of a signal that lands just before the wait */
    COMMANDS_A_STEP = 4096, /* so that a flood of them cannot stall running requests */
};

/* Of CPU time between two steps: for compiling grammars, and again for following them. */
#define GRAMMAR_SECONDS_A_STEP 0.1

typedef struct {
    Worker *worker;
    Scheduler *scheduler;
    /* A ring with a place for each step in flight: */
    TokenLogprob *results;
    Delivery *arrivals; /* unused where there is one stage */
    size_t results_a_step;
    int oldest, places;

    double compiling_seconds; /* since the last step */
    double drain_end;         /* 0 until a drain begins */
    bool stopping;
    Error refusal; /* the coordinator's, if that is why */
} Leader;

static void report_event(void *link, const RequestEvent *event) {
    link_report_event(link, event);
}

static void submit(Leader *leader, LinkCommand *command) {
    Request *request = &command->request;
    Error err;
    if (command->grammar.size > 0) {
        double start = clock_thread_seconds();
        request->constraint = grammars_constrain(leader->worker->grammars, command->grammar, &err);
        leader->compiling_seconds += clock_thread_seconds() - start;
    }
    if (command->grammar.size == 0 || request->constraint)
        scheduler_submit(leader->scheduler, request);
    else
        link_report_event(leader->worker->link,
                          &(RequestEvent){.id = request->id, .kind = EVENT_FAILED, .error = &err});
}

static void take_commands(Leader *leader, int wait_ms) {
    leader->compiling_seconds = 0;
    for (int taken = 0;
         taken < COMMANDS_A_STEP && leader->compiling_seconds < GRAMMAR_SECONDS_A_STEP && !leader->stopping;
         taken++) {
        LinkCommand command;
        link_receive(leader->worker->link, taken == 0 ? wait_ms : 0, &command);
        switch (command.kind) {
        case LINK_NOTHING: return;
        case LINK_SUBMIT: submit(leader, &command); break;
        case LINK_CANCEL: scheduler_cancel(leader->scheduler, command.request.id); break;
        case LINK_CANCEL_ALL: scheduler_cancel_all(leader->scheduler); break;
        case LINK_FAILED:
            leader->refusal = command.error;
            leader->stopping = true;
            break;
        case LINK_STOP: leader->stopping = true; break;
        }
    }
}

static TokenLogprob *results_at(const Leader *leader, int place) {
    return leader->results + (size_t)place * leader->results_a_step;
}

/* Computes the first stage's share of the step that the scheduler has just put in hand. */
static bool start_step(Leader *leader, Error *err) {
    Worker *worker = leader->worker;
    Pipeline *pipeline = &worker->pipeline;
    int place = (leader->oldest + scheduler_steps_in_flight(leader->scheduler) - 1) % leader->places;
    TokenLogprob *results = results_at(leader, place);
    if (worker->plan.pp > 1)
        leader->arrivals[place] = pipeline_expect_results(pipeline, results);
    double start = clock_seconds();
    if (!pipeline_announce(pipeline, err) ||
        !worker_compute(worker, worker->plan.pp == 1 ? results : NULL, err))
        return false;
    scheduler_note_time(leader->scheduler, clock_seconds() - start);
    return true;
}

/* Finishes the steps whose results have come, having waited for one if `wait`. */
static bool finish_steps(Leader *leader, bool wait, Error *err) {
    Worker *worker = leader->worker;
    for (; scheduler_steps_in_flight(leader->scheduler) > 0; wait = false) {
        Delivery *arrival = &leader->arrivals[leader->oldest];
        if (worker->plan.pp > 1 && wait && !delivery_finish(arrival, err))
            return false;
        if (worker->plan.pp > 1 && !wait && !delivery_has_ended(arrival))
            break;
        scheduler_finish(leader->scheduler, results_at(leader, leader->oldest));
        leader->oldest = (leader->oldest + 1) % leader->places;
    }
    return true;
}

/* What is unfinished at the end is replayed on another replica. */
static bool should_stop(Leader *leader, bool idle) {
    const Worker *worker = leader->worker;
    int signal_number = *worker->stop_wanted;
    if (signal_number && leader->drain_end == 0) {
        leader->drain_end = clock_seconds() + worker->settings.drain_timeout;
        link_report_draining(worker->link);
    }
    return leader->stopping ||
           (signal_number && (idle || signal_number == SIGINT || clock_seconds() >= leader->drain_end));
}

static bool serve(Leader *leader, Error *err) {
    Worker *worker = leader->worker;
    Pipeline *pipeline = &worker->pipeline;
    link_report_ready(worker->link, worker->weights_digest);
    for (bool idle = true; !should_stop(leader, idle);) {
        trace_enter(worker->world.trace, idle ? ACTIVITY_IDLE : ACTIVITY_SCHEDULE);
        take_commands(leader, idle ? IDLE_WAIT_MS : 0);
        link_report_tally(worker->link, scheduler_tally(leader->scheduler));
        link_flush(worker->link);
        bool started = scheduler_next(leader->scheduler, pipeline->step);
        if (scheduler_fault(leader->scheduler)) {
            *err = *scheduler_fault(leader->scheduler);
            return false;
        }
        idle = scheduler_is_idle(leader->scheduler);
        if (!started)
            link_flush(worker->link); /* a constraint may have failed */
        trace_enter(worker->world.trace, idle ? ACTIVITY_IDLE : ACTIVITY_SCHEDULE);
        if ((started && !start_step(leader, err)) || !finish_steps(leader, !started, err))
            return false;
    }
    while (scheduler_steps_in_flight(leader->scheduler) > 0)
        if (!finish_steps(leader, true, err))
            return false;
    link_flush(worker->link);
    *pipeline->step = (Step){.kind = STEP_STOP};
    return pipeline_announce(pipeline, err) && pipeline_pass_step(pipeline, err);
}

static bool add_drafter(Scheduler *scheduler, Drafter *drafter) {
    if (drafter)
        scheduler_add_drafter(scheduler, drafter);
    return drafter;
}

/* On a GPU the batch changes the bits, so there guesses could change an answer, and have to be asked for. */
static bool set_up_scheduler(Worker *worker, Scheduler *scheduler, Error *err) {
    Speculate speculate = worker->settings.speculate;
    scheduler_bound_gaps(scheduler, worker->settings.max_token_gap);
    scheduler_bound_steering(scheduler, GRAMMAR_SECONDS_A_STEP);
    bool has_draft_model = worker->draft.forward;
    if (speculate == SPECULATE_OFF ||
        (speculate == SPECULATE_BY_DEVICE && worker->gpu.backend && !has_draft_model))
        return true;
    return add_drafter(scheduler, forced_drafter_create(err)) &&
           add_drafter(scheduler, lookup_drafter_create(err)) &&
           (!has_draft_model ||
            add_drafter(scheduler, rank_draft_drafter(&worker->draft, &worker->model, err)));
}

bool worker_lead(Worker *worker, Error *err) {
    size_t places = (size_t)scheduler_most_in_flight(worker->plan.pp);
    Leader leader = {.worker = worker,
                     .places = (int)places,
                     .results_a_step = (size_t)step_capacity(&worker->limits).results};
    leader.results = calloc(places * leader.results_a_step, sizeof *leader.results);
    leader.arrivals = calloc(places, sizeof *leader.arrivals);
    leader.scheduler = scheduler_create(
        worker->placement.model, &worker->limits, worker->plan.pp, (EventSink){worker->link, report_event},
        advice_on_overflow(worker->placement.dtype, worker->gpu.activations), err);
    bool ok = leader.scheduler && ((leader.results && leader.arrivals) || error_no_memory(err)) &&
              set_up_scheduler(worker, leader.scheduler, err) && serve(&leader, err);
    worker->out_of_step = !ok;
    if (ok && !worker->settings.quiet)
        rank_draft_log_tally(&worker->draft);
    scheduler_free(leader.scheduler);
    free(leader.arrivals);
    free(leader.results);
    if (ok && leader.refusal.kind != ERROR_NONE) {
        *err = leader.refusal;
        return false;
    }
    return ok;
}
