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
static void look(LlmClient **client, Cluster *cluster) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = options.silence_timeout_ms = ANSWER_MS;
    options.key_text = cluster_client_key(cluster);
    if (!*client)
        *client = llm_connect(cluster_endpoint(cluster), &options, NULL);
    LlmStatus *status = *client ? llm_status(*client, NULL) : NULL;
    cluster_observe(cluster, status);
    llm_status_free(status);
}

/* SIGHUP and a first SIGTERM drain, and any other signal ends it at once. A terminal that closes may send
 * several SIGHUPs. */
static void supervise(CliSession *session, const Settings *settings) {
    if (!settings->quiet)
        log_line("serving at %s until Ctrl-C", settings->coordinator);
    Cluster *cluster = session->cluster;
    LlmClient *client = NULL;
    double last_look = clock_seconds();
    bool draining = false, terminated = false;
    for (; !draining || cluster_has_coordinator(cluster); poll(NULL, 0, TICK_MS)) {
        int number = interrupt_peek();
        if (number == SIGHUP || (number == SIGTERM && !terminated)) {
            interrupt_take(number);
            draining = true;
            terminated |= number == SIGTERM;
            cluster_drain(cluster);
        } else if (number) {
            break;
        }
        cluster_supervise(cluster);
        if (cluster_has_coordinator(cluster) && clock_seconds() >= last_look + LOOK_MS / 1000.0) {
            look(&client, cluster);
            last_look = clock_seconds();
        }
    }
    llm_close(client);
}

static bool serve(const Settings *settings, const void *options, Error *err) {
    (void)options;
    CliSession session = {0};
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
                  "whichever dies or freezes. SIGTERM and SIGHUP let the requests in flight end first. It\n"
                  "also reads the settings of TGI, SageMaker and DJL.",
              .example = "llm-cluster serve /models/bloom -n 16 --hostfile hostfile --dtype int8",
              .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_REPLICAS),
              .takes_aliases = true,
              .sagemaker_model = "/opt/ml/model"},
    .is_service = true,
    .run = serve,
};
