#include "coordinator/replica.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define STALLED_LOADING_SECONDS 600

enum { MOST_LISTED_TRAITS = 256 };

static bool check_description(const Wire__Description *description, Error *err) {
    const Wire__Limits *limits = description->limits;
    if (description->n_ranks == 0 || limits->vocabulary < 1 || limits->max_context < 1 ||
        limits->max_input_tokens < 1 || limits->max_requests < 1)
        return error_input(err, "it has no ranks, or a limit that is not positive");
    if (description->n_traits > MOST_LISTED_TRAITS)
        return error_input(err, "it lists more than %d traits", MOST_LISTED_TRAITS);
    return true;
}

Replica *replica_create(Listener *listener, Peer peer, uint64_t id, Wire__Description *description,
                        Error *err) {
    if (!check_description(description, err))
        return NULL;
    Replica *replica = malloc(sizeof *replica);
    if (!replica) {
        error_no_memory(err);
        return NULL;
    }
    *replica = (Replica){.listener = listener,
                         .peer = peer,
                         .id = id,
                         .description = description,
                         .report = WIRE__REPORT__INIT};
    const Wire__Rank *leader = description->ranks[0];
    snprintf(replica->name, sizeof replica->name, "replica %llu on %.64s (pid %d)", (unsigned long long)id,
             leader->host, leader->pid);
    job_list_init(&replica->running);
    if (prefixes_init(&replica->prefixes, description->limits->kv_pages, err))
        return replica;
    replica_free(replica);
    return NULL;
}

void replica_free(Replica *replica) {
    prefixes_free(&replica->prefixes);
    free(replica);
}

/* ---- What it can do ---- */

bool replica_is_hopeful(const Replica *replica) {
    return replica->report.state != WIRE__STATE__DRAINING &&
           replica->stalled_beats * WIRE_BEAT_SECONDS < STALLED_LOADING_SECONDS;
}

/* One of version 0.1 lists no traits. */
const char *replica_find_unknown(const Replica *replica, const Job *job) {
    const Wire__Options *options = &job->options;
    if (replica->description->n_traits == 0 && options->temperature > 0 && options->typical_p != 1)
        return "typical_p";
    return replica->description->steers ? NULL : job_find_steering(job);
}

bool replica_can_run(const Replica *replica, const Job *job) {
    return job_fits(job, replica->description->limits, NULL) && !replica_find_unknown(replica, job);
}

bool replica_may_cut_short(const Replica *replica, const Job *job) {
    return job->options.max_tokens < 0 && replica->description->limits->max_context < job->first_context;
}

/* ---- Talking ---- */

bool replica_send(Replica *replica, const Wire__Message *message) {
    if (!replica->unreachable && listener_send(replica->listener, replica->peer, message) != SEND_OK)
        replica->unreachable = true;
    return !replica->unreachable;
}

bool replica_assign(Replica *replica, Job *job) {
    const Wire__Limits *limits = replica->description->limits;
    Wire__Options options = job_options_for(job, limits);
    Wire__Assign message = job_assignment(job);
    message.options = &options;
    if (!replica_send(replica, WIRE_MESSAGE(ASSIGN, assign, &message)))
        return false;
    if (!options.no_cache)
        prefixes_add(&replica->prefixes, job_cache_space(job), message.tokens, message.n_tokens);
    if (!job->first_context)
        job->first_context = limits->max_context;
    job->replica = replica;
    job_move(job, &replica->running);
    return true;
}

bool replica_beat(Replica *replica, float silence_timeout, Error *err) {
    /* A whole quiet beat after a failed send proves that no Goodbye, with a better cause, is left to read. */
    if (replica->unreachable && replica->silent_beats > 0)
        return error_runtime(err, "died or lost its connection; see its log");
    if (++replica->silent_beats * WIRE_BEAT_SECONDS > silence_timeout)
        return error_runtime(err, "has said nothing for %g s; it is frozen or cut off", silence_timeout);
    if (replica->report.state != WIRE__STATE__READY)
        replica->stalled_beats++;
    replica_send(replica, WIRE_EMPTY(HEARTBEAT, heartbeat));
    return true;
}

/* A replica that joins again brings its old counts, so its first report only says where they start. */
static void count_drafts(DraftCounts *drafts, Wire__Report *last, const Wire__Report *report) {
    if (last->has_draft_tokens) {
        drafts->drafted += MAX(report->draft_tokens, last->draft_tokens) - last->draft_tokens;
        drafts->accepted += MAX(report->accepted_tokens, last->accepted_tokens) - last->accepted_tokens;
    }
    last->has_draft_tokens = last->has_accepted_tokens = true;
    last->draft_tokens = report->draft_tokens;
    last->accepted_tokens = report->accepted_tokens;
}

bool replica_take_report(Replica *replica, const Wire__Report *report, DraftCounts *drafts, Error *err) {
    if ((unsigned)report->state > WIRE__STATE__DRAINING)
        return error_input(err, "sent an unknown state");
    double progress = fmin(fmax(report->progress, 0), 1);
    if (report->state == WIRE__STATE__READY || progress > replica->report.progress)
        replica->stalled_beats = 0;
    replica->report.state = report->state;
    replica->report.progress = progress;
    replica->report.has_kv_pages_used = true;
    replica->report.kv_pages_used = MAX(report->kv_pages_used, 0);
    count_drafts(drafts, &replica->report, report);
    return true;
}
