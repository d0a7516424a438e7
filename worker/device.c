/* Chooses between the CPU and GPUs, for all ranks alike, and gives each rank a GPU of its own. */
#include "worker/device.h"

#include "common/log.h"
#include "model/precision.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool check_settings(const Settings *settings, Error *err) {
    if (settings->device == DEVICE_CPU && settings->first_gpu)
        return error_input(err, "--first-gpu has no meaning with --device cpu. Leave one out");
    const char *obstacle = settings_cpu_only(settings);
    return !obstacle || settings->device != DEVICE_CUDA ||
           error_input(err, "%s is for the CPU alone. Leave it out, or use --device cpu", obstacle);
}

bool device_check_model(const Model *model, Error *err) {
    int head_size = 0;
    for (int layer = 0; layer < model->layer_count; layer++)
        if (model->layers[layer].mixer == BLOCK_ATTENTION) /* the other mixers have the CPU's limits */
            head_size = MAX(head_size, model->layers[layer].head_size);
    if (head_size > GPU_MAX_HEAD_SIZE || model->hidden > GPU_MAX_HIDDEN)
        return error_input(
            err,
            "GPUs take a head size up to %d and a hidden size up to %d, but the model has %d and "
            "%d. Use --device cpu",
            GPU_MAX_HEAD_SIZE, GPU_MAX_HIDDEN, head_size, model->hidden);
    return true;
}

/* Every rank calls it. `count` is of the GPUs that this one sees. */
static bool is_wanted(const World *world, const Settings *settings, int count, const Error *why_none) {
    int most;
    MPI_Allreduce(&count, &most, 1, MPI_INT, MPI_MAX, world->all);
    if (settings->device == DEVICE_CUDA)
        return true;
    const char *obstacle = settings_cpu_only(settings);
    if (world->rank == 0 && most > 0 && obstacle)
        log_line("warning: running on the CPU, because GPUs cannot do %s", obstacle);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool hidden = visible && !*visible;
    if (world->rank == 0 && most == 0 && !hidden && cuda_driver_is_present())
        log_line("warning: running on the CPU: %s", why_none->message);
    return most > 0 && !obstacle;
}

/* A launcher may show each rank only its own GPU, so too few are found later, as two ranks with the same. */
static bool choose_index(const World *world, const Settings *settings, int count, int *index, Error *err) {
    int first = world->local.begin == 0 ? settings->first_gpu : 0;
    *index = (first + world->rank - world->local.begin) % count;
    return first == 0 || first + world->local.count <= count ||
           error_input(err,
                       "%s has %d visible GPU%s, and this replica needs %d after the first %d. Start fewer "
                       "replicas or ranks, or use --device cpu",
                       world->host_name, count, count == 1 ? "" : "s", world->local.count, first);
}

static CudaOptions options_for(const Model *model, Dtype dtype, int index, double timeout) {
    return (CudaOptions){.index = index,
                         .activations = precision_activations(dtype, precision_native(model)),
                         .timeout = timeout,
                         .steps_repeat = true};
}

static bool open_own(RankGpu *own, const World *world, CudaOptions options, Error *err) {
    own->plugin = cuda_plugin_load(err);
    if (!own->plugin)
        return false;
    if (world->size > 1 && !own->plugin->collectives)
        return error_input(err, "%d ranks need NCCL, which this build lacks. Install it and build again",
                           world->size);
    own->activations = options.activations;
    own->backend = own->plugin->open(&options, &own->facts, err);
    own->gpu = (Gpu){.present = true,
                     .number = options.index,
                     .free_bytes = own->facts.free_bytes,
                     .total_bytes = own->facts.total_bytes};
    gpu_find_holders(own->facts.bus_id, &own->gpu);
    return own->backend;
}

Backend *device_open_again(const RankGpu *own, const Model *model, Dtype dtype, double timeout, Error *err) {
    CudaOptions options = options_for(model, dtype, own->gpu.number, timeout);
    return own->plugin->open(&options, &(CudaFacts){0}, err);
}

static bool check_enough(const World *world, const CudaFacts *all, Error *err) {
    const CudaFacts *local = all + world->local.begin;
    int distinct = 0;
    for (int rank = 0; rank < world->local.count; rank++) {
        int first = 0;
        while (memcmp(local[first].uuid, local[rank].uuid, sizeof local->uuid) != 0)
            first++;
        distinct += first == rank;
    }
    return distinct == world->local.count ||
           error_input(
               err,
               "%s has %d ranks but %d visible GPU%s, and each rank needs its own. Start fewer ranks, or "
               "use --device cpu",
               world->host_name, world->local.count, distinct, distinct == 1 ? "" : "s");
}

bool device_choose(RankGpu *own, const World *world, const Settings *settings, const Model *model,
                   Dtype dtype, Error *err) {
    if (!check_settings(settings, err))
        return false;
    if (settings->device == DEVICE_CPU)
        return true;
    Error why_none = {0};
    int count = cuda_count_gpus(&why_none);
    if (!is_wanted(world, settings, count, &why_none))
        return true;

    if (count == 0)
        return error_input(err, "%s has no GPU to use: %s. --device cpu runs without one", world->host_name,
                           why_none.message);
    int index;
    return device_check_model(model, err) && choose_index(world, settings, count, &index, err) &&
           open_own(own, world, options_for(model, dtype, index, world->timeout), err);
}

bool device_check_distinct(const RankGpu *own, const World *world, Error *err) {
    if (!own->backend)
        return true;
    CudaFacts *all = calloc((size_t)world->size, sizeof *all);
    if (!all)
        return error_no_memory(err);
    MPI_Allgather(&own->facts, sizeof *all, MPI_BYTE, all, sizeof *all, MPI_BYTE, world->all);
    bool ok = check_enough(world, all, err);
    free(all);
    return ok;
}

/* The first of `ranks` makes the id. Every rank of the job calls this, even after a failure. */
static bool share_id(const RankGpu *own, const World *world, Range ranks, GroupId *id, Error *err) {
    bool ok = world->rank != ranks.begin || ranks.count == 1 || own->plugin->collectives->make_id(id, err);
    MPI_Comm members;
    MPI_Comm_split(world->all, ranks.begin, world->rank, &members);
    MPI_Bcast(id, sizeof *id, MPI_BYTE, 0, members);
    MPI_Comm_free(&members);
    return ok;
}

/* A job of one stage sends nothing between stages. */
static Range members_of(GroupKind kind, const World *world, const Plan *plan) {
    return kind == GROUP_STAGE ? plan->shards[world->rank].peers
           : plan->pp > 1      ? (Range){0, world->size}
                               : (Range){world->rank, 1};
}

bool device_share_ids(RankGpu *own, const World *world, const Plan *plan, Error *err) {
    bool ok = true;
    for (GroupKind kind = 0; own->backend && kind < GROUP_KINDS; kind++)
        ok = share_id(own, world, members_of(kind, world, plan), &own->ids[kind], err) && ok;
    return ok;
}

bool device_join(const RankGpu *own, const World *world, const Plan *plan, Error *err) {
    for (GroupKind kind = 0; own->backend && kind < GROUP_KINDS; kind++) {
        Range ranks = members_of(kind, world, plan);
        if (ranks.count > 1 && !own->plugin->collectives->join(own->backend, kind, &own->ids[kind],
                                                               world->rank - ranks.begin, ranks.count, err))
            return false;
    }
    return true;
}

void device_name_nccl(RankGpu *own) {
    int version = own->plugin->collectives->version();
    char *name = own->backend->name;
    size_t length = strlen(name);
    snprintf(name + length, sizeof own->backend->name - length, " with NCCL %d.%d.%d", version / 10000,
             version / 100 % 100, version % 100);
}
