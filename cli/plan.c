#include "checkpoint/adapter/adapter.h"
#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "cli/launch/hosts.h"
#include "cli/output.h"
#include "cli/site.h"
#include "common/file.h"
#include "common/host/host.h"
#include "common/log.h"
#include "engine/advice.h"
#include "gguf/find.h"
#include "model/precision.h"
#include "text/tokenizer/compare.h"

#include <stdlib.h>

typedef struct {
    SiteOptions site;
    bool json;
} PlanOptions;

static const Option OPTIONS[] = {
    {.name = "hosts",
     OPTION_FIELD(PlanOptions, site.hosts),
     .kind = OPTION_INT,
     .min = 1,
     .max = MAX_HOSTS,
     .placeholder = "N",
     .help = "plan for N hosts that share the ranks evenly"},
    {.name = "host-memory",
     OPTION_FIELD(PlanOptions, site.host_memory),
     .kind = OPTION_BORROWED,
     .placeholder = "SIZES",
     .help = "what each host has free: 64G, or 64G,32G (default: as here)"},
    {.name = "gpu-memory",
     OPTION_FIELD(PlanOptions, site.gpu_memory),
     .kind = OPTION_BORROWED,
     .placeholder = "SIZES",
     .help = "plan for a GPU a rank, of this size on each host: 80G, or 80G,40G"},
    OPTION_JSON(PlanOptions),
};

/* The files know better than the config which types they hold, so their headers are read if they are there.
 * A GGUF file has no config apart from them. */
static bool read_base(const char *folder, Model *out, bool *from_files, Error *err) {
    Path gguf;
    if (!gguf_find(folder, &gguf, err))
        return false;
    Checkpoint *checkpoint = checkpoint_open(folder, err);
    *from_files = checkpoint;
    if (checkpoint)
        *out = *checkpoint_model(checkpoint);
    checkpoint_close(checkpoint);
    return *from_files || (!gguf.text[0] && checkpoint_read_config(folder, out, err));
}

/* An adapter can add tokens, and untie the head. */
static bool adapt(const char *folder, Dtype dtype, Model *model, Error *err) {
    Adapter *adapter = adapter_open(folder, model, err);
    bool ok = adapter && adapter_check_dtype(folder, model, dtype, err);
    adapter_close(adapter);
    return ok;
}

static bool read_model(const ModelPaths *paths, Dtype dtype, Model *out, bool *from_files, Error *err) {
    return read_base(paths->base.text, out, from_files, err) &&
           (!paths->adapter.text[0] || adapt(paths->adapter.text, dtype, out, err));
}

typedef struct {
    Budget budget;
    Fit fit;
    bool from_files;
    Error refusal; /* if it does not fit */
} Verdict;

/* A folder that holds only a config has no tokenizer to compare. */
static bool add_draft(const char *name, const ModelPaths *target, Verdict *verdict, Error *err) {
    ModelPaths own;
    Model draft;
    bool from_files;
    if (!model_paths_find(name, "", &own, err) || !read_model(&own, DTYPE_AUTO, &draft, &from_files, err) ||
        (from_files && verdict->from_files &&
         !tokenizer_check_draft((TokenizerSource){target->base.text, target->adapter.text},
                                (TokenizerSource){own.base.text, own.adapter.text}, err)))
        return error_context(err, "--draft-model %s", name);
    verdict->budget.draft = budget_draft_room(&verdict->budget, &draft);
    return true;
}

typedef struct {
    uint64_t weights, cache, state, draft, work, total;
} Holding;

static Holding holding_of(const Verdict *verdict, int rank) {
    Need need = budget_need(&verdict->budget, &verdict->fit, rank);
    const Limits *limits = &verdict->fit.limits;
    return (Holding){need.weights, need_cache_bytes(&need, limits), need.state,
                     need.draft,   need_work_bytes(&need, limits),  need_total_bytes(&need, limits)};
}

static const char *device_of(const Budget *budget) {
    return budget->ranks->gpu.present ? "cuda" : "cpu";
}

static json_t *describe_rank(const Verdict *verdict, int rank) {
    const Shard *shard = &verdict->fit.plan.shards[rank];
    Holding holding = holding_of(verdict, rank);
    Range heads = shard_heads(verdict->budget.model, shard);
    json_t *object =
        json_pack("{s:i, s:o, s:i, s:i, s:i, s:i, s:i, s:I, s:I, s:I}", "rank", rank, "host",
                  output_string(verdict->budget.ranks[rank].host_name), "stage", shard->stage, "first_layer",
                  shard->layers.begin, "layer_count", shard->layers.count, "first_head", heads.begin,
                  "head_count", heads.count, "weight_bytes", (json_int_t)holding.weights, "kv_bytes",
                  (json_int_t)holding.cache, "work_bytes", (json_int_t)holding.work);
    if (verdict->fit.limits.state_slots)
        output_set(&object, "state_bytes", json_integer((json_int_t)holding.state));
    if (verdict->fit.limits.draft_pages)
        output_set(&object, "draft_bytes", json_integer((json_int_t)holding.draft));
    return object;
}

static json_t *describe(const Verdict *verdict) {
    const Fit *fit = &verdict->fit;
    json_t *object = json_pack("{s:b, s:i, s:i, s:s, s:s, s:b}", "fits", fit->fits, "tp", fit->plan.tp, "pp",
                               fit->plan.pp, "dtype", dtype_name(verdict->budget.dtype), "device",
                               device_of(&verdict->budget), "from_config_alone", !verdict->from_files);
    output_set(&object, "kv_tokens", json_integer((json_int_t)fit->limits.kv_pages * PAGE_TOKENS));
    if (fit->limits.window_pages)
        output_set(&object, "window_kv_tokens",
                   json_integer((json_int_t)fit->limits.window_pages * PAGE_TOKENS));
    if (fit->limits.state_slots) {
        output_set(&object, "state_slots", json_integer(fit->limits.state_slots));
        output_set(&object, "max_requests", json_integer(fit->limits.max_requests));
    }
    if (fit->limits.draft_pages)
        output_set(&object, "draft_model",
                   json_pack("{s:s, s:I, s:i}", "dtype", dtype_name(verdict->budget.draft.dtype),
                             "weight_bytes", (json_int_t)verdict->budget.draft.weights, "kv_tokens",
                             fit->limits.draft_pages * PAGE_TOKENS));
    if (fit->fits) {
        output_set(&object, "max_context", json_integer(fit->limits.max_context));
        output_set(&object, "max_batch_tokens", json_integer(fit->limits.max_batch_tokens));
    } else {
        output_set(&object, "reason", output_string(verdict->refusal.message));
    }
    json_t *ranks = json_array();
    for (int rank = 0; rank < fit->plan.ranks; rank++)
        output_append(&ranks, describe_rank(verdict, rank));
    output_set(&object, "ranks", ranks);
    return object;
}

static void print_table(const Verdict *verdict) {
    const Budget *budget = &verdict->budget;
    const Fit *fit = &verdict->fit;
    printf("%s in %s on %s: ranks %d, tp %d, pp %d%s\n\n", budget->model->family->model_type,
           dtype_name(budget->dtype), device_of(budget), budget->rank_count, fit->plan.tp, fit->plan.pp,
           verdict->from_files ? "" : " (from the config alone)");
    printf("%4s %5s %8s %8s %10s %10s", "rank", "stage", "layers", "heads", "weights", "KV cache");
    if (fit->limits.state_slots)
        printf(" %10s", "state");
    if (fit->limits.draft_pages)
        printf(" %10s", "draft");
    printf(" %10s %10s  %s\n", "work", "total", "host");
    for (int rank = 0; rank < fit->plan.ranks; rank++) {
        const Shard *shard = &fit->plan.shards[rank];
        Holding holding = holding_of(verdict, rank);
        printf("%4d %5d", rank, shard->stage);
        output_span(shard->layers.begin, shard->layers.count);
        Range heads = shard_heads(budget->model, shard);
        output_span(heads.begin, heads.count);
        printf(" %10s %10s", size_text(holding.weights).text, size_text(holding.cache).text);
        if (fit->limits.state_slots)
            printf(" %10s", size_text(holding.state).text);
        if (fit->limits.draft_pages)
            printf(" %10s", size_text(holding.draft).text);
        printf(" %10s %10s  %s\n", size_text(holding.work).text, size_text(holding.total).text,
               budget->ranks[rank].host_name);
    }
    if (!fit->fits) {
        printf("\nT%s\n", verdict->refusal.message + 1);
        return;
    }
    printf("\nThe model fits, with a context of %d tokens", fit->limits.max_context);
    if (fit->limits.max_context < budget->model->context)
        printf(" of its %d", budget->model->context);
    printf(" and a KV cache of %d.\n", fit->limits.kv_pages * PAGE_TOKENS);
    if (fit->limits.window_pages)
        printf("Layers with a window hold each request's last %d tokens, and %d in all.\n",
               fit->limits.window, fit->limits.window_pages * PAGE_TOKENS);
    if (fit->limits.state_slots)
        printf("Recurrent state has %d slots: %d for requests and %d for the prefix cache.\n",
               fit->limits.state_slots, fit->limits.max_requests,
               fit->limits.state_slots - fit->limits.max_requests);
    if (fit->limits.draft_pages)
        printf("The draft model has %s of %s weights, and a KV cache of %d tokens.\n",
               size_text(budget->draft.weights).text, dtype_name(budget->draft.dtype),
               fit->limits.draft_pages * PAGE_TOKENS);
}

/* --memory is taken at its word here, but a worker also looks at its host. */
static void warn_if_not_here(const Verdict *verdict, const Settings *settings, const SiteOptions *options) {
    const RankResources *last = &verdict->budget.ranks[verdict->budget.rank_count - 1];
    if (!settings->memory || !verdict->fit.fits || options->host_memory || last->host > 0 ||
        last->gpu.present)
        return;
    uint64_t needed = verdict->budget.draft.weights, here = host_free_memory("");
    for (int rank = 0; rank < verdict->budget.rank_count; rank++)
        needed += holding_of(verdict, rank).weights;
    if (needed > here)
        log_line("warning: it fits --memory, but not this host, which has %s free", size_text(here).text);
}

static bool show_plan(const Settings *settings, const void *values, Error *err) {
    const PlanOptions *options = values;
    ModelPaths paths;
    Model model;
    Site site = {0};
    Verdict verdict = {0};
    Dtype dtype = settings->dtype;
    bool ok = model_paths_find(settings->model, settings->adapter, &paths, err) &&
              read_model(&paths, dtype, &model, &verdict.from_files, err) &&
              precision_choose(&model, &dtype, settings->group_size, err) &&
              site_describe(settings, &options->site, &site, err);
    if (ok) {
        model_extend_context(&model, settings->max_context);
        verdict.budget =
            (Budget){&model, dtype, site.ranks, site.rank_count, .wishes = budget_wishes(settings)};
        ok = (!settings->draft_model[0] || add_draft(settings->draft_model, &paths, &verdict, err)) &&
             budget_fit(&verdict.budget, &verdict.fit, err);
    }
    if (ok) {
        if (!verdict.fit.fits)
            advice_refuse(&verdict.budget, &verdict.fit, &verdict.refusal);
        if (site.assumed)
            log_line(
                "warning: other hosts are taken to be like this one. Describe them with --host-memory or "
                "--gpu-memory");
        warn_if_not_here(&verdict, settings, &options->site);
        if (options->json)
            ok = output_json(describe(&verdict), err);
        else
            print_table(&verdict);
    }
    plan_free(&verdict.fit.plan);
    free(site.ranks);
    return ok;
}

const Command PLAN_COMMAND = {
    .name = "plan",
    .brief = "show what each rank would hold, and whether it fits",
    .usage = {.name = "llm-cluster plan",
              .summary =
                  "Shows what each rank would hold, and whether it fits. It needs only the model's config.",
              .example = "llm-cluster plan /models/bloom -n 16 --hosts 2 --gpu-memory 40G --dtype int8",
              .settings = SETTING_SPAN(SETTING_MODEL, SETTING_DEVICE) |
                          SETTING_SPAN(SETTING_THREADS, SETTING_KV_TOKENS) |
                          SETTING_SPAN(SETTING_SPECULATE, SETTING_DRAFT_MODEL),
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(PlanOptions),
    .run = show_plan,
};
