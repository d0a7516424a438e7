#include "cli/site.h"

#include "cli/launch/hosts.h"
#include "common/host/host.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Settings *settings;
    Hosts hosts;
    int ranks;                                              /* in a replica */
    uint64_t host_memory[MAX_HOSTS], gpu_memory[MAX_HOSTS]; /* 0 where not given */
    Gpu gpus[MAX_GPUS];                                     /* of this host, if they are to be used */
    int gpu_count;
} Survey;

static bool parse_sizes(const char *flag, const char *list, int hosts, uint64_t *out, Error *err) {
    static const Option SIZE = {.kind = OPTION_SIZE, .size = sizeof *out};
    int count = 0;
    for (const char *at = list; at; count++) {
        char item[64];
        size_t length = strcspn(at, ",");
        snprintf(item, sizeof item, "%.*s", (int)MIN(length, sizeof item), at);
        if (!option_parse(&SIZE, item, &out[MIN(count, hosts - 1)], err))
            return error_context(err, "%s", flag);
        at = at[length] ? at + length + 1 : NULL;
    }
    if (count > 1 && count != hosts)
        return error_input(err, "%s has %d sizes for %d host%s. Give one size, or one for each host", flag,
                           count, hosts, hosts == 1 ? "" : "s");
    for (int host = count; count == 1 && host < hosts; host++)
        out[host] = out[0];
    return true;
}

static int count_items(const char *list) {
    int count = 1;
    for (; list && *list; list++)
        count += *list == ',';
    return count;
}

static bool find_gpus(Survey *survey, const SiteOptions *options, Error *err) {
    const Settings *settings = survey->settings;
    const char *obstacle = settings->device == DEVICE_CPU ? "--device cpu" : settings_cpu_only(settings);
    if (obstacle && (options->gpu_memory || settings->device == DEVICE_CUDA))
        return error_input(err, "%s is for the CPU alone, but %s asks for GPUs. Leave out one of them",
                           obstacle, options->gpu_memory ? "--gpu-memory" : "--device cuda");
    bool described = options->gpu_memory || (options->host_memory && settings->device == DEVICE_AUTO);
    if (!described && !obstacle)
        survey->gpu_count = gpus_list(survey->gpus);
    bool lacking = settings->device > DEVICE_CPU && !described && survey->gpu_count == 0;
    return !lacking || settings->memory ||
           error_input(err, "this host has no GPU to plan for. Describe them, as in --gpu-memory 80G");
}

/* Hosts with no names share the ranks of all replicas evenly. */
static bool find_hosts(Survey *survey, const SiteOptions *options, Error *err) {
    const Settings *settings = survey->settings;
    Hosts *hosts = &survey->hosts;
    if (settings->hostfile[0]) {
        if (options->hosts)
            return error_input(err, "--hosts and --hostfile both give the hosts. Leave out one of them");
        bool ok = hosts_read(settings->hostfile, hosts, err);
        survey->ranks = settings->ranks ? settings->ranks : hosts->slots;
        return ok;
    }
    int listed = MAX(count_items(options->host_memory), count_items(options->gpu_memory));
    int count = options->hosts ? options->hosts : MIN(listed, MAX_HOSTS);
    survey->ranks = settings->ranks ? settings->ranks
                    : settings->tp || settings->pp
                        ? MAX(settings->tp, 1) * MAX(settings->pp, 1)
                        : MAX(count * survey->gpu_count / settings->replicas, count);
    int total = MIN(survey->ranks, MAX_SLOTS) * settings->replicas;
    if (total < count)
        return error_input(err, "%d hosts need at least that many ranks, but there are %d. Raise -n", count,
                           total);
    hosts_use_local(hosts);
    for (int i = 0; count > 1 && i < count; i++) {
        hosts->items[i] = (Host){.slots = total / count + (i < total % count)};
        snprintf(hosts->items[i].name, sizeof hosts->items[i].name, "host-%d", i);
        hosts->count = count;
        hosts->slots = total;
    }
    return true;
}

static Gpu describe_gpu(const Survey *survey, int host, int number) {
    const Settings *settings = survey->settings;
    uint64_t size = survey->gpu_memory[host];
    Gpu gpu = {.present = true, .number = number, .free_bytes = size, .total_bytes = size};
    if (!size && settings->memory && (survey->gpu_count || settings->device > DEVICE_CPU))
        return (Gpu){.present = true, .number = number, .free_bytes = BUDGET_UNLIMITED};
    if (!size)
        gpu = survey->gpus[MIN(number, MAX_GPUS - 1)];
    gpu.free_bytes = gpu_free_once_open(gpu.free_bytes);
    return gpu;
}

static bool add_ranks(const Survey *survey, int host, Site *site, Error *err) {
    const Settings *settings = survey->settings;
    const Host *item = &survey->hosts.items[host];
    int own = hosts_count_ranks(&survey->hosts, host, (Range){0, survey->ranks});
    int all = hosts_count_ranks(&survey->hosts, host, (Range){0, survey->ranks * settings->replicas});
    if (survey->gpu_count && all > survey->gpu_count && !settings->memory)
        return error_input(err,
                           "%s would have %d ranks, but this host has %d GPU%s. Lower -n, describe other "
                           "GPUs with --gpu-memory, or use --device cpu",
                           item->name, all, survey->gpu_count, survey->gpu_count == 1 ? "" : "s");
    uint64_t memory = survey->host_memory[host];
    if (own && !memory && !settings->memory && !survey->gpu_memory[host]) {
        memory = host_free_memory("");
        site->assumed |= !item->is_local;
    }
    for (int i = 0; i < own; i++) {
        RankResources *rank = &site->ranks[site->rank_count++];
        *rank = (RankResources){
            .host = host,
            .threads = settings->threads ? settings->threads : MAX(host_usable_cores("") / all, 1),
            .free_bytes = memory ? memory / (uint64_t)all * (uint64_t)own : BUDGET_UNLIMITED,
            .shared = all > own,
            .gpu = describe_gpu(survey, host, i)};
        snprintf(rank->host_name, sizeof rank->host_name, "%.63s", item->name);
    }
    return true;
}

static bool place_ranks(Survey *survey, const SiteOptions *options, Site *out, Error *err) {
    int limit = settings_option(SETTING_RANKS)->max, hosts = survey->hosts.count;
    if (survey->ranks > limit)
        return error_input(err, "%d ranks are over the limit of %d. Give -n", survey->ranks, limit);
    if (!parse_sizes("--host-memory", options->host_memory, hosts, survey->host_memory, err) ||
        !parse_sizes("--gpu-memory", options->gpu_memory, hosts, survey->gpu_memory, err))
        return false;
    out->ranks = calloc((size_t)survey->ranks, sizeof *out->ranks);
    bool ok = out->ranks || error_no_memory(err);
    for (int host = 0; ok && host < hosts; host++)
        ok = add_ranks(survey, host, out, err);
    return ok;
}

bool site_describe(const Settings *settings, const SiteOptions *options, Site *out, Error *err) {
    *out = (Site){0};
    Survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return error_no_memory(err);
    survey->settings = settings;
    bool ok = find_gpus(survey, options, err) && find_hosts(survey, options, err) &&
              place_ranks(survey, options, out, err);
    free(survey);
    return ok;
}
