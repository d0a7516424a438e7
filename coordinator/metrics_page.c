#include "coordinator/metrics_page.h"

#include "common/tensor/maths.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SHOWN_REPLICAS = 256 };

static const char *const OUTCOMES[OUTCOME_COUNT] = {"done", "cancelled", "failed", "refused"};

static void declare(FILE *out, const char *type, const char *name, const char *help) {
    fprintf(out, "# HELP llm_%s %s\n# TYPE llm_%s %s\n", name, help, name, type);
}

static void print_number(FILE *out, const char *type, const char *name, uint64_t value, const char *help) {
    declare(out, type, name, help);
    fprintf(out, "llm_%s %" PRIu64 "\n", name, value);
}

/* `labels` is empty, or what goes between the braces. */
static void print_buckets(FILE *out, const char *name, const char *labels, const Histogram *histogram) {
    const char *comma = *labels ? "," : "", *open = *labels ? "{" : "", *close = *labels ? "}" : "";
    uint64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(HISTOGRAM_BOUNDS); i++) {
        count += histogram->counts[i];
        fprintf(out, "llm_%s_bucket{%s%sle=\"%g\"} %" PRIu64 "\n", name, labels, comma, HISTOGRAM_BOUNDS[i],
                count);
    }
    count += histogram->counts[COUNT_OF(HISTOGRAM_BOUNDS)];
    fprintf(out, "llm_%s_bucket{%s%sle=\"+Inf\"} %" PRIu64 "\n", name, labels, comma, count);
    fprintf(out, "llm_%s_sum%s%s%s %.6f\n", name, open, labels, close, histogram->sum);
    fprintf(out, "llm_%s_count%s%s%s %" PRIu64 "\n", name, open, labels, close, count);
}

static void print_histogram(FILE *out, const char *name, const Histogram *histogram, const char *help) {
    declare(out, "histogram", name, help);
    print_buckets(out, name, "", histogram);
}

/* ---- The whole ---- */

static void print_history(FILE *out, const Metrics *metrics) {
    declare(out, "counter", "requests_total", "Requests that have ended.");
    for (Outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        fprintf(out, "llm_requests_total{outcome=\"%s\"} %" PRIu64 "\n", OUTCOMES[outcome],
                metrics->requests[outcome]);
    print_number(out, "counter", "prompt_tokens_total", metrics->prompt_tokens, "Tokens of prompts.");
    print_number(out, "counter", "cached_prompt_tokens_total", metrics->cached_tokens,
                 "Tokens of prompts that came from a prefix cache.");
    print_number(out, "counter", "generated_tokens_total", metrics->generated_tokens, "Tokens of answers.");
    print_number(out, "counter", "failovers_total", metrics->failovers,
                 "Times that a request was replayed because its replica had gone.");
    print_number(out, "counter", "moved_requests_total", metrics->moved_requests,
                 "Times that a request was taken from a retiring replica.");
    print_number(out, "counter", "replicas_lost_total", metrics->replicas_lost,
                 "Replicas that died, froze or failed.");
    print_number(out, "counter", "poison_requests_total", metrics->poison_requests,
                 "Requests that were failed for bringing replicas down.");
    print_histogram(out, "queue_seconds", &metrics->queue, "From a request's arrival to its first replica.");
    print_histogram(out, "time_to_first_token_seconds", &metrics->first_token,
                    "From a request's arrival to its first new token.");
    print_histogram(out, "time_per_token_seconds", &metrics->token, "Between two tokens of an answer.");
    print_histogram(out, "request_seconds", &metrics->request,
                    "From a request's arrival to its answer's end.");
}

static void print_drafts(FILE *out, const Fleet *fleet) {
    print_number(out, "counter", "draft_tokens_total", fleet->drafts.drafted,
                 "Tokens that were guessed ahead, and checked.");
    print_number(out, "counter", "accepted_tokens_total", fleet->drafts.accepted, "Guesses that were right.");
}

static void print_present(FILE *out, const Router *router) {
    static const char *const STATES[] = {[WIRE__STATE__LOADING] = "loading",
                                         [WIRE__STATE__READY] = "ready",
                                         [WIRE__STATE__DRAINING] = "draining"};
    uint64_t replicas[COUNT_OF(STATES)] = {0}, running = 0, pages = 0, pages_used = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &router->fleet->replicas, link) {
        replicas[replica->report.state]++;
        running += (uint64_t)replica->running.count;
        pages += replica->prefixes.pages;
        pages_used += (uint64_t)replica->report.kv_pages_used;
    }
    declare(out, "gauge", "replicas", "Replicas that have joined.");
    for (size_t state = 0; state < COUNT_OF(STATES); state++)
        fprintf(out, "llm_replicas{state=\"%s\"} %" PRIu64 "\n", STATES[state], replicas[state]);
    print_number(out, "gauge", "requests_waiting", (uint64_t)router_waiting(router),
                 "Requests that are not on a replica.");
    print_number(out, "gauge", "requests_running", running, "Requests that are on a replica.");
    print_number(out, "gauge", "kv_cache_tokens", pages * PAGE_TOKENS, "The size of all KV caches.");
    print_number(out, "gauge", "kv_cache_used_tokens", pages_used * PAGE_TOKENS,
                 "The part of the KV caches that running requests hold.");
}

/* ---- By model and by replica ---- */

typedef struct {
    char text[sizeof "model=\"\"" + 2 * (size_t)MODEL_NAME_BYTES];
} ModelLabel;

/* The name and never the path, since this page needs no key. A name has no control character. */
static ModelLabel label_model(const ServedModel *served) {
    ModelLabel label = {"model=\""};
    char *end = label.text + strlen(label.text);
    for (const char *at = served->name; *at; at++) {
        if (*at == '"' || *at == '\\')
            *end++ = '\\';
        *end++ = *at;
    }
    *end = '"';
    return label;
}

typedef struct {
    const char *type, *name, *help;
} Series;

static const Series OF_MODELS[] = {
    {"gauge", "model_replicas_ready", "A model's replicas that take its new requests."},
    {"gauge", "model_requests_waiting", "A model's requests that are not on a replica."},
    {"gauge", "model_requests_running", "A model's requests that are on a replica."},
    {"counter", "model_prompt_tokens_total", "Tokens of a model's prompts."},
    {"counter", "model_generated_tokens_total", "Tokens of a model's answers."},
};

static uint64_t measure_model(const ServedModel *served, size_t series) {
    uint64_t ready = 0, waiting = (uint64_t)served_waiting(served);
    const Replica *replica;
    TAILQ_FOREACH(replica, &served->current->replicas, pool_link) {
        ready += replica_is_open(replica) && replica->retirement == RETIREMENT_NONE;
    }
    uint64_t values[COUNT_OF(OF_MODELS)] = {ready, waiting, (uint64_t)served->job_count - waiting,
                                            served->metrics.prompt_tokens, served->metrics.generated_tokens};
    return values[series];
}

static void print_models(FILE *out, const Catalog *catalog) {
    const ServedModel *served;
    for (size_t i = 0; i < COUNT_OF(OF_MODELS); i++) {
        declare(out, OF_MODELS[i].type, OF_MODELS[i].name, OF_MODELS[i].help);
        TAILQ_FOREACH(served, &catalog->models, link) {
            fprintf(out, "llm_%s{%s} %" PRIu64 "\n", OF_MODELS[i].name, label_model(served).text,
                    measure_model(served, i));
        }
    }
    declare(out, "counter", "model_requests_total", "A model's requests that have ended.");
    TAILQ_FOREACH(served, &catalog->models, link) {
        for (Outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
            fprintf(out, "llm_model_requests_total{%s,outcome=\"%s\"} %" PRIu64 "\n",
                    label_model(served).text, OUTCOMES[outcome], served->metrics.requests[outcome]);
    }
    declare(out, "histogram", "model_time_to_first_token_seconds", "From arrival to the first new token.");
    TAILQ_FOREACH(served, &catalog->models, link) {
        print_buckets(out, "model_time_to_first_token_seconds", label_model(served).text,
                      &served->metrics.first_token);
    }
    declare(out, "histogram", "model_request_seconds", "From arrival to the answer's end.");
    TAILQ_FOREACH(served, &catalog->models, link) {
        print_buckets(out, "model_request_seconds", label_model(served).text, &served->metrics.request);
    }
}

static const Series OF_REPLICAS[] = {
    {"gauge", "replica_requests_running", "Requests that are on a replica."},
    {"gauge", "replica_kv_cache_tokens", "The size of a replica's KV cache."},
    {"gauge", "replica_kv_cache_used_tokens", "The part of it that running requests hold."},
    {"counter", "replica_generated_tokens_total", "Tokens of answers that a replica has given."},
};

static uint64_t measure_replica(const Replica *replica, size_t series) {
    uint64_t values[COUNT_OF(OF_REPLICAS)] = {
        (uint64_t)replica->running.count, replica->prefixes.pages * PAGE_TOKENS,
        (uint64_t)replica->report.kv_pages_used * PAGE_TOKENS, replica->generated_tokens};
    return values[series];
}

static void print_replicas(FILE *out, const Fleet *fleet) {
    for (size_t i = 0; i < COUNT_OF(OF_REPLICAS); i++) {
        declare(out, OF_REPLICAS[i].type, OF_REPLICAS[i].name, OF_REPLICAS[i].help);
        const Replica *replica = TAILQ_FIRST(&fleet->replicas);
        for (int shown = 0; replica && shown < MOST_SHOWN_REPLICAS;
             shown++, replica = TAILQ_NEXT(replica, link))
            fprintf(out, "llm_%s{%s,replica=\"%" PRIu64 "\"} %" PRIu64 "\n", OF_REPLICAS[i].name,
                    label_model(replica->pool->served).text, replica->id, measure_replica(replica, i));
    }
}

bool metrics_render(const Router *router, Bytes *out, Error *err) {
    *out = (Bytes){0};
    FILE *stream = open_memstream(&out->data, &out->size);
    if (!stream)
        return error_no_memory(err);
    print_present(stream, router);
    print_history(stream, &router->metrics);
    print_drafts(stream, router->fleet);
    print_models(stream, &router->fleet->catalog);
    print_replicas(stream, router->fleet);
    bool failed = ferror(stream);
    if (fclose(stream) == 0 && !failed)
        return true;
    free(out->data);
    *out = (Bytes){0};
    return error_no_memory(err);
}
