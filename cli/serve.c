#include "cli/commands.h"
#include "cli/session.h"
#include "cli/supervisor/supervisor.h"
#include "common/log.h"
#include "proto/endpoint.h"

enum { PROBE_MS = 200 };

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

static bool serve(const Settings *settings, const void *options, Error *err) {
    (void)options;
    CliSession session = {0};
    bool ok = check_endpoint_is_free(settings, err) && session_start(&session, settings, CLUSTER_PUBLIC, err);
    if (ok && !settings->quiet)
        log_line("serving at %s until Ctrl-C", settings->coordinator);
    ok = ok && supervisor_run(session.cluster, settings, session.status, err);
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
              .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_REPLICAS) |
                          SETTING_BIT(SETTING_MIN_RANKS) | SETTING_BIT(SETTING_SERVED_MODEL_NAME),
              .takes_aliases = true,
              .sagemaker_model = "/opt/ml/model"},
    .is_service = true,
    .run = serve,
};
