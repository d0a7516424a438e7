#include "cli/doctor/feeding.h"

#include "checkpoint/checkpoint.h"
#include "model/plan.h"
#include "model/precision.h"

#include <stdlib.h>

static const json_t *fact(const Probe *probe, const char *key) {
    return json_member(json_array_get(probe->findings, 0), key);
}

Lack feeding_lack(const Probe *probe) {
    return (Lack){json_is_true(fact(probe, "lacks_base")), json_is_true(fact(probe, "lacks_adapter"))};
}

bool feeding_has_model(const Probe *probe) {
    return fact(probe, "traits");
}

static uint64_t file_bytes(const char *folder, const char *name) {
    Path path;
    Error ignored;
    return path_join(&path, folder, name, &ignored) ? volume_look(path.text).stamp.size : 0;
}

/* A rank fetches its shard as it is stored, whatever it then makes of it. */
static void count_shards(const Survey *survey, const Probe *probes, Model *model, FeedEstimate *out) {
    int *hosts = calloc((size_t)survey->hosts.slots, sizeof *hosts), ranks = 0;
    uint64_t *memory = calloc((size_t)survey->hosts.slots, sizeof *memory);
    for (int host = 0; hosts && memory && host < survey->hosts.count; host++) {
        int slots = survey->hosts.items[host].slots;
        json_int_t free_bytes = json_integer_value(fact(&probes[host], "free_bytes"));
        for (int i = 0; free_bytes > 0 && i < slots; i++, ranks++) {
            hosts[ranks] = host;
            memory[ranks] = (uint64_t)(free_bytes / slots);
        }
    }
    PlanInput input = {.ranks = ranks, .hosts = hosts, .memory = memory, .dtype = DTYPE_AUTO};
    Plan plan;
    Error ignored;
    if (ranks > 0 && precision_choose(model, &input.dtype, 0, &ignored) &&
        plan_make(model, &input, &plan, &ignored)) {
        for (int rank = 0; rank < ranks; rank++)
            if (feeding_lack(&probes[hosts[rank]]).base)
                out[hosts[rank]].bytes += shard_weight_bytes(model, &plan.shards[rank], DTYPE_AUTO);
        plan_free(&plan);
    }
    free(hosts);
    free(memory);
}

/* The hosts that are fed share the links of those that feed. */
static void count_seconds(const Survey *survey, const Probe *probes, const double *rates, FeedEstimate *out) {
    double all_bytes = 0, best_rate = 0;
    int feeders = 0;
    for (int host = 0; host < survey->hosts.count; host++) {
        all_bytes += (double)out[host].bytes;
        feeders += feeding_has_model(&probes[host]);
        best_rate = MAX(best_rate, rates[host]);
    }
    for (int host = 0; feeders > 0 && host < survey->hosts.count; host++) {
        double rate = host == 0 ? best_rate : rates[host];
        if (rate > 0)
            out[host].seconds = MAX((double)out[host].bytes / rate, all_bytes / feeders / best_rate);
    }
}

void feeding_estimate(const Survey *survey, const Probe *probes, const double *rates, FeedEstimate *out) {
    Error ignored;
    Checkpoint *checkpoint = checkpoint_open(survey->model, &ignored);
    Model *model = checkpoint ? malloc(sizeof *model) : NULL;
    if (model) {
        *model = *checkpoint_model(checkpoint);
        count_shards(survey, probes, model, out);
        for (int host = 0; host < survey->hosts.count; host++)
            if (survey->adapter && feeding_lack(&probes[host]).adapter)
                out[host].bytes += MAX(file_bytes(survey->adapter, "adapter_model.safetensors"),
                                       file_bytes(survey->adapter, "adapter_model.bin"));
        count_seconds(survey, probes, rates, out);
    }
    free(model);
    checkpoint_close(checkpoint);
}
