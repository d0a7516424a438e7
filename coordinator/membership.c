#include "coordinator/membership.h"

#include "common/log.h"
#include "proto/causes.h"

#include <string.h>

/* ---- Leaving ---- */

/* The words of `detail` and of `brief` follow the replica's name. Clients get only the latter. */
static void drop(Membership *membership, Replica *replica, Departure departure, const char *detail,
                 const char *brief) {
    Error whole, cause;
    error_set(&whole, ERROR_RUNTIME, "%s %s", replica->name, detail);
    error_set(&cause, ERROR_RUNTIME, "replica %llu %s", (unsigned long long)replica->id, brief);
    if (!membership->quiet)
        log_line("%s", whole.message);
    if (departure != DEPARTURE_STOPPED)
        membership->router->fleet->last_failure = whole;
    router_drop_replica(membership->router, replica, departure, &cause);
}

static void refuse(Membership *membership, Replica *replica, const Error *fault, const char *brief) {
    Error cause;
    error_set(&cause, fault->kind, "%s %s", replica->name, fault->message);
    listener_refuse(replica->listener, replica->peer, &cause);
    drop(membership, replica, DEPARTURE_LOST, fault->message, brief);
}

void membership_refuse(Membership *membership, Replica *replica, const Error *fault) {
    refuse(membership, replica, fault, fault->message);
}

/* A worker's own words may name any host or file. */
static void take_goodbye(Membership *membership, Replica *replica, const Wire__Goodbye *goodbye) {
    if (!goodbye->failure) {
        drop(membership, replica, DEPARTURE_STOPPED, "was stopped", "was stopped");
        return;
    }
    Error detail;
    error_set(&detail, ERROR_RUNTIME, "failed: %s", goodbye->failure->message);
    if (replica->report.state == WIRE__STATE__LOADING)
        drop(membership, replica, DEPARTURE_CANNOT_LOAD, detail.message,
             "could not load the model; its log says why");
    else if (strstr(detail.message, CAUSE_STEP_OVERDUE))
        drop(membership, replica, DEPARTURE_LOST, detail.message, "failed. " CAUSE_STEP_OVERDUE);
    else
        drop(membership, replica, DEPARTURE_LOST, detail.message, "failed; its log says why");
}

void membership_beat(Membership *membership) {
    const Fleet *fleet = membership->router->fleet;
    for (Replica *replica = TAILQ_FIRST(&fleet->replicas), *next; replica; replica = next) {
        next = TAILQ_NEXT(replica, link);
        Error loss;
        if (!replica_beat(replica, fleet->silence_timeout, &loss))
            drop(membership, replica, DEPARTURE_LOST, loss.message, loss.message);
    }
}

/* ---- Joining ---- */

/* The defaults decide answers only where they are used, so only then must replicas agree on them. */
static bool check_defaults(const Membership *membership, const Pool *pool, const Wire__Join *join,
                           Error *err) {
    Defaults offered;
    const TextModel *served = TAILQ_EMPTY(&pool->replicas) ? NULL : pool->model;
    return !membership->router->uses_defaults ||
           (defaults_read(join, &offered, err) &&
            (!served || defaults_check_same(&served->defaults, &offered, err)));
}

static void log_defaults(const Membership *membership, const TextModel *model) {
    bool is_used = membership->router->uses_defaults;
    if (is_used && model->defaults.unbuilt[0])
        log_line("warning: generation_config.json asks for what is not built, and has no effect: %s",
                 model->defaults.unbuilt);
    DefaultsText defaults = defaults_text(&model->defaults);
    if (membership->quiet || model->defaults_failure.kind != ERROR_NONE)
        return;
    if (is_used)
        log_line("the model's sampling defaults are in use: %s",
                 defaults.text[0] ? defaults.text : "it has none");
    else if (defaults.text[0])
        log_line("the model has sampling defaults of its own (%s); --sampling-defaults model uses them",
                 defaults.text);
}

static void log_tool_format(const Membership *membership, const TextModel *model) {
    const char *name = dialect_name(model->dialect);
    if (name && !membership->quiet)
        log_line("tool calls are read in the format %s", name);
}

static void log_join(const Membership *membership, const Replica *replica) {
    const Wire__Description *description = replica->description;
    const Pool *pool = replica->pool;
    if (!membership->quiet)
        log_line("%s joined with %s in %s%s%s%s", replica->name, description->model, description->dtype,
                 description->served_name[0] ? ", as " : "", description->served_name,
                 pool->is_current ? "" : "; that name and version take no new request for now");
    if (replica == TAILQ_FIRST(&pool->replicas)) {
        log_defaults(membership, pool->model);
        log_tool_format(membership, pool->model);
    }
}

void membership_take_join(Membership *membership, Peer peer, Wire__Join *join) {
    Error err;
    Fleet *fleet = membership->router->fleet;
    Pool *pool =
        catalog_pool(&fleet->catalog, join->description->served_name, join->description->version, &err);
    /* Or a dead replica's model would be held against its successor. */
    if (pool && pool_is_dying(pool)) {
        listener_send(fleet->listener, peer, WIRE_EMPTY(REJOIN, rejoin));
        return;
    }
    bool replaced;
    Replica *replica = pool && check_defaults(membership, pool, join, &err)
                           ? fleet_add(fleet, pool, peer, join, &replaced, &err)
                           : NULL;
    if (!replica) {
        log_line("refused a replica: %s", err.message);
        listener_refuse(fleet->listener, peer, &err);
        return;
    }
    if (replaced)
        router_replace_model(membership->router, pool);
    log_join(membership, replica);
    replica_send(replica, WIRE_CLIENT_HEARTBEAT);
}

/* ---- Messages ---- */

static void take_report(Membership *membership, Replica *replica, const Wire__Report *report) {
    Error fault;
    bool replaced;
    Pool *pool = replica->pool;
    if (!pool_check_weights(pool, replica, report, &replaced, &fault)) {
        refuse(membership, replica, &fault, "has other weights than the model being served");
        return;
    }
    if (replaced)
        router_replace_model(membership->router, pool);
    bool is_news = report->state != WIRE__STATE__LOADING && replica->report.state != report->state;
    if (!replica_take_report(replica, report, &membership->router->fleet->drafts, &fault)) {
        membership_refuse(membership, replica, &fault);
        return;
    }
    if (report->state == WIRE__STATE__READY) {
        pool->has_been_ready = true;
        pool->failed_loads = 0;
    }
    if (is_news && !membership->quiet)
        log_line("%s is %s", replica->name, report->state == WIRE__STATE__READY ? "ready" : "draining");
}

void membership_take_message(Membership *membership, Replica *replica, const Wire__Message *message) {
    static const Error UNFIT = {ERROR_INPUT, "sent a message that replicas do not send"};
    Error fault;
    replica->silent_beats = 0;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_EVENTS:
        if (!router_take_events(membership->router, replica, message->events, &fault))
            membership_refuse(membership, replica, &fault);
        break;
    case WIRE__MESSAGE__BODY_REPORT: take_report(membership, replica, message->report); break;
    case WIRE__MESSAGE__BODY_GOODBYE: take_goodbye(membership, replica, message->goodbye); break;
    default: membership_refuse(membership, replica, &UNFIT); break;
    }
}
