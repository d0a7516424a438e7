#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/session.h"
#include "common/log.h"

#include <poll.h>

enum { PROBE_MS = 200, TICK_MS = 100 };

/* Otherwise our replicas would join the other coordinator, and its replicas would pass for ours. */
static bool check_endpoint_is_free(const Settings *settings, Error *err) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = PROBE_MS;
    LlmClient *other = llm_connect(settings->coordinator, &options, NULL);
    if (!other)
        return true;
    llm_close(other);
    return error_input(err, "a coordinator is at %s already. Stop it, or give another --coordinator",
                       settings->coordinator);
}

static void supervise(Session *session, const Settings *settings) {
    if (!settings->quiet)
        log_line("serving at %s until Ctrl-C", settings->coordinator);
    for (Error signalled; interrupt_check(&signalled); poll(NULL, 0, TICK_MS))
        cluster_supervise(session->cluster);
}

static bool serve(const Settings *settings, const void *options, Error *err) {
    (void)options;
    Session session = {0};
    bool ok = check_endpoint_is_free(settings, err) && session_start(&session, settings, CLUSTER_PUBLIC, err);
    if (ok)
        supervise(&session, settings);
    session_close(&session);
    return ok;
}

const Command SERVE_COMMAND = {
    .name = "serve",
    .brief = "run a coordinator and replicas, and restart what dies",
    .usage = {.name = "llm-cluster serve",
              .summary =
                  "Runs a coordinator and replicas until Ctrl-C or SIGTERM. Once all have been ready, it\n"
                  "restarts whichever dies.",
              .example = "llm-cluster serve /models/bloom -n 16 --hostfile hostfile --dtype int8",
              .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_REPLICAS)},
    .run = serve,
};
