#include "checkpoint/adapter/adapter.h"
#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "cli/forecast.h"
#include "cli/launch/hosts.h"
#include "cli/output.h"
#include "common/file.h"
#include "common/host/host.h"
#include "common/log.h"
#include "gguf/find.h"
#include "model/precision.h"
#include "text/tokenizer/compare.h"

#include <ctype.h>

enum { USUAL_MOST_GPUS = 8 }; /* on a host */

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
    {.name = "gpus-per-host",
     OPTION_FIELD(PlanOptions, site.gpus_per_host),
     .kind = OPTION_BORROWED,
     .placeholder = "N",
     .help = "the GPUs that each host has: 8, or 8,4 (default: as here, or a hostfile's slots)"},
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

/* A folder that holds only a config has no tokenizer to compare. `target` is NULL for such a one. */
static bool read_draft(const char *name, const ModelPaths *target, Model *out, Error *err) {
    ModelPaths own;
    bool from_files;
    if (!model_paths_find(name, "", &own, err) || !read_model(&own, DTYPE_AUTO, out, &from_files, err) ||
        (from_files && target &&
         !tokenizer_check_draft((TokenizerSource){target->base.text, target->adapter.text},
                                (TokenizerSource){own.base.text, own.adapter.text}, err)))
        return error_context(err, "--draft-model %s", name);
    return true;
}

typedef struct {
    uint64_t weights, cache, state, draft, work, total;
} Holding;

static Holding holding_of(const ReplicaForecast *replica, int rank) {
    Need need = budget_need(&replica->budget, &replica->fit, rank);
    const Limits *limits = &replica->fit.limits;
    return (Holding){need.weights, need_cache_bytes(&need, limits), need.state,
                     need.draft,   need_work_bytes(&need, limits),  need_total_bytes(&need, limits)};
}

static const char *device_of(const Budget *budget) {
    return budget->ranks->gpu.present ? "cuda" : "cpu";
}

static json_t *describe_rank(const ReplicaForecast *replica, int rank) {
    const Shard *shard = &replica->fit.plan.shards[rank];
    Holding holding = holding_of(replica, rank);
    Range heads = shard_heads(replica->budget.model, shard);
    json_t *object =
        json_pack("{s:i, s:o, s:i, s:i, s:i, s:i, s:i, s:I, s:I, s:I}", "rank", rank, "host",
                  output_string(replica->budget.ranks[rank].host_name), "stage", shard->stage, "first_layer",
                  shard->layers.begin, "layer_count", shard->layers.count, "first_head", heads.begin,
                  "head_count", heads.count, "weight_bytes", (json_int_t)holding.weights, "kv_bytes",
                  (json_int_t)holding.cache, "work_bytes", (json_int_t)holding.work);
    if (replica->fit.limits.state_slots)
        output_set(&object, "state_bytes", json_integer((json_int_t)holding.state));
    if (replica->fit.limits.draft_pages)
        output_set(&object, "draft_bytes", json_integer((json_int_t)holding.draft));
    return object;
}

/* The replica's ranks that are on the same host as `first`, which is the first of them. */
static Range ranks_of_host(const Budget *budget, int first) {
    Range ranks = {first, 0};
    while (first + ranks.count < budget->rank_count &&
           budget->ranks[first + ranks.count].host == budget->ranks[first].host)
        ranks.count++;
    return ranks;
}

static bool replica_fits(const Forecast *forecast, int number) {
    return forecast->replicas[number].fit.fits && !forecast->site.lacks_gpu[number];
}

static json_t *describe_replica(const Forecast *forecast, int number) {
    const Budget *budget = &forecast->replicas[number].budget;
    const Fit *fit = &forecast->replicas[number].fit;
    json_t *object = json_pack("{s:i, s:b, s:i, s:i}", "replica", number, "fits",
                               replica_fits(forecast, number), "tp", fit->plan.tp, "pp", fit->plan.pp);
    if (replica_fits(forecast, number)) {
        output_set(&object, "max_context", json_integer(fit->limits.max_context));
        output_set(&object, "kv_tokens", json_integer((json_int_t)fit->limits.kv_pages * PAGE_TOKENS));
    }
    json_t *hosts = json_array();
    for (int first = 0; first < budget->rank_count; first += ranks_of_host(budget, first).count) {
        const RankResources *rank = &budget->ranks[first];
        json_t *host = json_pack("{s:o, s:i}", "host", output_string(rank->host_name), "ranks",
                                 ranks_of_host(budget, first).count);
        if (rank->gpu.present)
            output_set(&host, "first_gpu", json_integer(rank->gpu.number));
        output_append(&hosts, host);
    }
    output_set(&object, "hosts", hosts);
    return object;
}

static void describe_site(const Forecast *forecast, json_t **object) {
    const Site *site = &forecast->site;
    if (site->gpus.needed)
        output_set(object, "gpus_needed", json_integer(site->gpus.needed));
    if (site->gpus.available)
        output_set(object, "gpus_available", json_integer(site->gpus.available));
    json_t *replicas = json_array();
    for (int number = 0; number < site->replicas; number++)
        output_append(&replicas, describe_replica(forecast, number));
    output_set(object, "replicas", replicas);
}

/* The sizes and the ranks are the first replica's. */
static json_t *describe(const Forecast *forecast, bool from_files) {
    const ReplicaForecast *replica = forecast->replicas;
    const Fit *fit = &replica->fit;
    json_t *object = json_pack("{s:b, s:i, s:i, s:s, s:s, s:b}", "fits", forecast->fits, "tp", fit->plan.tp,
                               "pp", fit->plan.pp, "dtype", dtype_name(replica->budget.dtype), "device",
                               device_of(&replica->budget), "from_config_alone", !from_files);
    output_set(&object, "kv_tokens", json_integer((json_int_t)fit->limits.kv_pages * PAGE_TOKENS));
    if (fit->limits.window_pages)
        output_set(&object, "window_kv_tokens",
                   json_integer((json_int_t)fit->limits.window_pages * PAGE_TOKENS));
    if (fit->limits.state_slots)
        output_set(&object, "state_slots", json_integer(fit->limits.state_slots));
    output_set(&object, "max_requests", json_integer(fit->limits.max_requests));
    if (fit->limits.draft_pages)
        output_set(&object, "draft_model",
                   json_pack("{s:s, s:I, s:i}", "dtype", dtype_name(replica->budget.draft.dtype),
                             "weight_bytes", (json_int_t)replica->budget.draft.weights, "kv_tokens",
                             fit->limits.draft_pages * PAGE_TOKENS));
    if (forecast->fits) {
        output_set(&object, "max_context", json_integer(fit->limits.max_context));
        output_set(&object, "max_batch_tokens", json_integer(fit->limits.max_batch_tokens));
    } else {
        output_set(&object, "reason", output_string(forecast->refusal.message));
    }
    json_t *ranks = json_array();
    for (int rank = 0; rank < fit->plan.ranks; rank++)
        output_append(&ranks, describe_rank(replica, rank));
    output_set(&object, "ranks", ranks);
    describe_site(forecast, &object);
    return object;
}

static void print_table(const ReplicaForecast *replica, bool from_files) {
    const Budget *budget = &replica->budget;
    const Fit *fit = &replica->fit;
    printf("%s in %s on %s: ranks %d, tp %d, pp %d%s\n\n", budget->model->family->model_type,
           dtype_name(budget->dtype), device_of(budget), budget->rank_count, fit->plan.tp, fit->plan.pp,
           from_files ? "" : " (from the config alone)");
    printf("%4s %5s %8s %8s %10s %10s", "rank", "stage", "layers", "heads", "weights", "KV cache");
    if (fit->limits.state_slots)
        printf(" %10s", "state");
    if (fit->limits.draft_pages)
        printf(" %10s", "draft");
    printf(" %10s %10s  %s\n", "work", "total", "host");
    for (int rank = 0; rank < fit->plan.ranks; rank++) {
        const Shard *shard = &fit->plan.shards[rank];
        Holding holding = holding_of(replica, rank);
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
}

static const char *plural(int count) {
    return count == 1 ? "" : "s";
}

static void print_hosts(const Budget *budget) {
    for (int first = 0; first < budget->rank_count; first += ranks_of_host(budget, first).count) {
        const RankResources *rank = &budget->ranks[first];
        int count = ranks_of_host(budget, first).count;
        printf("%s%s ", first ? ", " : "", rank->host_name);
        if (!rank->gpu.present)
            printf("(%d rank%s)", count, plural(count));
        else if (count == 1)
            printf("(GPU %d)", rank->gpu.number);
        else
            printf("(GPUs %d-%d)", rank->gpu.number, rank->gpu.number + count - 1);
    }
}

static void print_replicas(const Forecast *forecast) {
    printf("\n%7s %4s %4s %8s %10s  %s\n", "replica", "tp", "pp", "context", "KV tokens", "hosts");
    for (int number = 0; number < forecast->site.replicas; number++) {
        const Fit *fit = &forecast->replicas[number].fit;
        printf("%7d %4d %4d ", number, fit->plan.tp, fit->plan.pp);
        if (replica_fits(forecast, number))
            printf("%8d %10d  ", fit->limits.max_context, fit->limits.kv_pages * PAGE_TOKENS);
        else
            printf("%19s  ", "does not fit");
        print_hosts(&forecast->replicas[number].budget);
        putchar('\n');
    }
}

static void print_gpu_count(const Site *site) {
    const GpuCount *gpus = &site->gpus;
    printf("%d replica%s of %d rank%s take%s %d GPU%s", site->replicas, plural(site->replicas),
           site->rank_count, plural(site->rank_count), site->replicas == 1 ? "s" : "", gpus->needed,
           plural(gpus->needed));
    if (site->host_count > 1)
        printf(", up to %d on a host", gpus->most_on_a_host);
    if (gpus->available)
        printf(". There %s %d", gpus->available == 1 ? "is" : "are", gpus->available);
    printf(".\n");
}

static void print_limits(const ReplicaForecast *replica) {
    const Budget *budget = &replica->budget;
    const Fit *fit = &replica->fit;
    if (budget->ranks->gpu.present)
        printf("A step has up to %d tokens, and %d request%s can run at once.\n",
               fit->limits.max_batch_tokens, fit->limits.max_requests, plural(fit->limits.max_requests));
    printf("The model fits, with a context of %d tokens", fit->limits.max_context);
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

static void print_forecast(const Forecast *forecast, bool from_files) {
    print_table(forecast->replicas, from_files);
    if (forecast->site.replicas > 1)
        print_replicas(forecast);
    putchar('\n');
    if (forecast->site.gpus.needed)
        print_gpu_count(&forecast->site);
    if (forecast->fits)
        print_limits(forecast->replicas);
    else
        printf("%c%s\n", toupper((unsigned char)*forecast->refusal.message), forecast->refusal.message + 1);
}

/* --memory is taken at its word here, but a worker also looks at its host. */
static void warn_if_not_here(const ReplicaForecast *replica, const Settings *settings,
                             const SiteOptions *options) {
    const RankResources *last = &replica->budget.ranks[replica->budget.rank_count - 1];
    if (!settings->memory || !replica->fit.fits || options->host_memory || last->host > 0 ||
        last->gpu.present)
        return;
    uint64_t needed = replica->budget.draft.weights, here = host_free_memory("");
    for (int rank = 0; rank < replica->budget.rank_count; rank++)
        needed += holding_of(replica, rank).weights;
    if (needed > here)
        log_line("warning: it fits --memory, but not this host, which has %s free", size_text(here).text);
}

static void warn_of_guesses(const Site *site) {
    if (site->assumed)
        log_line("warning: other hosts are taken to be like this one. Describe them with --host-memory or "
                 "--gpu-memory");
    if (!site->gpus.available && site->gpus.most_on_a_host > USUAL_MOST_GPUS)
        log_line("warning: this takes %d GPUs on one host. Say how many each has with --gpus-per-host",
                 site->gpus.most_on_a_host);
}

static bool show_plan(const Settings *settings, const void *values, Error *err) {
    const PlanOptions *options = values;
    ModelPaths paths;
    Model model, draft;
    bool from_files;
    ForecastQuestion question = {settings, options->site, &model, settings->draft_model[0] ? &draft : NULL,
                                 settings->dtype};
    if (!model_paths_find(settings->model, settings->adapter, &paths, err) ||
        !read_model(&paths, question.dtype, &model, &from_files, err) ||
        !precision_choose(&model, &question.dtype, settings->group_size, err) ||
        (question.draft && !read_draft(settings->draft_model, from_files ? &paths : NULL, &draft, err)))
        return false;
    model_extend_context(&model, settings->max_context);
    Forecast forecast;
    bool ok = forecast_make(&question, &forecast, err);
    if (ok) {
        warn_of_guesses(&forecast.site);
        warn_if_not_here(forecast.replicas, settings, &options->site);
        if (options->json)
            ok = output_json(describe(&forecast, from_files), err);
        else
            print_forecast(&forecast, from_files);
    }
    forecast_free(&forecast);
    return ok;
}

const Command PLAN_COMMAND = {
    .name = "plan",
    .brief = "show what each rank would hold, and whether it fits",
    .usage = {.name = "llm-cluster plan",
              .summary =
                  "Shows what each rank would hold, and whether it fits. It needs only the model's config.",
              .example =
                  "llm-cluster plan /models/bloom --hosts 2 --gpus-per-host 8 --gpu-memory 40G --dtype int8",
              .settings = SETTING_SPAN(SETTING_MODEL, SETTING_DEVICE) |
                          SETTING_SPAN(SETTING_THREADS, SETTING_KV_TOKENS) |
                          SETTING_SPAN(SETTING_SPECULATE, SETTING_DRAFT_MODEL),
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(PlanOptions),
    .run = show_plan,
};
