#include "client/translate.h"

#include <stdlib.h>

_Static_assert((int)LLM_REPLICA_READY == WIRE__STATE__READY &&
                   (int)LLM_REPLICA_DRAINING == WIRE__STATE__DRAINING,
               "same values");

/* What an LlmStatus is the start of. Its strings stay in `message`. */
typedef struct {
    LlmStatus status;
    Wire__Message *message;
    LlmReplica *replicas;
    const LlmReplica **replica_list;
    LlmRank *ranks; /* of all replicas, one after another */
    const LlmRank **rank_list;
    LlmModel *models;
    const LlmModel **model_list;
} StatusStore;

static LlmRank translate_rank(const Wire__Rank *rank, size_t index) {
    return (LlmRank){.size = sizeof(LlmRank),
                     .rank = (int)index,
                     .host = rank->host,
                     .pid = rank->pid,
                     .stage = rank->stage,
                     .threads = rank->threads,
                     .first_layer = rank->first_layer,
                     .layer_count = rank->layer_count,
                     .first_head = rank->first_head,
                     .head_count = rank->head_count,
                     .weight_bytes = rank->weight_bytes,
                     .kv_bytes = rank->kv_bytes,
                     .state_bytes = rank->state_bytes};
}

static LlmReplica translate_replica(const Wire__Replica *replica, const LlmRank *const *ranks) {
    const Wire__Description *description = replica->description;
    const Wire__Limits *limits = description->limits;
    return (LlmReplica){.size = sizeof(LlmReplica),
                        .id = replica->id,
                        .state = (LlmReplicaState)replica->report->state,
                        .progress = replica->report->progress,
                        .model = description->model,
                        .family = description->family,
                        .dtype = description->dtype,
                        .device = description->device,
                        .has_tokenizer = replica->has_tokenizer,
                        .vocabulary = limits->vocabulary,
                        .max_context = limits->max_context,
                        .max_input_tokens = limits->max_input_tokens,
                        .max_batch_tokens = limits->max_batch_tokens,
                        .max_requests = limits->max_requests,
                        .kv_pages = limits->kv_pages,
                        .tp = description->tp,
                        .pp = description->pp,
                        .active_requests = replica->active_requests,
                        .ranks = ranks,
                        .rank_count = (int)description->n_ranks,
                        .name = description->name,
                        .kv_pages_used = replica->report->kv_pages_used,
                        .served_name = description->served_name,
                        .model_version = description->version,
                        .version_requests = replica->version_requests,
                        .is_retiring = replica->is_retiring};
}

static LlmModel translate_model(const Wire__Model *model) {
    return (LlmModel){.size = sizeof(LlmModel),
                      .name = model->name,
                      .id = model->id,
                      .version = model->version,
                      .waiting_requests = model->waiting_requests,
                      .running_requests = model->running_requests,
                      .finished_requests = model->finished_requests};
}

static bool allocate(StatusStore *store, const Wire__Status *status) {
    size_t replicas = status->n_replicas + 1, ranks = 1; /* calloc may refuse 0 */
    for (size_t i = 0; i < status->n_replicas; i++)
        ranks += status->replicas[i]->description->n_ranks;
    store->replicas = calloc(replicas, sizeof(LlmReplica));
    store->replica_list = calloc(replicas, sizeof(LlmReplica *));
    store->ranks = calloc(ranks, sizeof(LlmRank));
    store->rank_list = calloc(ranks, sizeof(LlmRank *));
    store->models = calloc(status->n_models + 1, sizeof(LlmModel));
    store->model_list = calloc(status->n_models + 1, sizeof(LlmModel *));
    return store->replicas && store->replica_list && store->ranks && store->rank_list && store->models &&
           store->model_list;
}

static void fill(StatusStore *store, const Wire__Status *status) {
    size_t next_rank = 0;
    for (size_t i = 0; i < status->n_replicas; i++) {
        const Wire__Description *description = status->replicas[i]->description;
        store->replicas[i] = translate_replica(status->replicas[i], store->rank_list + next_rank);
        store->replica_list[i] = &store->replicas[i];
        for (size_t rank = 0; rank < description->n_ranks; rank++, next_rank++) {
            store->ranks[next_rank] = translate_rank(description->ranks[rank], rank);
            store->rank_list[next_rank] = &store->ranks[next_rank];
        }
    }
    for (size_t i = 0; i < status->n_models; i++) {
        store->models[i] = translate_model(status->models[i]);
        store->model_list[i] = &store->models[i];
    }
    store->status = (LlmStatus){.size = sizeof(LlmStatus),
                                .version = status->version,
                                .last_failure = status->last_failure,
                                .waiting_requests = status->waiting_requests,
                                .replicas = store->replica_list,
                                .replica_count = (int)status->n_replicas,
                                .draining = status->draining,
                                .finished_requests = status->finished_requests,
                                .failovers = status->failovers,
                                .max_queue = status->max_queue,
                                .max_concurrent_requests = status->max_concurrent_requests,
                                .draft_tokens = status->draft_tokens,
                                .accepted_tokens = status->accepted_tokens,
                                .models = store->model_list,
                                .model_count = (int)status->n_models,
                                .awaits_replica = status->awaits_replica};
}

LlmStatus *translate_status(Wire__Message *message, Error *err) {
    StatusStore *store = calloc(1, sizeof *store);
    if (!store) {
        wire_free(message);
        error_no_memory(err);
        return NULL;
    }
    store->message = message;
    if (!allocate(store, message->status)) {
        llm_status_free(&store->status);
        error_no_memory(err);
        return NULL;
    }
    fill(store, message->status);
    return &store->status;
}

void llm_status_free(LlmStatus *status) {
    StatusStore *store = (StatusStore *)status;
    if (!store)
        return;
    wire_free(store->message);
    free(store->replicas);
    free(store->replica_list);
    free(store->ranks);
    free(store->rank_list);
    free(store->models);
    free(store->model_list);
    free(store);
}

const char *llm_replica_state_name(LlmReplicaState state) {
    switch (state) {
    case LLM_REPLICA_LOADING: return "loading";
    case LLM_REPLICA_READY: return "ready";
    case LLM_REPLICA_DRAINING: return "draining";
    default: return "unknown";
    }
}
