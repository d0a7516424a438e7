#include "cli/batch/batch.h"
#include "cli/commands.h"

static bool generate(const Settings *settings, const void *options, Error *err) {
    return batch_run(settings, options, session_connect, err);
}

const Command GENERATE_COMMAND = {
    .name = "generate",
    .brief = "send prompts to a running cluster",
    .usage = {.name = "llm-cluster generate",
              .summary = "Sends the prompts to a running cluster and prints the answers.",
              .example =
                  "llm-cluster generate --prompt \"Once upon a time\" --max-tokens 50 --temperature 0.8",
              .settings = SETTINGS_OF_REQUESTS,
              .options = PROMPT_OPTIONS,
              .option_count = PROMPT_OPTION_COUNT},
    .options_size = sizeof(PromptOptions),
    .run = generate,
};
