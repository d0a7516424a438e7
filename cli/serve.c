#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/session.h"
#include "common/clock.h"
#include "common/log.h"
#include "proto/endpoint.h"

#include <poll.h>
#include <signal.h>

enum { PROBE_MS = 200, TICK_MS = 100, LOOK_MS = 500, ANSWER_MS = 2000 };

/* Otherwise our replicas would join the other coordinator, and its replicas would pass for ours. */
static bool check_endpoint_is_free(const Settings *settings, Error *err) {
    if (!endpoint_parse(settings->coordinator, &(Endpoint){0}, err))
        return false;
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = PROBE_MS;
    LlmError cause;
    LlmClient *other = llm_connect(settings->coordinator, &options, &cause);
    if (!other && cause.kind != LLM_ERROR_INPUT) /* which is from one that has keys, or another version */
        return true;
    llm_close(other);
    return error_input(err, "a coordinator is at %s already. Stop it, or give another --coordinator",
                       settings->coordinator);
}

/* Asks who is alive, through a client that waits less than the session's. */
typedef struct {
    LlmClient *client;
    double last_look;
} Watch;

static void look(Watch *watch, Cluster *cluster) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = options.silence_timeout_ms = ANSWER_MS;
    options.key_text = cluster_client_key(cluster);
    if (!watch->client)
        watch->client = llm_connect(cluster_endpoint(cluster), &options, NULL);
    LlmStatus *status = watch->client ? llm_status(watch->client, NULL) : NULL;
    double now = clock_seconds(), longest = (LOOK_MS + ANSWER_MS) / 1000.0; /* more, and we were suspended */
    cluster_observe(cluster, status, MIN(now - watch->last_look, longest));
    watch->last_look = now;
    llm_status_free(status);
}

/* Any signal but a first SIGTERM ends it at once. */
static void supervise(Session *session, const Settings *settings) {
    if (!settings->quiet)
        log_line("serving at %s until Ctrl-C", settings->coordinator);
    Cluster *cluster = session->cluster;
    Watch watch = {.last_look = clock_seconds()};
    for (bool draining = false; !draining || cluster_has_coordinator(cluster); poll(NULL, 0, TICK_MS)) {
        if (!draining && interrupt_take(SIGTERM)) {
            draining = true;
            cluster_drain(cluster);
        } else if (!interrupt_check(&(Error){0})) {
            break;
        }
        cluster_supervise(cluster);
        if (cluster_has_coordinator(cluster) && clock_seconds() >= watch.last_look + LOOK_MS / 1000.0)
            look(&watch, cluster);
    }
    llm_close(watch.client);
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
                  "Runs a coordinator and replicas until Ctrl-C. Once all have been ready, it restarts\n"
                  "whichever dies or freezes. SIGTERM lets the requests in flight end first. It also reads\n"
                  "the settings of TGI, SageMaker and DJL.",
              .example = "llm-cluster serve /models/bloom -n 16 --hostfile hostfile --dtype int8",
              .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_REPLICAS),
              .takes_aliases = true,
              .sagemaker_model = "/opt/ml/model"},
    .run = serve,
};
