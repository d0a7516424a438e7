#include "coordinator/http/routes.h"

#include "coordinator/http/limits.h"
#include "coordinator/http/ui/files.h"
#include "coordinator/http/ui/state.h"
#include "coordinator/metrics.h"
#include "coordinator/metrics_page.h"
#include "text/quote.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Pages ---- */

static bool show_health(const HttpSite *site, Writer *out, Problem *problem) {
    if (!router_is_ready(site->router))
        return problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "%s",
                           site->router->draining ? "the server is stopping" : "no replica is ready");
    writer_text(out, "{\"status\":\"ok\"}");
    return true;
}

const Pool *route_find_pool(const HttpSite *site, const char *name, Problem *problem) {
    *problem = (Problem){.kind = PROBLEM_NO_MODEL, .parameter = "model"};
    const ServedModel *served = catalog_resolve(&site->router->fleet->catalog, name, &problem->error);
    const Pool *pool = served ? served_pool(served) : NULL;
    if (served && !pool)
        (void)problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "no replica has joined, so no model is known");
    return pool;
}

/* Writes those that are listed and known, with commas between. Returns how many. */
static int write_models(const HttpSite *site, void (*write)(const HttpSite *, const Pool *, Writer *),
                        Writer *out) {
    int count = 0;
    const ServedModel *served;
    TAILQ_FOREACH(served, &site->router->fleet->catalog.models, link) {
        const Pool *pool = served->is_listed ? served_pool(served) : NULL;
        if (pool) {
            writer_text(out, count++ ? "," : "");
            write(site, pool, out);
        }
    }
    return count;
}

static void write_id(const HttpSite *site, const Pool *pool, Writer *out) {
    (void)site;
    writer_string(out, span_of(pool_id(pool)));
}

static bool show_info(const HttpSite *site, Writer *out, Problem *problem) {
    const Pool *pool = route_find_pool(site, "", problem);
    if (!pool)
        return false;
    const Wire__Description *description = pool_description(pool);
    writer_text(out, "{\"model_id\":");
    write_id(site, pool, out);
    writer_text(out, ",\"served_models\":[");
    write_models(site, write_id, out);
    writer_text(out, "],\"model_dtype\":");
    writer_string(out, span_of(description->dtype));
    writer_text(out, ",\"model_device_type\":");
    writer_string(out, span_of(description->device));
    Wire__Limits limits = pool_limits(pool);
    writer_format(
        out,
        ",\"model_sha\":null,\"model_pipeline_tag\":\"text-generation\",\"max_concurrent_requests\":%d,"
        "\"max_input_tokens\":%d,\"max_total_tokens\":%d,\"max_batch_prefill_tokens\":%d,"
        "\"max_best_of\":1,\"max_stop_sequences\":%d,\"max_client_batch_size\":%d,"
        "\"router\":\"llm-cluster\",\"version\":\"" LLM_VERSION "\"}",
        limits.max_requests, limits.max_input_tokens, limits.max_context, limits.max_batch_tokens,
        WIRE_MAX_STOPS, HTTP_MAX_CHOICES);
    return true;
}

static void write_model(const HttpSite *site, const Pool *pool, Writer *out) {
    writer_text(out, "{\"id\":");
    write_id(site, pool, out);
    writer_format(out,
                  ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"llm-cluster\",\"max_model_len\":%d}",
                  site->started, pool_limits(pool).max_context);
}

static bool show_model(const HttpSite *site, Writer *out, Problem *problem) {
    const Pool *pool = route_find_pool(site, site->path + strlen("/v1/models/"), problem);
    if (pool)
        write_model(site, pool, out);
    return pool != NULL;
}

/* The list is empty once the last model has been unloaded, but not before the first is known. */
static bool show_models(const HttpSite *site, Writer *out, Problem *problem) {
    writer_text(out, "{\"object\":\"list\",\"data\":[");
    int count = write_models(site, write_model, out);
    writer_text(out, "]}");
    return count > 0 || route_find_pool(site, "", problem) || problem->kind == PROBLEM_NO_MODEL;
}

static bool show_ui_file(const HttpSite *site, Writer *out, Problem *problem) {
    (void)problem;
    const char *ending = strrchr(site->path, '.');
    writer_text(out, !ending ? UI_HTML : strcmp(ending, ".css") == 0 ? UI_CSS : UI_SCRIPT);
    return true;
}

static bool show_ui_state(const HttpSite *site, Writer *out, Problem *problem) {
    (void)problem;
    ui_write_state(site->router, &site->history, out);
    return true;
}

static bool show_metrics(const HttpSite *site, Writer *out, Problem *problem);

/* ---- The table ---- */

/* Probes and scrapers need no key, and nor does the page until it asks for data. */
static const Route ROUTES[] = {
    {"POST", "/v1/completions", .needs_key = true, .kind = QUERY_COMPLETION},
    {"POST", "/v1/chat/completions", .needs_key = true, .kind = QUERY_CHAT},
    {"POST", "/v1/responses", .needs_key = true, .kind = QUERY_RESPONSE},
    {"POST", "/v1/messages", .needs_key = true, .kind = QUERY_MESSAGE},
    {"POST", "/v1/messages/count_tokens", .needs_key = true, .kind = QUERY_COUNT_TOKENS},
    {"POST", "/generate", .needs_key = true, .kind = QUERY_GENERATE},
    {"POST", "/generate_stream", .needs_key = true, .kind = QUERY_GENERATE_STREAM},
    {"POST", "/", .needs_key = true, .kind = QUERY_ROOT},
    {"POST", "/invocations", .needs_key = true, .kind = QUERY_INVOCATION},
    {"POST", "/tokenize", .needs_key = true, .kind = QUERY_TOKENIZE},
    {"POST", "/detokenize", .needs_key = true, .kind = QUERY_DETOKENIZE},
    {"GET", "/v1/models", .needs_key = true, .show = show_models},
    {"GET", "/v1/models/*", .needs_key = true, .show = show_model},
    {"GET", "/info", .needs_key = true, .show = show_info},
    {"GET", "/", .show = show_health},
    {"GET", "/health", .show = show_health},
    {"GET", "/ping", .show = show_health},
    {"POST", "/ping", .show = show_health},
    {"GET", "/metrics", .show = show_metrics, .content_type = "text/plain; version=0.0.4; charset=utf-8"},
    {"GET", "/ui", .show = show_ui_file, .content_type = "text/html; charset=utf-8", .policy = UI_POLICY},
    {"GET", "/ui/page.css", .show = show_ui_file, .content_type = "text/css; charset=utf-8"},
    {"GET", "/ui/page.js", .show = show_ui_file, .content_type = "text/javascript; charset=utf-8"},
    {"GET", "/ui/state", .needs_key = true, .is_polled = true, .show = show_ui_state},
    {"other", "other", .needs_key = true},
};

_Static_assert(COUNT_OF(ROUTES) == ROUTE_COUNT, "the figures have a row for each route");

static const Route *const OTHER = &ROUTES[ROUTE_COUNT - 1];

static const Route *match(const char *method, const char *path) {
    for (const Route *route = ROUTES; route < OTHER; route++) {
        size_t fixed = strcspn(route->path, "*");
        if (strcmp(route->method, method) == 0 &&
            strncmp(route->path, path, fixed + !route->path[fixed]) == 0)
            return route;
    }
    return NULL;
}

Api route_api(const char *path) {
    if (span_starts_with(span_of(path), span_of("/v1/messages")))
        return API_ANTHROPIC;
    return span_starts_with(span_of(path), span_of("/v1/")) ? API_OPENAI : API_TGI;
}

const char *route_methods(const char *path) {
    if (match("GET", path))
        return match("POST", path) ? "GET, HEAD, POST" : "GET, HEAD";
    return match("POST", path) ? "POST" : "";
}

bool route_find(const char *method, const char *path, const Route **out, Problem *problem) {
    *out = match(strcmp(method, "HEAD") == 0 ? "GET" : method, path);
    if (*out)
        return true;
    *out = OTHER;
    Quoted shown = span_quote(span_of(path));
    if (*route_methods(path))
        return problem_set(problem, PROBLEM_BAD_METHOD, NULL, "%s takes only %s", shown.text,
                           route_methods(path));
    return problem_set(problem, PROBLEM_NO_ROUTE, NULL,
                       "there is no route %s. Text comes from /v1/chat/completions, /v1/completions, "
                       "/v1/responses, /v1/messages, /generate, "
                       "/generate_stream and /invocations",
                       shown.text);
}

/* ---- Figures ---- */

void route_count_reply(HttpSite *site, const Route *route, unsigned status) {
    ReplyCount *row = site->figures.replies[route - ROUTES];
    for (ReplyCount *entry = row; entry < row + ROUTE_MAX_STATUSES; entry++) {
        if (entry->status == status || entry->count == 0) {
            *entry = (ReplyCount){status, entry->count + 1};
            return;
        }
    }
}

static void write_figure(Writer *out, const char *name, const char *type, const char *help, uint64_t value) {
    writer_format(out, "# HELP %s %s\n# TYPE %s %s\n%s %" PRIu64 "\n", name, help, name, type, name, value);
}

static bool show_metrics(const HttpSite *site, Writer *out, Problem *problem) {
    Bytes text;
    if (!metrics_render(site->router, &text, &problem->error))
        return problem_no_memory(problem);
    writer_span(out, (Span){text.data, text.size});
    free(text.data);

    const HttpFigures *figures = &site->figures;
    write_figure(out, "llm_http_connections", "gauge", "Open HTTP connections.",
                 (uint64_t)figures->connections);
    write_figure(out, "llm_http_held_bytes", "gauge", "Bodies and unsent answers in memory.",
                 figures->held_bytes);
    write_figure(out, "llm_http_disconnects_total", "counter", "Requests whose client left before their end.",
                 figures->disconnects);
    write_figure(out, "llm_http_slow_readers_total", "counter", "Streams ended because nobody read them.",
                 figures->slow_readers);
    writer_text(out,
                "# HELP llm_http_replies_total HTTP replies begun.\n# TYPE llm_http_replies_total counter\n");
    for (size_t i = 0; i < ROUTE_COUNT; i++) {
        const ReplyCount *row = figures->replies[i];
        for (const ReplyCount *entry = row; entry < row + ROUTE_MAX_STATUSES && entry->count > 0; entry++)
            writer_format(out,
                          "llm_http_replies_total{method=\"%s\",route=\"%s\",status=\"%u\"} %" PRIu64 "\n",
                          ROUTES[i].method, ROUTES[i].path, entry->status, entry->count);
    }
    return true;
}
