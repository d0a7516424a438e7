#include "coordinator/status.h"

#include <stdlib.h>

static Wire__Replica describe_replica(Replica *replica) {
    const Pool *pool = replica->pool;
    Wire__Replica out = WIRE__REPLICA__INIT;
    out.id = replica->id;
    out.description = replica->description;
    out.report = &replica->report;
    out.has_tokenizer = tokenizer_size(pool->model->tokenizer) > 0;
    out.active_requests = replica->running.count;
    out.has_version_requests = out.has_is_retiring = true;
    out.version_requests = pool->job_count + (pool == pool->served->current ? pool->served->fresh.count : 0);
    out.is_retiring = replica->retirement != RETIREMENT_NONE;
    return out;
}

static Wire__Model describe_model(const ServedModel *served) {
    Wire__Model out = WIRE__MODEL__INIT;
    out.name = (char *)served->name;
    out.id = (char *)served_id(served);
    out.version = served->current->version;
    out.waiting_requests = served_waiting(served);
    out.running_requests = served->job_count - out.waiting_requests;
    out.finished_requests = served->metrics.requests[OUTCOME_DONE];
    return out;
}

static Wire__Status describe_whole(const Router *router) {
    const Fleet *fleet = router->fleet;
    Wire__Status status = WIRE__STATUS__INIT;
    status.version = LLM_VERSION;
    status.last_failure = (char *)fleet->last_failure.message;
    status.waiting_requests = router_waiting(router);
    status.has_draining = status.has_finished_requests = status.has_failovers = true;
    status.draining = router->draining;
    status.finished_requests = router->metrics.requests[OUTCOME_DONE];
    status.failovers = router->metrics.failovers;
    status.has_max_queue = status.has_max_concurrent_requests = true;
    status.max_queue = router->max_queue;
    status.max_concurrent_requests = router->max_jobs;
    status.has_draft_tokens = status.has_accepted_tokens = true;
    status.draft_tokens = fleet->drafts.drafted;
    status.accepted_tokens = fleet->drafts.accepted;
    status.has_awaits_replica = true;
    const ServedModel *served;
    TAILQ_FOREACH(served, &fleet->catalog.models, link) {
        status.awaits_replica |= served->waits;
    }
    return status;
}

void status_send(const Router *router, Peer peer, uint64_t question) {
    const Fleet *fleet = router->fleet;
    Wire__Status status = describe_whole(router);
    status.id = question;

    Wire__Model models[CATALOG_MAX_MODELS], *model_list[CATALOG_MAX_MODELS];
    status.models = model_list;
    const ServedModel *served;
    TAILQ_FOREACH(served, &fleet->catalog.models, link) {
        if (!served->is_listed || !*served_id(served))
            continue;
        models[status.n_models] = describe_model(served);
        model_list[status.n_models] = &models[status.n_models];
        status.n_models++;
    }

    size_t capacity = 1; /* calloc may refuse 0 */
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        capacity++;
    }
    Wire__Replica *entries = calloc(capacity, sizeof(Wire__Replica));
    status.replicas = calloc(capacity, sizeof(Wire__Replica *));
    if (entries && status.replicas) {
        TAILQ_FOREACH(replica, &fleet->replicas, link) {
            entries[status.n_replicas] = describe_replica(replica);
            status.replicas[status.n_replicas] = &entries[status.n_replicas];
            status.n_replicas++;
        }
        listener_send(fleet->listener, peer, WIRE_MESSAGE(STATUS, status, &status));
    } else
        listener_refuse(fleet->listener, peer, &(Error){ERROR_RUNTIME, "the coordinator is out of memory"});
    free(status.replicas);
    free(entries);
}
