#include "checkpoint/checkpoint.h"
#include "checkpoint/saved/save.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/progress.h"
#include "common/clock.h"
#include "common/host/host.h"
#include "common/log.h"
#include "gguf/find.h"
#include "model/precision.h"
#include "text/adapted.h"

#include <signal.h>

typedef struct {
    const char *out;
} ReshardOptions;

static const Option OPTIONS[] = {{.name = "out",
                                  OPTION_FIELD(ReshardOptions, out),
                                  .kind = OPTION_BORROWED,
                                  .positional = true,
                                  .placeholder = "OUT",
                                  .help = "a new or empty folder"}};

static bool show_progress(void *context, double share, Error *err) {
    (void)context;
    progress_show("saving", share);
    return interrupt_check(err);
}

/* A GGUF file holds its tokenizer and its templates as keys. Any other model's are files, which are copied.
 */
static bool make_text_files(const ModelPaths *paths, TextFiles *out, Error *err) {
    Path gguf;
    return gguf_find(paths->base.text, &gguf, err) &&
           (!gguf.text[0] || text_files_read_adapted(paths->base.text, paths->adapter.text, out, err));
}

static bool save(const Settings *settings, const char *from, const TextFiles *made,
                 const Checkpoint *checkpoint, const char *to, Error *err) {
    Model model = *checkpoint_model(checkpoint);
    Dtype dtype = settings->dtype;
    if (!checkpoint_check_dtype(checkpoint, dtype, err) ||
        !precision_choose(&model, &dtype, settings->group_size, err))
        return false;
    PrecisionWarning precision = precision_warning(&model, dtype);
    if (precision.text[0])
        log_line("warning: %s", precision.text);
    interrupt_catch();
    signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size then fails as a full disk does */
    double start = clock_seconds();
    Companion companions[TEXT_MAX_FILES];
    for (int i = 0; i < made->count; i++)
        companions[i] = (Companion){made->files[i].name, made->files[i].content};
    Saving saving = {.from = from,
                     .adapter = checkpoint_adapter(checkpoint),
                     .to = to,
                     .companions = companions,
                     .companion_count = made->count,
                     .model = &model,
                     .source = checkpoint_source(checkpoint),
                     .tp = MAX(settings->tp, 1),
                     .pp = MAX(settings->pp, 1),
                     .dtype = settings->dtype,
                     .pool = pool_create(settings->threads ? settings->threads : host_usable_cores(""), err),
                     .progress = {.hear = show_progress}};
    bool ok = saving.pool && shards_save(&saving, err);
    progress_clear();
    if (ok && !settings->quiet)
        log_line("saved shards for tp %d, pp %d in %s after %.1f s", saving.tp, saving.pp, to,
                 clock_seconds() - start);
    pool_destroy(saving.pool);
    return ok;
}

static bool reshard(const Settings *settings, const void *values, Error *err) {
    const ReshardOptions *options = values;
    if (!options->out || !options->out[0])
        return error_input(err, "no folder to save in is given: `llm-cluster reshard MODEL OUT`");
    ModelPaths paths;
    Checkpoint *checkpoint =
        input_find_model(settings, &paths, err) ? checkpoint_open_adapted(&paths, err) : NULL;
    TextFiles made = {0};
    bool ok = checkpoint && make_text_files(&paths, &made, err) &&
              save(settings, paths.base.text, &made, checkpoint, options->out, err);
    text_files_free(&made);
    checkpoint_close(checkpoint);
    return ok;
}

const Command RESHARD_COMMAND = {
    .name = "reshard",
    .brief = "save a checkpoint as shards for a chosen degree and dtype",
    .usage = {.name = "llm-cluster reshard",
              .summary =
                  "Saves any checkpoint as shards with checksums, which load at any other degree too.\n"
                  "Here --tp and --pp default to 1, and --dtype auto keeps every weight as it is stored.",
              .example = "llm-cluster reshard /models/bloom /models/bloom-16 --tp 8 --pp 2 --dtype int8",
              .settings = SETTINGS_OF_MODEL | SETTING_SPAN(SETTING_TP, SETTING_GROUP_SIZE) |
                          SETTING_BIT(SETTING_THREADS),
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(ReshardOptions),
    .run = reshard,
};
