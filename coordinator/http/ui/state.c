#include "coordinator/http/ui/state.h"

#include <inttypes.h>

static void write_text(Writer *out, const char *name, const char *text) {
    writer_format(out, "\"%s\":", name);
    writer_string(out, span_of(text));
    writer_text(out, ",");
}

static void write_rank(const Wire__Rank *rank, Writer *out) {
    writer_text(out, "{");
    write_text(out, "host", rank->host);
    writer_format(out,
                  "\"stage\":%d,\"threads\":%d,\"layers\":[%d,%d],\"heads\":[%d,%d],\"weights\":%" PRIu64
                  ",\"kv\":%" PRIu64 ",\"state\":%" PRIu64 "}",
                  rank->stage, rank->threads, rank->first_layer, rank->layer_count, rank->first_head,
                  rank->head_count, rank->weight_bytes, rank->kv_bytes, rank->state_bytes);
}

static const char *name_state(const Replica *replica) {
    if (replica->unreachable)
        return "lost";
    if (replica->retirement != RETIREMENT_NONE)
        return "retiring";
    Wire__State state = replica->report.state;
    return state == WIRE__STATE__READY ? "ready" : state == WIRE__STATE__LOADING ? "loading" : "draining";
}

static void write_replica(const Replica *replica, Writer *out) {
    const Wire__Description *description = replica->description;
    const Wire__Limits *limits = description->limits;
    double progress = replica->report.progress > 0 ? MIN(replica->report.progress, 1) : 0;
    writer_format(out, "{\"id\":%" PRIu64 ",", replica->id);
    write_text(out, "state", name_state(replica));
    write_text(out, "version", description->version);
    write_text(out, "family", description->family);
    write_text(out, "dtype", description->dtype);
    write_text(out, "device", description->device);
    writer_format(out,
                  "\"progress\":%.3f,\"requests\":%d,\"max_requests\":%d,\"context\":%d,\"kv_pages\":%d,"
                  "\"kv_pages_used\":%d,\"tp\":%d,\"pp\":%d,\"ranks\":[",
                  progress, replica->running.count, limits->max_requests, limits->max_context,
                  limits->kv_pages, replica->report.kv_pages_used, description->tp, description->pp);
    for (size_t i = 0; i < description->n_ranks; i++) {
        writer_text(out, i > 0 ? "," : "");
        write_rank(description->ranks[i], out);
    }
    writer_text(out, "]}");
}

static void write_model(const Fleet *fleet, const ServedModel *served, Writer *out) {
    writer_text(out, "{");
    write_text(out, "id", served_id(served));
    writer_format(out, "\"is_listed\":%s,\"waiting\":%d,\"replicas\":[", served->is_listed ? "true" : "false",
                  served_waiting(served));
    int count = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->pool->served != served)
            continue;
        writer_text(out, count++ > 0 ? "," : "");
        write_replica(replica, out);
    }
    writer_text(out, "]}");
}

void ui_write_state(const Router *router, const LoadHistory *history, Writer *out) {
    const Metrics *metrics = &router->metrics;
    writer_format(out,
                  "{\"version\":\"" LLM_VERSION "\",\"is_draining\":%s,\"done\":%" PRIu64
                  ",\"failed\":%" PRIu64 ",\"failovers\":%" PRIu64 ",\"models\":[",
                  router->draining ? "true" : "false", metrics->requests[OUTCOME_DONE],
                  metrics->requests[OUTCOME_FAILED], metrics->failovers);
    const ServedModel *served;
    TAILQ_FOREACH(served, &router->fleet->catalog.models, link) {
        write_model(router->fleet, served, out);
        writer_text(out, TAILQ_NEXT(served, link) ? "," : "");
    }
    writer_text(out, "],\"history\":");
    history_write(history, out);
    writer_text(out, "}");
}
