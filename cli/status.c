#include "cli/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "common/file.h"

#include <inttypes.h>

typedef struct {
    bool json;
} StatusOptions;

static const Option OPTIONS[] = {OPTION_JSON(StatusOptions)};

static json_t *describe_rank(const LlmRank *rank) {
    json_t *object =
        json_pack("{s:i, s:o, s:i, s:i, s:i}", "rank", rank->rank, "host", output_string(rank->host), "pid",
                  rank->pid, "stage", rank->stage, "threads", rank->threads);
    output_set(&object, "first_layer", json_integer(rank->first_layer));
    output_set(&object, "layer_count", json_integer(rank->layer_count));
    output_set(&object, "first_head", json_integer(rank->first_head));
    output_set(&object, "head_count", json_integer(rank->head_count));
    output_set(&object, "weight_bytes", json_integer((json_int_t)rank->weight_bytes));
    output_set(&object, "kv_bytes", json_integer((json_int_t)rank->kv_bytes));
    if (rank->state_bytes)
        output_set(&object, "state_bytes", json_integer((json_int_t)rank->state_bytes));
    return object;
}

static json_t *describe_replica(const LlmReplica *replica) {
    json_t *object = json_object(), *ranks = json_array();
    output_set(&object, "id", json_integer((json_int_t)replica->id));
    output_set(&object, "name", output_string(replica->name));
    output_set(&object, "state", json_string(llm_replica_state_name(replica->state)));
    output_set(&object, "progress", output_number(replica->progress));
    output_set(&object, "active_requests", json_integer(replica->active_requests));
    output_set(&object, "model", output_string(replica->model));
    output_set(&object, "served_name", output_string(replica->served_name));
    output_set(&object, "model_version", output_string(replica->model_version));
    output_set(&object, "retiring", json_boolean(replica->is_retiring));
    output_set(&object, "family", output_string(replica->family));
    output_set(&object, "dtype", output_string(replica->dtype));
    output_set(&object, "device", output_string(replica->device));
    output_set(&object, "has_tokenizer", json_boolean(replica->has_tokenizer));
    output_set(&object, "vocabulary", json_integer(replica->vocabulary));
    output_set(&object, "max_context", json_integer(replica->max_context));
    output_set(&object, "max_input_tokens", json_integer(replica->max_input_tokens));
    output_set(&object, "max_batch_tokens", json_integer(replica->max_batch_tokens));
    output_set(&object, "max_requests", json_integer(replica->max_requests));
    output_set(&object, "kv_pages", json_integer(replica->kv_pages));
    output_set(&object, "kv_pages_used", json_integer(replica->kv_pages_used));
    output_set(&object, "tp", json_integer(replica->tp));
    output_set(&object, "pp", json_integer(replica->pp));
    for (int i = 0; i < replica->rank_count; i++)
        output_append(&ranks, describe_rank(replica->ranks[i]));
    output_set(&object, "ranks", ranks);
    return object;
}

static json_t *describe_model(const LlmModel *model) {
    json_t *object = json_object();
    output_set(&object, "id", output_string(model->id));
    output_set(&object, "name", output_string(model->name));
    output_set(&object, "version", output_string(model->version));
    output_set(&object, "waiting_requests", json_integer(model->waiting_requests));
    output_set(&object, "running_requests", json_integer(model->running_requests));
    output_set(&object, "finished_requests", json_integer((json_int_t)model->finished_requests));
    return object;
}

static json_t *describe_status(const LlmStatus *status) {
    json_t *models = json_array(), *replicas = json_array();
    for (int i = 0; i < status->model_count; i++)
        output_append(&models, describe_model(status->models[i]));
    for (int i = 0; i < status->replica_count; i++)
        output_append(&replicas, describe_replica(status->replicas[i]));
    json_t *object = json_object();
    output_set(&object, "version", output_string(status->version));
    output_set(&object, "draining", json_boolean(status->draining));
    output_set(&object, "waiting_requests", json_integer(status->waiting_requests));
    output_set(&object, "finished_requests", json_integer((json_int_t)status->finished_requests));
    output_set(&object, "failovers", json_integer((json_int_t)status->failovers));
    output_set(&object, "last_failure", output_string(status->last_failure));
    output_set(&object, "models", models);
    output_set(&object, "replicas", replicas);
    return object;
}

static bool has_recurrent_state(const LlmReplica *replica) {
    for (int i = 0; i < replica->rank_count; i++)
        if (replica->ranks[i]->state_bytes)
            return true;
    return false;
}

static void print_version(const char *id, const char *version) {
    printf("%s", id);
    if (version[0])
        printf(" (version %s)", version);
}

static void print_model(const LlmModel *model, bool is_default) {
    printf("model ");
    print_version(model->id, model->version);
    printf("%s: %d running, %d waiting, %" PRIu64 " finished\n", is_default ? ", the default" : "",
           model->running_requests, model->waiting_requests, model->finished_requests);
}

static void print_replica(const LlmReplica *replica) {
    printf("\nreplica %" PRIu64, replica->id);
    if (replica->name[0])
        printf(" (%s)", replica->name);
    printf(": %s", llm_replica_state_name(replica->state));
    if (replica->state == LLM_REPLICA_LOADING)
        printf(" (%d%%)", (int)(100 * replica->progress));
    if (replica->is_retiring)
        printf(", retiring");
    printf(", %d of %d requests, %d of %d KV pages\n", replica->active_requests, replica->max_requests,
           replica->kv_pages_used, replica->kv_pages);
    if (replica->served_name[0] || replica->model_version[0]) {
        printf("  serves ");
        print_version(replica->served_name[0] ? replica->served_name : replica->model,
                      replica->model_version);
        putchar('\n');
    }
    printf("  %s: %s in %s on %s, tp %d, pp %d, context %d\n", replica->model, replica->family,
           replica->dtype, replica->device, replica->tp, replica->pp, replica->max_context);
    bool has_state = has_recurrent_state(replica);
    printf("  %4s %8s %7s %5s %8s %8s %10s %10s", "rank", "pid", "threads", "stage", "layers", "heads",
           "weights", "KV cache");
    if (has_state)
        printf(" %10s", "state");
    printf("  host\n");
    for (int i = 0; i < replica->rank_count; i++) {
        const LlmRank *rank = replica->ranks[i];
        printf("  %4d %8d %7d %5d", rank->rank, rank->pid, rank->threads, rank->stage);
        output_span(rank->first_layer, rank->layer_count);
        output_span(rank->first_head, rank->head_count);
        printf(" %10s %10s", size_text(rank->weight_bytes).text, size_text(rank->kv_bytes).text);
        if (has_state)
            printf(" %10s", size_text(rank->state_bytes).text);
        printf("  %s\n", rank->host);
    }
}

static void print_status(const LlmStatus *status, const char *endpoint) {
    printf("coordinator %s at %s: %d replica%s, %d waiting request%s\n", status->version, endpoint,
           status->replica_count, status->replica_count == 1 ? "" : "s", status->waiting_requests,
           status->waiting_requests == 1 ? "" : "s");
    printf("so far: requests finished %" PRIu64 ", failovers %" PRIu64 "\n", status->finished_requests,
           status->failovers);
    if (status->draining)
        puts("draining: no new request is taken");
    if (status->last_failure[0])
        printf("last failure: %s\n", status->last_failure);
    for (int i = 0; i < status->model_count; i++)
        print_model(status->models[i], i == 0 && status->model_count > 1);
    for (int i = 0; i < status->replica_count; i++)
        print_replica(status->replicas[i]);
}

static bool show_status(const Settings *settings, const void *values, Error *err) {
    const StatusOptions *options = values;
    LlmError cause;
    LlmClient *client = session_open_client(settings, &cause);
    LlmStatus *status = client ? llm_status(client, &cause) : NULL;
    llm_close(client);
    if (!status)
        return session_error(&cause, err);
    bool ok = true;
    if (options->json)
        ok = output_json(describe_status(status), err);
    else
        print_status(status, settings->coordinator);
    llm_status_free(status);
    return ok;
}

const Command STATUS_COMMAND = {
    .name = "status",
    .brief = "show a running cluster's replicas, shards and load",
    .usage = {.name = "llm-cluster status",
              .summary = "Shows a running cluster's replicas, what each rank holds, and the load.",
              .example = "llm-cluster status --coordinator 127.0.0.1:5555 --json",
              .settings = SETTINGS_OF_CLIENT,
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(StatusOptions),
    .run = show_status,
};
