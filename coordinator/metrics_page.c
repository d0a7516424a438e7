#include "coordinator/metrics_page.h"

#include "common/tensor/maths.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void declare(FILE *out, const char *type, const char *name, const char *help) {
    fprintf(out, "# HELP llm_%s %s\n# TYPE llm_%s %s\n", name, help, name, type);
}

static void print_number(FILE *out, const char *type, const char *name, uint64_t value, const char *help) {
    declare(out, type, name, help);
    fprintf(out, "llm_%s %" PRIu64 "\n", name, value);
}

static void print_histogram(FILE *out, const char *name, const Histogram *histogram, const char *help) {
    declare(out, "histogram", name, help);
    uint64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(HISTOGRAM_BOUNDS); i++) {
        count += histogram->counts[i];
        fprintf(out, "llm_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, HISTOGRAM_BOUNDS[i], count);
    }
    count += histogram->counts[COUNT_OF(HISTOGRAM_BOUNDS)];
    fprintf(out, "llm_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    fprintf(out, "llm_%s_sum %.6f\nllm_%s_count %" PRIu64 "\n", name, histogram->sum, name, count);
}

static void print_history(FILE *out, const Metrics *metrics) {
    static const char *const OUTCOMES[OUTCOME_COUNT] = {"done", "cancelled", "failed", "refused"};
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
    print_number(out, "counter", "draft_tokens_total", fleet->draft_tokens,
                 "Tokens that were guessed ahead, and checked.");
    print_number(out, "counter", "accepted_tokens_total", fleet->accepted_tokens, "Guesses that were right.");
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

bool metrics_render(const Router *router, Bytes *out, Error *err) {
    *out = (Bytes){0};
    FILE *stream = open_memstream(&out->data, &out->size);
    if (!stream)
        return error_no_memory(err);
    print_present(stream, router);
    print_history(stream, &router->metrics);
    print_drafts(stream, router->fleet);
    bool failed = ferror(stream);
    if (fclose(stream) == 0 && !failed)
        return true;
    free(out->data);
    *out = (Bytes){0};
    return error_no_memory(err);
}
