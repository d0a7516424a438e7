#include "coordinator/fleet.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A replica gets more than it runs at once, so that it has the next request at hand when one ends. The rest
 * stay here, for whichever replica is free first. */
enum { REQUESTS_PER_SLOT = 2 };

#define STALLED_LOADING_SECONDS 600

void fleet_init(Fleet *fleet, Listener *listener) {
    *fleet = (Fleet){.listener = listener};
    TAILQ_INIT(&fleet->replicas);
}

/* ---- Joining and leaving ---- */

static bool check_description(const Wire__Description *description, Error *err) {
    const Wire__Limits *limits = description->limits;
    if (description->n_ranks == 0 || limits->vocabulary < 1 || limits->max_context < 1 ||
        limits->max_input_tokens < 1 || limits->max_requests < 1)
        return error_input(err, "it has no ranks, or a limit that is not positive");
    return true;
}

static bool check_same_model(const Wire__Description *served, const Wire__Description *offered, Error *err) {
    if (served->fingerprint != offered->fingerprint ||
        served->limits->vocabulary != offered->limits->vocabulary)
        return error_input(err,
                           "its model, %.300s, is not the one being served, %.300s; load that one, or use "
                           "another coordinator",
                           offered->model, served->model);
    if (strcmp(served->dtype, offered->dtype) != 0)
        return error_input(
            err,
            "its dtype is %.20s, but the model is being served in %.20s; set --dtype to match, "
            "or use another coordinator",
            offered->dtype, served->dtype);
    return true;
}

static bool accept_model(Fleet *fleet, const Wire__Join *join, Error *err) {
    if (fleet->model)
        return check_same_model(TAILQ_FIRST(&fleet->replicas)->description, join->description, err);
    fleet->model = model_create(join, err);
    return fleet->model != NULL;
}

Replica *fleet_add(Fleet *fleet, Peer peer, Wire__Join *join, Error *err) {
    Replica *replica = malloc(sizeof *replica);
    if (!replica)
        error_no_memory(err);
    if (!replica || !check_description(join->description, err) || !accept_model(fleet, join, err)) {
        free(replica);
        return NULL;
    }
    *replica = (Replica){
        .peer = peer, .id = ++fleet->last_id, .description = join->description, .report = WIRE__REPORT__INIT};
    join->description = NULL;
    const Wire__Rank *leader = replica->description->ranks[0];
    snprintf(replica->name, sizeof replica->name, "replica %llu on %.64s (pid %d)",
             (unsigned long long)replica->id, leader->host, leader->pid);
    job_list_init(&replica->running);
    TAILQ_INSERT_TAIL(&fleet->replicas, replica, link);
    fleet->last_failure = (Error){0};
    return replica;
}

void fleet_remove(Fleet *fleet, Replica *replica) {
    TAILQ_REMOVE(&fleet->replicas, replica, link);
    wire__description__free_unpacked(replica->description, NULL);
    free(replica);
    if (TAILQ_EMPTY(&fleet->replicas)) {
        model_release(fleet->model);
        fleet->model = NULL;
    }
}

Replica *fleet_find(const Fleet *fleet, Peer peer) {
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->peer == peer)
            break;
    }
    return replica;
}

/* ---- Choosing ---- */

static double load(const Replica *replica) {
    return (double)replica->running.count / replica->description->limits->max_requests;
}

Replica *fleet_choose(const Fleet *fleet, const Job *job) {
    Replica *replica, *best = NULL;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->report.state != WIRE__STATE__READY || replica->unreachable)
            continue;
        if (load(replica) < (best ? load(best) : REQUESTS_PER_SLOT) &&
            (!job || job_fits(job, replica->description->limits, NULL)))
            best = replica;
    }
    return best;
}

bool fleet_admits(const Fleet *fleet, const Job *job, const Replica *except, Error *err) {
    const Replica *replica, *roomiest = NULL;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        const Wire__Limits *limits = replica->description->limits;
        if (replica == except)
            continue;
        if (job_fits(job, limits, NULL))
            return true;
        if (!roomiest || limits->max_context > roomiest->description->limits->max_context)
            roomiest = replica;
    }
    if (roomiest)
        return job_fits(job, roomiest->description->limits, err);
    return err && error_runtime(err, "there is no replica");
}

bool fleet_may_serve(const Fleet *fleet, const Job *job) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->stalled_beats * WIRE_BEAT_SECONDS < STALLED_LOADING_SECONDS &&
            (!job->stream || job_fits(job, replica->description->limits, NULL)))
            return true;
    }
    return false;
}

/* ---- Talking ---- */

bool fleet_send(Fleet *fleet, Replica *replica, const Wire__Message *message) {
    if (!replica->unreachable && listener_send(fleet->listener, replica->peer, message) != SEND_OK)
        replica->unreachable = true;
    return !replica->unreachable;
}

bool fleet_is_dying(Fleet *fleet) {
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (fleet_send(fleet, replica, WIRE_EMPTY(HEARTBEAT, heartbeat)))
            return false;
    }
    return !TAILQ_EMPTY(&fleet->replicas);
}

bool fleet_beat(Fleet *fleet, Replica *replica, Error *err) {
    /* A whole quiet beat after a failed send proves that no Goodbye, with a better cause, is left to read. */
    if (replica->unreachable && replica->silent_beats > 0)
        return error_runtime(err, "%s died or lost its connection; see its log", replica->name);
    if (++replica->silent_beats > WIRE_SILENT_BEATS)
        return error_runtime(err, "%s has said nothing for %g s; it is frozen or cut off", replica->name,
                             WIRE_SILENT_BEATS * WIRE_BEAT_SECONDS);
    if (replica->report.state != WIRE__STATE__READY)
        replica->stalled_beats++;
    fleet_send(fleet, replica, WIRE_EMPTY(HEARTBEAT, heartbeat));
    return true;
}

bool fleet_take_report(Replica *replica, const Wire__Report *report, Error *err) {
    if ((unsigned)report->state > WIRE__STATE__DRAINING)
        return error_input(err, "sent an unknown state");
    double progress = fmin(fmax(report->progress, 0), 1);
    if (report->state == WIRE__STATE__READY || progress > replica->report.progress)
        replica->stalled_beats = 0;
    replica->report.state = report->state;
    replica->report.progress = progress;
    return true;
}

static Wire__Replica describe(const Fleet *fleet, Replica *replica) {
    Wire__Replica out = WIRE__REPLICA__INIT;
    out.id = replica->id;
    out.description = replica->description;
    out.report = &replica->report;
    out.has_tokenizer = tokenizer_size(fleet->model->tokenizer) > 0;
    out.active_requests = replica->running.count;
    return out;
}

void fleet_send_status(const Fleet *fleet, Peer peer, uint64_t question, int waiting_requests) {
    Wire__Status status = WIRE__STATUS__INIT;
    status.id = question;
    status.version = LLM_VERSION;
    status.last_failure = (char *)fleet->last_failure.message;
    status.waiting_requests = waiting_requests;

    size_t capacity = 1; /* calloc may refuse 0 */
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        capacity++;
    }
    Wire__Replica *entries = calloc(capacity, sizeof(Wire__Replica));
    status.replicas = calloc(capacity, sizeof(Wire__Replica *));
    if (entries && status.replicas) {
        TAILQ_FOREACH(replica, &fleet->replicas, link) {
            entries[status.n_replicas] = describe(fleet, replica);
            status.replicas[status.n_replicas] = &entries[status.n_replicas];
            status.n_replicas++;
        }
        listener_send(fleet->listener, peer, WIRE_MESSAGE(STATUS, status, &status));
    } else
        listener_refuse(fleet->listener, peer, &(Error){ERROR_RUNTIME, "the coordinator is out of memory"});
    free(status.replicas);
    free(entries);
}
