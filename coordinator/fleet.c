#include "coordinator/fleet.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A replica gets more than it runs at once, so that it has the next request at hand when one ends. The rest
 * stay here, for whichever replica is free first. */
enum { REQUESTS_PER_SLOT = 2 };

/* A wholly cached prompt is worth this many requests of load. More would leave replicas idle wherever all
 * prompts begin alike. */
#define CACHE_WORTH_REQUESTS 4.0

#define STALLED_LOADING_SECONDS 600

enum { MOST_LISTED_TRAITS = 256 };

void fleet_init(Fleet *fleet, Listener *listener, const Settings *settings) {
    *fleet = (Fleet){.listener = listener, .silence_timeout = settings->silence_timeout};
    memcpy(fleet->tool_format, settings->tool_format, sizeof fleet->tool_format);
    TAILQ_INIT(&fleet->replicas);
}

void fleet_close(Fleet *fleet) {
    for (Replica *replica = TAILQ_FIRST(&fleet->replicas), *next; replica; replica = next) {
        next = TAILQ_NEXT(replica, link);
        fleet_remove(fleet, replica);
    }
    wire__description__free_unpacked(fleet->departed, NULL);
}

/* ---- Joining and leaving ---- */

static bool check_description(const Wire__Description *description, Error *err) {
    const Wire__Limits *limits = description->limits;
    if (description->n_ranks == 0 || limits->vocabulary < 1 || limits->max_context < 1 ||
        limits->max_input_tokens < 1 || limits->max_requests < 1)
        return error_input(err, "it has no ranks, or a limit that is not positive");
    if (description->n_traits > MOST_LISTED_TRAITS)
        return error_input(err, "it lists more than %d traits", MOST_LISTED_TRAITS);
    return true;
}

static bool refuse_model(const Wire__Description *served, const Wire__Description *offered,
                         const char *differences, Error *err) {
    return error_input(err,
                       "its model, %.200s, is not the one being served, %.200s: %s. Load that one, or use "
                       "another coordinator",
                       offered->model, served->model, differences);
}

/* A trait that only one of them lists cannot be compared: versions differ in what they list. */
static bool check_same_traits(const Wire__Description *served, const Wire__Description *offered, Error *err) {
    char differences[480] = "";
    for (size_t i = 0; i < offered->n_traits; i++) {
        for (size_t j = 0; j < served->n_traits; j++) {
            const Wire__Trait *own = offered->traits[i], *wanted = served->traits[j];
            size_t used = strlen(differences);
            if (strcmp(own->name, wanted->name) == 0 && strcmp(own->value, wanted->value) != 0)
                snprintf(differences + used, sizeof differences - used, "%s %s (%s against %s)",
                         used ? "," : "they differ in", own->name, own->value, wanted->value);
        }
    }
    return !differences[0] || refuse_model(served, offered, differences, err);
}

static bool check_same_model(const Wire__Description *served, const Wire__Description *offered, Error *err) {
    if (!check_same_traits(served, offered, err))
        return false;
    if (served->fingerprint != offered->fingerprint ||
        served->limits->vocabulary != offered->limits->vocabulary)
        return refuse_model(served, offered, "they differ in their weights", err);
    if (strcmp(served->dtype, offered->dtype) != 0)
        return error_input(
            err,
            "its dtype is %.20s, but the model is being served in %.20s; set --dtype to match, "
            "or use another coordinator",
            offered->dtype, served->dtype);
    return true;
}

static bool accept_model(Fleet *fleet, const Wire__Join *join, Error *err) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (!check_same_model(replica->description, join->description, err))
            return false;
    }
    if (fleet->model)
        return true;
    fleet->model = model_create(join, fleet->tool_format, err);
    if (!fleet->model)
        return false;
    Error difference;
    if (!fleet->departed || !check_same_model(fleet->departed, join->description, &difference))
        fleet->epoch++;
    return true;
}

Replica *fleet_add(Fleet *fleet, Peer peer, Wire__Join *join, Error *err) {
    Replica *replica = malloc(sizeof *replica);
    if (!replica)
        error_no_memory(err);
    Prefixes prefixes = {0};
    if (!replica || !check_description(join->description, err) ||
        !prefixes_init(&prefixes, join->description->limits->kv_pages, err) ||
        !accept_model(fleet, join, err)) {
        prefixes_free(&prefixes);
        free(replica);
        return NULL;
    }
    *replica = (Replica){.peer = peer,
                         .id = ++fleet->last_id,
                         .description = join->description,
                         .report = WIRE__REPORT__INIT,
                         .prefixes = prefixes};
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
    wire__description__free_unpacked(fleet->departed, NULL);
    fleet->departed = replica->description;
    prefixes_free(&replica->prefixes);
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

bool fleet_is_open(const Replica *replica) {
    return replica->report.state == WIRE__STATE__READY && !replica->unreachable;
}

/* A replica that does not steer serves its queue in order, so a place at the end of it is no gain. */
static int64_t free_places(const Replica *replica, bool overbooks) {
    int64_t per_slot = REQUESTS_PER_SLOT + (overbooks && replica->description->steers);
    int64_t places = per_slot * replica->description->limits->max_requests;
    return fleet_is_open(replica) ? places - replica->running.count : 0;
}

int64_t fleet_free_places(const Fleet *fleet) {
    int64_t places = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        places += MAX(free_places(replica, false), 0);
    }
    return places;
}

/* The name of something in the job that the replica is too old to know of, or NULL. One of version 0.1 lists
 * no traits. */
static const char *find_unknown(const Replica *replica, const Job *job) {
    const Wire__Options *options = &job->options;
    if (replica->description->n_traits == 0 && options->temperature > 0 && options->typical_p != 1)
        return "typical_p";
    return replica->description->steers ? NULL : job_find_steering(job);
}

static bool can_run(const Replica *replica, const Job *job) {
    return job_fits(job, replica->description->limits, NULL) && !find_unknown(replica, job);
}

static double cached_share(const Replica *replica, const Job *job) {
    if (job->options.no_cache || job->options.prompt_logprobs)
        return 0;
    size_t count = job_token_count(job);
    return (double)prefixes_match(&replica->prefixes, job_cache_space(job), job->prompt.ids, count) /
           (double)count;
}

/* Equals take turns, so that conversations spread over all the caches. */
Replica *fleet_choose(const Fleet *fleet, const Job *job, const Replica *except, bool overbooks) {
    Replica *replica, *best = NULL;
    double least = INFINITY;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        const Wire__Limits *limits = replica->description->limits;
        if (replica == except || free_places(replica, overbooks) <= 0)
            continue;
        if (!job)
            return replica;
        if (!can_run(replica, job))
            continue;
        bool has_slot = replica->running.count < limits->max_requests;
        double saving = has_slot ? CACHE_WORTH_REQUESTS * cached_share(replica, job) : 0;
        double cost = (replica->running.count - saving) / limits->max_requests;
        if (job->options.max_tokens < 0 && limits->max_context < job->first_context)
            cost +=
                2 * REQUESTS_PER_SLOT + CACHE_WORTH_REQUESTS; /* a last resort: it may cut a replay short */
        if (!best || cost < least || (cost == least && replica->last_turn < best->last_turn)) {
            best = replica;
            least = cost;
        }
    }
    return best;
}

Replica *fleet_choose_emptiest(const Fleet *fleet, const Job *job) {
    Replica *replica, *best = NULL;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (fleet_is_open(replica) && can_run(replica, job) &&
            (!best || replica->running.count < best->running.count))
            best = replica;
    }
    return best;
}

bool fleet_admits(const Fleet *fleet, const Job *job, Error *err) {
    const Replica *replica, *roomiest = NULL;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        const Wire__Limits *limits = replica->description->limits;
        if (job_fits(job, limits, NULL))
            return true;
        if (!roomiest || limits->max_context > roomiest->description->limits->max_context)
            roomiest = replica;
    }
    if (roomiest)
        return job_fits(job, roomiest->description->limits, err);
    return err && error_runtime(err, "there is no replica");
}

bool fleet_check_age(const Fleet *fleet, const Job *job, Error *err) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (can_run(replica, job))
            return true;
    }
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        const char *unknown = find_unknown(replica, job);
        if (unknown)
            return error_input(err, "%s is too old for %s; leave that out, or upgrade llm-worker",
                               replica->name, unknown);
    }
    return true;
}

bool fleet_may_serve(const Fleet *fleet, const Job *job) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->report.state != WIRE__STATE__DRAINING &&
            replica->stalled_beats * WIRE_BEAT_SECONDS < STALLED_LOADING_SECONDS &&
            (!job->stream || can_run(replica, job)))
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

bool fleet_assign(Fleet *fleet, Replica *replica, Job *job) {
    const Wire__Limits *limits = replica->description->limits;
    Wire__Options options = job_options_for(job, limits);
    Wire__Assign message = job_assignment(job);
    message.options = &options;
    if (!fleet_send(fleet, replica, WIRE_MESSAGE(ASSIGN, assign, &message)))
        return false;
    if (!options.no_cache)
        prefixes_add(&replica->prefixes, job_cache_space(job), message.tokens, message.n_tokens);
    if (!job->first_context)
        job->first_context = limits->max_context;
    replica->last_turn = ++fleet->turns;
    job->replica = replica;
    job_move(job, &replica->running);
    return true;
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
    if (++replica->silent_beats * WIRE_BEAT_SECONDS > fleet->silence_timeout)
        return error_runtime(err, "%s has said nothing for %g s; it is frozen or cut off", replica->name,
                             fleet->silence_timeout);
    if (replica->report.state != WIRE__STATE__READY)
        replica->stalled_beats++;
    fleet_send(fleet, replica, WIRE_EMPTY(HEARTBEAT, heartbeat));
    return true;
}

bool fleet_check_weights(Fleet *fleet, Replica *replica, const Wire__Report *report, bool *replaced,
                         Error *err) {
    *replaced = false;
    if (!report->has_weights_digest || replica->has_weights_digest)
        return true;
    const Replica *other;
    TAILQ_FOREACH(other, &fleet->replicas, link) {
        if (other->has_weights_digest && report->weights_digest != fleet->weights_digest)
            return refuse_model(other->description, replica->description, "they differ in some weights",
                                err) ||
                   error_context(err, "has loaded");
    }
    *replaced = fleet->weights_digest && report->weights_digest != fleet->weights_digest;
    fleet->weights_digest = report->weights_digest;
    replica->has_weights_digest = true;
    return true;
}

/* A replica that joins again brings its old counts, so its first report only says where they start. */
static void count_drafts(Fleet *fleet, Wire__Report *last, const Wire__Report *report) {
    if (last->has_draft_tokens) {
        fleet->draft_tokens += MAX(report->draft_tokens, last->draft_tokens) - last->draft_tokens;
        fleet->accepted_tokens += MAX(report->accepted_tokens, last->accepted_tokens) - last->accepted_tokens;
    }
    last->has_draft_tokens = last->has_accepted_tokens = true;
    last->draft_tokens = report->draft_tokens;
    last->accepted_tokens = report->accepted_tokens;
}

bool fleet_take_report(Fleet *fleet, Replica *replica, const Wire__Report *report, Error *err) {
    if ((unsigned)report->state > WIRE__STATE__DRAINING)
        return error_input(err, "sent an unknown state");
    double progress = fmin(fmax(report->progress, 0), 1);
    if (report->state == WIRE__STATE__READY || progress > replica->report.progress)
        replica->stalled_beats = 0;
    replica->report.state = report->state;
    replica->report.progress = progress;
    replica->report.has_kv_pages_used = true;
    replica->report.kv_pages_used = MAX(report->kv_pages_used, 0);
    count_drafts(fleet, &replica->report, report);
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

void fleet_send_status(const Fleet *fleet, Peer peer, Wire__Status status) {
    status.version = LLM_VERSION;
    status.last_failure = (char *)fleet->last_failure.message;
    status.has_draft_tokens = status.has_accepted_tokens = true;
    status.draft_tokens = fleet->draft_tokens;
    status.accepted_tokens = fleet->accepted_tokens;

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
