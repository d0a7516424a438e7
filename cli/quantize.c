#include "cli/commands.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/progress.h"
#include "common/clock.h"
#include "common/host/host.h"
#include "common/log.h"
#include "gguf/find.h"
#include "quantizer/quantizer.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 512, FEWEST_TOKENS = 128, MOST_TOKENS = 1 << 20 };

typedef enum { METHOD_AWQ } Method;

typedef struct {
    const char *out, *calibration;
    Method method;
    int calibration_tokens;
} QuantizeOptions;

static const Choice METHODS[] = {{"awq", METHOD_AWQ}, {NULL, 0}};

static const Option OPTIONS[] = {
    {.name = "out",
     OPTION_FIELD(QuantizeOptions, out),
     .kind = OPTION_BORROWED,
     .positional = true,
     .placeholder = "OUT",
     .help = "a new or empty folder, or one that the same command left unfinished"},
    {.name = "method",
     OPTION_FIELD(QuantizeOptions, method),
     .kind = OPTION_CHOICE,
     .choices = METHODS,
     .initial = "awq",
     .placeholder = "NAME",
     .help = "how to quantize"},
    {.name = "calibration",
     OPTION_FIELD(QuantizeOptions, calibration),
     .kind = OPTION_BORROWED,
     .placeholder = "FILE",
     .help = "plain text like that which the model will see; - is stdin"},
    {.name = "calibration-tokens",
     OPTION_FIELD(QuantizeOptions, calibration_tokens),
     .kind = OPTION_INT,
     .min = FEWEST_TOKENS,
     .max = MOST_TOKENS,
     .initial = "16384",
     .placeholder = "N",
     .help = "the most to use of it"},
};

/* Keeps windows from all over a text that is longer than `most`. */
static void thin_out(TokenIds *tokens, size_t window, size_t most) {
    if (tokens->count <= most)
        return;
    size_t windows = CEIL_DIV(most, window), spare = tokens->count - most;
    for (size_t i = 1; i < windows; i++)
        memmove(tokens->ids + i * window, tokens->ids + i * window + spare * i / (windows - 1),
                MIN(window, most - i * window) * sizeof *tokens->ids);
    tokens->count = most;
}

static bool read_calibration(const Settings *settings, const QuantizeOptions *options, Quantizing *job,
                             TokenIds *tokens, Error *err) {
    const Model *model = checkpoint_model(job->checkpoint);
    if (!input_read_tokens(settings, options->calibration, tokens, err))
        return false;
    if (tokens->count < FEWEST_TOKENS)
        return error_input(
            err, "%s has %zu tokens, too few to calibrate on. Give %d at least, and thousands if you can",
            input_name(options->calibration), tokens->count, FEWEST_TOKENS);
    job->window = MIN(model->context, WINDOW);
    thin_out(tokens, (size_t)job->window, (size_t)options->calibration_tokens);
    job->tokens = tokens->ids;
    job->token_count = (int)tokens->count;
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= model->vocabulary)
            return error_input(
                err,
                "the tokenizer in %s gives the id %d, but the model has %d tokens. Are they of one model?",
                job->from, tokens->ids[i], model->vocabulary);
    return true;
}

typedef struct {
    int layers;
    bool quiet;
    double start, first_share; /* when it was first told, or 0 */
} Pace;

static bool show_progress(void *context, double share, Error *err) {
    Pace *pace = context;
    double now = clock_seconds();
    int layer = MIN((int)(share * pace->layers + 1e-9) + 1, pace->layers);
    if (pace->start == 0) {
        *pace = (Pace){pace->layers, pace->quiet, now, share};
        if (share > 0 && !pace->quiet)
            log_line("resuming at layer %d of %d", layer, pace->layers);
    }
    char activity[96];
    int length = snprintf(activity, sizeof activity, "quantizing layer %d of %d", layer, pace->layers);
    if (share > pace->first_share) {
        double left = (now - pace->start) * (1 - share) / (share - pace->first_share);
        snprintf(activity + length, sizeof activity - (size_t)length, ", about %.0f %s left",
                 left < 100 ? MAX(left, 1) : left / 60, left < 100 ? "s" : "min");
    }
    progress_show(activity, share);
    return interrupt_check(err);
}

static bool run_job(const Settings *settings, Quantizing job, Error *err) {
    interrupt_catch();
    signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size then fails as a full disk does */
    double start = clock_seconds();
    Pace pace = {.layers = checkpoint_model(job.checkpoint)->layer_count, .quiet = settings->quiet};
    job.progress = (Progress){&pace, show_progress};
    job.pool = pool_create(settings->threads ? settings->threads : host_usable_cores(""), err);
    bool ok = job.pool && quantizer_run(&job, err);
    progress_clear();
    if (ok && !settings->quiet)
        log_line("saved 4-bit AWQ in groups of %d, calibrated on %d tokens, in %s after %.1f s",
                 job.group_size, job.token_count, job.to, clock_seconds() - start);
    pool_destroy(job.pool);
    return ok;
}

static bool quantize(const Settings *settings, const void *values, Error *err) {
    const QuantizeOptions *options = values;
    if (!options->out || !options->out[0])
        return error_input(err, "no folder to save in is given: `llm-cluster quantize MODEL OUT`");
    if (!options->calibration)
        return error_input(err, "AWQ needs a text to calibrate on. Give --calibration FILE");
    ModelPaths paths;
    Path gguf;
    if (!input_find_model(settings, &paths, err) || !gguf_find(paths.base.text, &gguf, err))
        return false;
    if (gguf.text[0])
        return error_input(err,
                           "%s is GGUF, which `quantize` does not take. Give the folder that it was "
                           "converted from, or one that `reshard` saved from it",
                           gguf.text);
    Checkpoint *checkpoint = checkpoint_open_adapted(&paths, err);
    Quantizing job = {.checkpoint = checkpoint,
                      .from = paths.base.text,
                      .to = options->out,
                      .group_size = settings->group_size};
    TokenIds tokens = {0};
    bool ok = checkpoint && quantizer_choose_group_size(checkpoint_model(checkpoint), &job.group_size, err) &&
              read_calibration(settings, options, &job, &tokens, err) && run_job(settings, job, err);
    free(tokens.ids);
    checkpoint_close(checkpoint);
    return ok;
}

const Command QUANTIZE_COMMAND = {
    .name = "quantize",
    .brief = "save a model in 4-bit AWQ, calibrated on a text",
    .usage = {.name = "llm-cluster quantize",
              .summary = "Saves a model in the standard AWQ layout, with scales and clipping that suit a "
                         "text. It holds one\n"
                         "layer at a time, and the same command goes on from where it was stopped.",
              .example =
                  "llm-cluster quantize /models/llama /models/llama-awq --method awq --calibration book.txt",
              .settings = SETTINGS_OF_MODEL | SETTING_BIT(SETTING_GROUP_SIZE) | SETTING_BIT(SETTING_THREADS),
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(QuantizeOptions),
    .run = quantize,
};
