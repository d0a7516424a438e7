#include "cli/batch/batch.h"
#include "cli/commands.h"

static bool start_private(CliSession *session, const Settings *settings, Error *err) {
    return session_start(session, settings, CLUSTER_PRIVATE, err);
}

static bool run(const Settings *settings, const void *options, Error *err) {
    return batch_run(settings, options, start_private, err);
}

const Command RUN_COMMAND = {
    .name = "run",
    .brief = "start a cluster, answer prompts and stop",
    .usage = {.name = "llm-cluster run",
              .summary = "Starts a private cluster, answers the prompts and stops it.",
              .example = "llm-cluster run /models/bloom -n 4 --prompt \"Once upon a time\" --max-tokens 50",
              .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_ANSWERS,
              .options = PROMPT_OPTIONS,
              .option_count = PROMPT_OPTION_COUNT},
    .options_size = sizeof(PromptOptions),
    .run = run,
};
