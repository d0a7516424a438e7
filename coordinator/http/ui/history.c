#include "coordinator/http/ui/history.h"

#include "common/clock.h"

#include <inttypes.h>
#include <math.h>

void history_advance(LoadHistory *history, const Router *router) {
    double now = clock_seconds();
    if (history->count > 0 &&
        floor(now) == floor(history->moments[(history->count - 1) % HISTORY_MOMENTS].time))
        return;
    LoadMoment moment = {.time = now,
                         .generated_tokens = router->metrics.generated_tokens,
                         .prompt_tokens = router->metrics.prompt_tokens,
                         .waiting = router_waiting(router)};
    double pages = 0, used = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &router->fleet->replicas, link) {
        moment.running += replica->running.count;
        pages += replica->description->limits->kv_pages;
        used += replica->report.kv_pages_used;
    }
    moment.kv_share = pages > 0 ? used / pages : 0;
    history->moments[history->count++ % HISTORY_MOMENTS] = moment;
}

void history_write(const LoadHistory *history, Writer *out) {
    size_t first = history->count - MIN(history->count, HISTORY_MOMENTS);
    writer_text(out, "[");
    for (size_t i = first; i < history->count; i++) {
        const LoadMoment *moment = &history->moments[i % HISTORY_MOMENTS];
        writer_format(out,
                      "%s{\"time\":%.2f,\"generated\":%" PRIu64 ",\"prompt\":%" PRIu64
                      ",\"running\":%d,\"waiting\":%d,\"kv\":%.4f}",
                      i > first ? "," : "", moment->time - history->moments[first % HISTORY_MOMENTS].time,
                      moment->generated_tokens, moment->prompt_tokens, moment->running, moment->waiting,
                      moment->kv_share);
    }
    writer_text(out, "]");
}
