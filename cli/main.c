#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/launch/keeper.h"
#include "cli/launch/words.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "common/log.h"
#include "common/settings/read.h"

#include <stdlib.h>
#include <string.h>

static const Command *const COMMANDS[] = {
    &RUN_COMMAND,    &GENERATE_COMMAND, &CHAT_COMMAND,   &SERVE_COMMAND,    &STATUS_COMMAND,
    &SCALE_COMMAND,  &LOAD_COMMAND,     &UNLOAD_COMMAND, &TOKENIZE_COMMAND, &PERPLEXITY_COMMAND,
    &BENCH_COMMAND,  &INSPECT_COMMAND,  &PLAN_COMMAND,   &RESHARD_COMMAND,  &QUANTIZE_COMMAND,
    &DOCTOR_COMMAND, &KEYGEN_COMMAND};

static void print_overview(FILE *out) {
    fputs("Usage: llm-cluster COMMAND [FLAG]...\n\n"
          "Serves a language model from many processes on many hosts.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "  %-12s%s\n", COMMANDS[i]->name, COMMANDS[i]->brief);
    fprintf(out,
            "\nEach command has --help, and `llm-cluster --version` gives the version.\n\nExample:\n  %s\n",
            RUN_COMMAND.usage.example);
}

static const Command *find_command(const char *name, Error *err) {
    Suggestion suggestion = {.name = name, .length = strlen(name)};
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i]->name) == 0)
            return COMMANDS[i];
        suggestion_offer(&suggestion, COMMANDS[i]->name);
    }
    if (suggestion.nearest)
        error_input(err, "unknown command \"%.80s\". Did you mean %s?", name, suggestion.nearest);
    else
        error_input(err, "unknown command \"%.80s\". See `llm-cluster --help`", name);
    return NULL;
}

/* Moves secret texts out of argv, which any user of the host can read, and into `copies`. */
static bool hide_secrets(const Usage *usage, void *options, Words *copies, Error *err) {
    for (size_t i = 0; i < usage->option_count; i++) {
        const Option *option = &usage->options[i];
        char **text = option->secret ? (char **)((char *)options + option->offset) : NULL;
        if (!text || !*text)
            continue;
        words_add(copies, "%s", *text);
        if (copies->incomplete)
            return error_no_memory(err);
        explicit_bzero(*text, strlen(*text));
        *text = copies->items[copies->count - 1];
    }
    return true;
}

static bool run_command(const Command *command, int argc, char **argv, void *options, Error *err) {
    const Usage *usage = &command->usage;
    Settings settings;
    if ((command->is_service && !log_never_block(err)) ||
        !settings_read(usage, argc, argv, &settings, options, err))
        return false;
    if (settings.help)
        return settings_print_help(usage) == 0;
    bool starts_cluster = usage->settings & SETTING_BIT(SETTING_STEP_TIMEOUT) && settings.model[0];
    if (starts_cluster)
        settings_log(usage, &settings);
    else
        settings_warn(usage, &settings);
    progress_set_quiet(settings.quiet);
    Words secrets = {0};
    bool ok = hide_secrets(usage, options, &secrets, err) && command->run(&settings, options, err);
    words_free(&secrets);
    return ok;
}

/* `argv` starts at the command's name. */
static bool dispatch(int argc, char **argv, Error *err) {
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 || strcmp(argv[0], "help") == 0) {
        print_overview(stdout);
        return true;
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("llm-cluster " LLM_VERSION);
        return true;
    }
    const Command *command = find_command(argv[0], err);
    if (!command)
        return false;
    void *options = calloc(1, MAX(command->options_size, 1));
    bool ok = options ? run_command(command, argc, argv, options, err) : error_no_memory(err);
    free(options);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return ERROR_INPUT;
    }
    if (strcmp(argv[1], KEEPER_FLAG) == 0)
        return keeper_main(argc - 2, argv + 2);
    Error err;
    if (dispatch(argc - 1, argv + 1, &err) && output_flush(&err))
        return 0;
    int status = output_failure(&err);
    log_flush();
    interrupt_pass_on();
    return status;
}
