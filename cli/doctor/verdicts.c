#include "cli/doctor/verdicts.h"

#include "cli/doctor/feeding.h"
#include "cli/output.h"
#include "common/host/room.h"

#include <stdarg.h>
#include <string.h>

#define SHARED_BYTES_A_GPU (128 * MIB) /* with room for NCCL's buffers */
#define SLOW_SECONDS 100e-6
#define SLOW_BYTES_PER_SECOND 5e8

#define OK "ok"
#define WARNING "warning"
#define FAILED "failed"

/* One host's facts, beside those of the first that answered. */
typedef struct {
    json_t **checks;
    const Host *host, *first_host;
    const json_t *facts, *first;
} Case;

static void PRINTF_LIKE(4)
    say(const Case *c, const char *check, const char *result, const char *format, ...) {
    char detail[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    output_append(c->checks, json_pack("{s:s, s:s, s:s, s:o}", "host", c->host->name, "check", check,
                                       "result", result, "detail", output_string(detail)));
}

static const char *text_of(const json_t *facts, const char *key) {
    const char *text = json_string_value(json_member(facts, key));
    return text ? text : "";
}

static uint64_t number_of(const json_t *facts, const char *key) {
    return (uint64_t)json_integer_value(json_member(facts, key));
}

static bool differs(const Case *c, const char *key) {
    return strcmp(text_of(c->facts, key), text_of(c->first, key)) != 0;
}

static bool judge_versions(const Case *c) {
    const char *version = text_of(c->facts, "version"), *mpi = text_of(c->facts, "mpi");
    bool same = !differs(c, "version") && !differs(c, "mpi");
    if (same)
        say(c, "versions", OK, "llm-worker %s, %s", version, mpi);
    else
        say(c, "versions", FAILED, "llm-worker %s and %s, but %s has %s and %s. Install the same on both",
            version, mpi, c->first_host->name, text_of(c->first, "version"), text_of(c->first, "mpi"));
    return same;
}

static void judge_gpus(const Case *c) {
    int count = (int)number_of(c->facts, "usable_gpus"), slots = c->host->slots;
    if (*text_of(c->facts, "gpu_error"))
        say(c, "GPUs", WARNING, "it has NVIDIA's driver, but ranks would run on the CPU: %s",
            text_of(c->facts, "gpu_error"));
    else if ((count > 0) != (number_of(c->first, "usable_gpus") > 0))
        say(c, "GPUs", FAILED,
            "%d, but %s has %d. A replica runs on GPUs or on CPUs: use --device cpu, or other hosts", count,
            c->first_host->name, (int)number_of(c->first, "usable_gpus"));
    else if (count > 0 && count < slots)
        say(c, "GPUs", FAILED, "%d for %d slots, and each rank needs its own. Give it slots=%d", count, slots,
            count);
    else
        say(c, "GPUs", OK, count ? "%d" : "%d, so ranks run on the CPU", count);
    const json_t *gpus = json_member(c->facts, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        const json_t *gpu = json_array_get(gpus, i);
        if (*text_of(gpu, "holders"))
            say(c, "GPUs", WARNING,
                "GPU %zu has %s of %s free: %s. Stop them, or hide it with CUDA_VISIBLE_DEVICES", i,
                size_text(number_of(gpu, "free_bytes")).text, size_text(number_of(gpu, "total_bytes")).text,
                text_of(gpu, "holders"));
    }
}

static void judge_memory(const Case *c) {
    int cores = (int)number_of(c->facts, "cores"), slots = c->host->slots;
    SizeText memory = size_text(number_of(c->facts, "free_bytes"));
    if (cores < slots)
        say(c, "memory", WARNING,
            "%s free, but only %d cores for %d slots. Ranks that share a core are slow; give it slots=%d",
            memory.text, cores, slots, cores);
    else
        say(c, "memory", OK, "%s free, and %d cores", memory.text, cores);
    uint64_t shared = number_of(c->facts, "shared_bytes");
    uint64_t need = number_of(c->facts, "usable_gpus")
                        ? (uint64_t)slots * SHARED_BYTES_A_GPU
                        : room_most_shared_bytes((SharedUse){.mpi_major = LLM_MPI_MAJOR, .ranks = slots});
    if (shared < need)
        say(c, "shared memory", FAILED,
            "/dev/shm has %s free, and %d ranks need %s. Enlarge it; in Docker, with --shm-size",
            size_text(shared).text, slots, size_text(need).text);
    else
        say(c, "shared memory", OK, "%s free in /dev/shm", size_text(shared).text);
}

static void judge_model(const Case *c, const char *model) {
    if (*text_of(c->facts, "model_error")) {
        say(c, "model", FAILED, "%s", text_of(c->facts, "model_error"));
        return;
    }
    const char *name;
    json_t *value;
    json_object_foreach(json_member(c->first, "traits"), name, value) {
        const char *here = text_of(json_member(c->facts, "traits"), name), *there = json_string_value(value);
        if (!*here || !there || strcmp(here, there) == 0) /* versions differ in what they list */
            continue;
        say(c, "model", FAILED, "%s is not the same model as on %s (%s: %s against %s). Copy it again", model,
            c->first_host->name, name, here, there);
        return;
    }
    say(c, "model", OK, "%s", model);
}

static bool judge_network(const Case *c, const Network *network) {
    if (*text_of(c->facts, "interface_error")) {
        say(c, "network", FAILED, "%s", text_of(c->facts, "interface_error"));
        return false;
    }
    const char *address;
    json_t *name;
    json_object_foreach(json_member(c->facts, "addresses"), address, name) {
        if (c->facts == c->first || !json_member(json_member(c->first, "addresses"), address))
            continue;
        if (network->for_mpi[0])
            say(c, "network", WARNING,
                "%s has the address %s on %s too. llm-cluster keeps to %s; plain mpirun needs "
                "--mca btl_tcp_if_include %s --mca oob_tcp_if_include %s, or it may hang",
                json_string_value(name), address, c->first_host->name, network->for_mpi, network->for_mpi,
                network->for_mpi);
        else
            say(c, "network", WARNING,
                "%s has the address %s on %s too, which can hang Open MPI. Give --interface "
                "the network that joins the hosts",
                json_string_value(name), address, c->first_host->name);
    }
    return true;
}

/* The first host that has a sound copy of the model, or -1. */
static int first_holder(const Survey *survey, const Probe *probes) {
    for (int i = 0; i < survey->hosts.count; i++)
        if (feeding_has_model(&probes[i]))
            return i;
    return -1;
}

void verdicts_on_hosts(const Survey *survey, const Probe *probes, json_t **checks, Hosts *sound) {
    Case c = {.checks = checks};
    int holder = first_holder(survey, probes);
    for (int i = 0; i < survey->hosts.count; i++) {
        c.host = &survey->hosts.items[i];
        c.facts = json_array_get(probes[i].findings, 0);
        if (!c.facts) {
            say(&c, "launch", FAILED,
                "%s(`ssh %s true` must need no password, %s must be there too, and it must be "
                "able to connect back; --interface picks the network)",
                probes[i].complaint, c.host->name, survey->programs.worker.text);
            continue;
        }
        if (!c.first) {
            c.first = c.facts;
            c.first_host = c.host;
        }
        say(&c, "launch", OK, "%s", survey->programs.worker.text);
        bool can_join = judge_versions(&c);
        judge_gpus(&c);
        judge_memory(&c);
        if (survey->model && !(holder >= 0 && lacks_any(feeding_lack(&probes[i]))))
            judge_model(&(Case){checks, c.host, &survey->hosts.items[MAX(holder, 0)], c.facts,
                                json_array_get(probes[MAX(holder, 0)].findings, 0)},
                        survey->model);
        if (judge_network(&c, &survey->network) && can_join) {
            sound->items[sound->count] = *c.host;
            sound->items[sound->count].slots = 1;
            sound->slots = ++sound->count;
        }
    }
}

bool verdicts_all_have_infiniband(const Survey *survey, const Probe *probes) {
    for (int i = 0; i < survey->hosts.count; i++)
        if (!number_of(json_array_get(probes[i].findings, 0), "infiniband_ports"))
            return false;
    return true;
}

void verdicts_on_links(const Hosts *hosts, const Probe *links, bool infiniband, json_t **checks) {
    const char *from = hosts->items[0].name;
    for (int i = 1; i < hosts->count; i++) {
        Case c = {.checks = checks, .host = &hosts->items[i]};
        const json_t *link = json_array_get(links->findings, (size_t)i - 1);
        if (!link) {
            say(&c, "link", FAILED,
                "from %s: %s(--interface must name a network that joins them, with no firewall)", from,
                links->complaint);
            continue;
        }
        double latency = json_number_value(json_member(link, "latency_seconds"));
        double rate = json_number_value(json_member(link, "bytes_per_second"));
        const char *transport = text_of(link, "transport");
        bool wasted = infiniband && strcmp(transport, "TCP") == 0;
        bool slow = latency > SLOW_SECONDS || rate < SLOW_BYTES_PER_SECOND;
        say(&c, "link", wasted ? WARNING : OK, "from %s: %s%s%s, %.0f µs, %.2f Gbit/s%s", from,
            *transport ? transport : "an unknown transport", *transport ? " over " : "",
            text_of(link, "device"), latency * 1e6, rate * 8e-9,
            wasted ? ". The hosts have InfiniBand, which MPI does not use: install UCX, and set "
                     "OMPI_MCA_pml=ucx, which Debian turns off"
            : slow ? ". That suits pipeline stages, the default, but not --tp across hosts"
                   : "");
    }
}

static double rate_to(const Host *host, const Hosts *sound, const Probe *links) {
    for (int i = 1; i < sound->count; i++)
        if (strcmp(sound->items[i].name, host->name) == 0)
            return json_number_value(
                json_member(json_array_get(links->findings, (size_t)i - 1), "bytes_per_second"));
    return 0;
}

void verdicts_on_feeding(const Survey *survey, const Probe *probes, const Hosts *sound, const Probe *links,
                         json_t **checks) {
    int holder = first_holder(survey, probes), holders = 0, takers = 0;
    double rates[MAX_HOSTS];
    FeedEstimate estimates[MAX_HOSTS] = {{0}};
    for (int i = 0; i < survey->hosts.count; i++) {
        holders += feeding_has_model(&probes[i]);
        takers += lacks_any(feeding_lack(&probes[i]));
        rates[i] = rate_to(&survey->hosts.items[i], sound, links);
    }
    if (holders == 0 || takers == 0)
        return;
    feeding_estimate(survey, probes, rates, estimates);
    for (int i = 0; i < survey->hosts.count; i++) {
        Lack lack = feeding_lack(&probes[i]);
        char cost[64] = "";
        if (estimates[i].bytes > 0 && estimates[i].seconds > 0)
            snprintf(cost, sizeof cost, ": %s, in about %.0f s", size_text(estimates[i].bytes).text,
                     MAX(estimates[i].seconds, 1));
        if (lacks_any(lack))
            say(&(Case){.checks = checks, .host = &survey->hosts.items[i]}, "model", OK,
                "it lacks %s, and would be fed from %s%s%s", lack.base ? survey->model : survey->adapter,
                survey->hosts.items[holder].name, holders > 1 ? " and others" : "", cost);
    }
}
