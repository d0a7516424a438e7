/* Sets a replica's ranks up on GPUs. Every rank calls each function, in this order, and all must agree that
 * one succeeded before they call the next. On the CPU they do nothing. */
#pragma once

#include "common/host/gpus.h"
#include "common/settings/settings.h"
#include "kernels/cuda/plugin.h"
#include "model/plan.h"
#include "worker/world.h"

/* All zero on the CPU. */
typedef struct {
    const CudaPlugin *plugin;
    Backend *backend; /* the caller destroys it */
    Dtype activations;
    CudaFacts facts;
    Gpu gpu;
    GroupId ids[GROUP_KINDS];
} RankGpu;

/* Opens the rank's GPU, if the settings and the hosts call for GPUs. */
bool device_choose(RankGpu *own, const World *world, const Settings *settings, const Model *model,
                   Dtype dtype, Error *err);
bool device_check_distinct(const RankGpu *own, const World *world, Error *err);

/* MPI carries NCCL's ids, and NCCL then connects the GPUs. */
bool device_share_ids(RankGpu *own, const World *world, const Plan *plan, Error *err);
bool device_join(const RankGpu *own, const World *world, const Plan *plan, Error *err);

/* Adds NCCL's version to the backend's name, which the log and the replica's status show. */
void device_name_nccl(RankGpu *own);

/* These two are for a second model on one rank's GPU, and the other ranks take no part. The caller destroys
 * the backend. */
bool device_check_model(const Model *model, Error *err);
Backend *device_open_again(const RankGpu *own, const Model *model, Dtype dtype, double timeout, Error *err);
