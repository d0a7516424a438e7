#include "cli/site.h"

#include "cli/launch/hosts.h"
#include "common/host/host.h"
#include "kernels/cuda/plugin.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Settings *settings;
    const SiteOptions *options;
    Hosts hosts;
    int ranks;                                              /* in a replica */
    uint64_t host_memory[MAX_HOSTS], gpu_memory[MAX_HOSTS]; /* 0 where not given */
    int host_gpus[MAX_HOSTS];                               /* 0 where nothing tells */
    Gpu gpus[MAX_GPUS];                                     /* of this host, if they are to be used */
    int gpu_count;
    bool on_gpus;
    uint64_t free_here;
    int cores_here;
} Survey;

/* ---- What the hosts have ---- */

/* Gives each host a value of the option's kind, unless there is no list. */
static bool parse_list(const Option *option, const char *list, int hosts, void *out, Error *err) {
    const char *noun = option->kind == OPTION_SIZE ? "size" : "number";
    char *values = out;
    int count = 0;
    for (const char *at = list; at; count++) {
        char item[64];
        size_t length = strcspn(at, ",");
        snprintf(item, sizeof item, "%.*s", (int)MIN(length, sizeof item), at);
        if (!option_parse(option, item, values + (size_t)MIN(count, hosts - 1) * option->size, err))
            return error_context(err, "--%s", option->name);
        at = at[length] ? at + length + 1 : NULL;
    }
    if (count > 1 && count != hosts)
        return error_input(err, "--%s has %d %ss for %d host%s. Give one %s, or one for each host",
                           option->name, count, noun, hosts, hosts == 1 ? "" : "s", noun);
    for (int host = count; count == 1 && host < hosts; host++)
        memcpy(values + (size_t)host * option->size, values, option->size);
    return true;
}

static bool parse_lists(Survey *survey, Error *err) {
    static const Option HOST_MEMORY = {.name = "host-memory", .kind = OPTION_SIZE, .size = sizeof(uint64_t)};
    static const Option GPU_MEMORY = {.name = "gpu-memory", .kind = OPTION_SIZE, .size = sizeof(uint64_t)};
    static const Option GPUS = {
        .name = "gpus-per-host", .kind = OPTION_INT, .size = sizeof(int), .min = 1, .max = MAX_GPUS};
    const SiteOptions *options = survey->options;
    int hosts = survey->hosts.count;
    return parse_list(&HOST_MEMORY, options->host_memory, hosts, survey->host_memory, err) &&
           parse_list(&GPU_MEMORY, options->gpu_memory, hosts, survey->gpu_memory, err) &&
           parse_list(&GPUS, options->gpus_per_host, hosts, survey->host_gpus, err);
}

static int count_items(const char *list) {
    int count = 1;
    for (; list && *list; list++)
        count += *list == ',';
    return count;
}

static bool find_gpus(Survey *survey, Error *err) {
    const Settings *settings = survey->settings;
    const SiteOptions *options = survey->options;
    const char *obstacle = settings->device == DEVICE_CPU ? "--device cpu" : settings_cpu_only(settings);
    const char *demand = options->gpu_memory               ? "--gpu-memory"
                         : options->gpus_per_host          ? "--gpus-per-host"
                         : settings->device == DEVICE_CUDA ? "--device cuda"
                                                           : NULL;
    if (obstacle && demand)
        return error_input(err, "%s is for the CPU alone, but %s asks for GPUs. Leave out one of them",
                           obstacle, demand);
    bool described = options->gpu_memory || (options->host_memory && !demand);
    if (!described && !obstacle) {
        GpuOrder order = cuda_order_gpus();
        survey->gpu_count = gpus_list(&order, survey->gpus);
    }
    survey->on_gpus = demand || survey->gpu_count;
    bool lacking = demand && !described && survey->gpu_count == 0;
    return !lacking || settings->memory ||
           error_input(err, "this host has no GPU to plan for. Describe them, as in --gpu-memory 80G");
}

static bool find_hosts(Survey *survey, Error *err) {
    const SiteOptions *options = survey->options;
    Hosts *hosts = &survey->hosts;
    if (survey->settings->hostfile[0] && options->hosts)
        return error_input(err, "--hosts and --hostfile both give the hosts. Leave out one of them");
    if (survey->settings->hostfile[0])
        return hosts_read(survey->settings->hostfile, hosts, err);
    int listed = MAX(count_items(options->host_memory), count_items(options->gpu_memory));
    listed = MAX(listed, count_items(options->gpus_per_host));
    hosts_use_local(hosts);
    hosts->count = options->hosts ? options->hosts : MIN(listed, MAX_HOSTS);
    for (int i = 0; hosts->count > 1 && i < hosts->count; i++) {
        hosts->items[i] = (Host){0};
        snprintf(hosts->items[i].name, sizeof hosts->items[i].name, "host-%d", i);
    }
    return true;
}

/* Returns those of all hosts. `doctor` holds a hostfile's slots to its hosts' GPUs, so they stand for them.
 */
static int count_gpus(Survey *survey, GpuCount *out) {
    bool is_open = survey->on_gpus && !survey->options->gpus_per_host;
    out->are_slots = is_open && survey->settings->hostfile[0] && !survey->gpu_count;
    for (int host = 0; host < survey->hosts.count; host++) {
        if (is_open)
            survey->host_gpus[host] = out->are_slots ? survey->hosts.items[host].slots : survey->gpu_count;
        out->available += survey->host_gpus[host];
    }
    return out->available;
}

/* ---- Where the ranks go ---- */

/* As `serve` chooses. */
static int default_ranks(const Survey *survey, int gpus) {
    const Settings *settings = survey->settings;
    if (settings->hostfile[0])
        return survey->hosts.slots;
    int least =
        settings->tp || settings->pp ? MAX(settings->tp, 1) * MAX(settings->pp, 1) : survey->hosts.count;
    return MAX(least, settings->tp ? 0 : gpus / settings->replicas);
}

/* Hosts with no names share the ranks of all replicas as evenly as their GPUs allow. */
static bool deal_slots(Survey *survey, int gpus, Error *err) {
    Hosts *hosts = &survey->hosts;
    int total = survey->ranks * survey->settings->replicas;
    if (total < hosts->count)
        return error_input(err, "%d hosts need at least that many ranks, but there are %d. Raise -n",
                           hosts->count, total);
    hosts->slots = hosts->items[0].slots = 0;
    for (int host = 0; hosts->slots < total; host = (host + 1) % hosts->count) {
        if (hosts->items[host].slots < survey->host_gpus[host] || hosts->slots >= gpus) {
            hosts->items[host].slots++;
            hosts->slots++;
        }
    }
    return true;
}

static int count_all_ranks(const Survey *survey, int host) {
    return hosts_count_ranks(&survey->hosts, host, (Range){0, survey->ranks * survey->settings->replicas});
}

/* Only the GPUs that this host really has make a shortage an error. Otherwise it is the verdict. */
static bool check_gpus(const Survey *survey, GpuCount *out, Error *err) {
    const Settings *settings = survey->settings;
    out->needed = survey->ranks * settings->replicas;
    for (int host = 0; host < survey->hosts.count; host++) {
        const char *name = survey->hosts.items[host].name;
        int ranks = count_all_ranks(survey, host), gpus = survey->host_gpus[host];
        const char *plural = gpus == 1 ? "" : "s";
        out->most_on_a_host = MAX(out->most_on_a_host, ranks);
        if (!gpus || ranks <= gpus || out->shortage.kind)
            continue;
        if (!out->are_slots && !survey->options->gpus_per_host)
            return error_input(err,
                               "%s would have %d ranks, but this host has %d GPU%s. Lower -n or --replicas, "
                               "describe other hosts with --gpus-per-host, or use --device cpu",
                               name, ranks, gpus, plural);
        error_input(&out->shortage, "%s would have %d ranks on %d GPU%s%s, and each rank needs its own", name,
                    ranks, gpus, plural, out->are_slots ? " (one for each of its slots)" : "");
    }
    out->lacks_only_slots = !out->shortage.kind && !hosts_check_own_gpus(&survey->hosts, survey->ranks,
                                                                         settings->replicas, &out->shortage);
    return true;
}

/* GPUs past those that this host has are taken to be like its last. */
static Gpu describe_gpu(const Survey *survey, int host, int number) {
    uint64_t size = survey->gpu_memory[host];
    Gpu gpu = {.present = true, .number = number, .free_bytes = size, .total_bytes = size};
    if (!size && survey->settings->memory)
        return (Gpu){.present = true, .number = number, .free_bytes = BUDGET_UNLIMITED};
    if (!size && number < survey->gpu_count)
        gpu = survey->gpus[number];
    else if (!size)
        gpu.free_bytes = gpu.total_bytes = survey->gpus[survey->gpu_count - 1].total_bytes;
    gpu.free_bytes = gpu_free_once_open(gpu.free_bytes);
    gpu.is_unconnected = true;
    return gpu;
}

static void describe_replica(const Survey *survey, int replica, Site *site) {
    const Settings *settings = survey->settings;
    Range ranks = {replica * survey->ranks, survey->ranks};
    RankResources *rank = site->ranks + ranks.begin;
    for (int host = 0; host < survey->hosts.count; host++) {
        int own = hosts_count_ranks(&survey->hosts, host, ranks);
        if (own == 0)
            continue;
        const Host *item = &survey->hosts.items[host];
        int all = count_all_ranks(survey, host);
        int first_gpu = hosts_count_ranks(&survey->hosts, host, (Range){0, ranks.begin});
        bool is_past_last = survey->host_gpus[host] && first_gpu + own > survey->host_gpus[host];
        bool meets_earlier = first_gpu > 0 && rank > site->ranks + ranks.begin; /* see hosts_check_own_gpus */
        site->lacks_gpu[replica] |= survey->on_gpus && (is_past_last || meets_earlier);
        uint64_t memory = survey->host_memory[host];
        if (!memory && !settings->memory && !survey->gpu_memory[host]) {
            memory = survey->free_here;
            site->assumed |= !item->is_local;
        }
        for (int i = 0; i < own; i++, rank++) {
            *rank = (RankResources){
                .host = host,
                .threads = settings->threads ? settings->threads : MAX(survey->cores_here / all, 1),
                .free_bytes = memory ? memory / (uint64_t)all * (uint64_t)own : BUDGET_UNLIMITED,
                .shared = all > own};
            if (survey->on_gpus)
                rank->gpu = describe_gpu(survey, host, first_gpu + i);
            snprintf(rank->host_name, sizeof rank->host_name, "%.63s", item->name);
        }
    }
}

static bool place_ranks(Survey *survey, Site *out, Error *err) {
    const Settings *settings = survey->settings;
    int gpus = count_gpus(survey, &out->gpus), limit = settings_option(SETTING_RANKS)->max;
    survey->ranks = settings->ranks ? settings->ranks : default_ranks(survey, gpus);
    if (survey->ranks > limit)
        return error_input(err, "%d ranks are over the limit of %d. Give -n", survey->ranks, limit);
    if (settings->memory && survey->gpu_count && !survey->options->gpus_per_host) {
        /* This host's GPUs gave the default, but are no bound. */
        memset(survey->host_gpus, 0, sizeof survey->host_gpus);
        gpus = out->gpus.available = 0;
    }
    if ((!settings->hostfile[0] && !deal_slots(survey, gpus, err)) ||
        (survey->on_gpus && !check_gpus(survey, &out->gpus, err)))
        return false;
    out->replicas = settings->replicas;
    out->rank_count = survey->ranks;
    out->host_count = survey->hosts.count;
    out->ranks = calloc((size_t)survey->ranks * (size_t)settings->replicas, sizeof *out->ranks);
    for (int replica = 0; out->ranks && replica < settings->replicas; replica++)
        describe_replica(survey, replica, out);
    return out->ranks || error_no_memory(err);
}

bool site_describe(const Settings *settings, const SiteOptions *options, Site *out, Error *err) {
    *out = (Site){0};
    Survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return error_no_memory(err);
    survey->settings = settings;
    survey->options = options;
    survey->free_here = host_free_memory("");
    survey->cores_here = host_usable_cores("");
    bool ok = find_gpus(survey, err) && find_hosts(survey, err) && parse_lists(survey, err) &&
              place_ranks(survey, out, err);
    free(survey);
    return ok;
}
