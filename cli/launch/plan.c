#include "cli/launch/plan.h"

#include "cli/input.h"
#include "cli/launch/child.h"
#include "common/host/room.h"
#include "common/log.h"
#include "common/settings/model_folder.h"
#include "kernels/cuda/plugin.h"
#include "proto/endpoint.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Those of this host that its ranks would use. */
static int count_gpus(const Settings *settings) {
    Error why_none;
    return settings->device == DEVICE_CPU || settings_cpu_only(settings) ? 0 : cuda_count_gpus(&why_none);
}

static int default_ranks(const LaunchPlan *plan) {
    const Settings *worker = &plan->worker;
    if (worker->hostfile[0])
        return plan->hosts.slots;
    int least = MAX(worker->tp, 1) * MAX(worker->pp, 1);
    int gpus = worker->tp ? 0 : count_gpus(worker) / worker->replicas;
    return MAX(least, gpus);
}

static bool choose_ranks(LaunchPlan *plan, Error *err) {
    Settings *worker = &plan->worker;
    if (!worker->ranks)
        worker->ranks = default_ranks(plan);
    int limit = settings_option(SETTING_RANKS)->max;
    if (worker->ranks > limit)
        return error_input(err, "a replica would have %d ranks, and the limit is %d. Give -n", worker->ranks,
                           limit);
    if (worker->ranks < worker->min_ranks)
        return error_input(err, "a replica would have %d ranks, which is below --min-ranks %d", worker->ranks,
                           worker->min_ranks);
    for (int i = 0; i < plan->hosts.count; i++) {
        const Host *host = &plan->hosts.items[i];
        if (host->max_slots && launch_plan_count_ranks(plan, i) > host->max_slots)
            return error_input(err, "%s would get %d ranks, but %s gives it max_slots=%d. Lower -n",
                               host->name, launch_plan_count_ranks(plan, i), worker->hostfile,
                               host->max_slots);
    }
    /* CUDA is slow to start, so it is asked last. */
    return hosts_check_own_gpus(&plan->hosts, worker->ranks, worker->replicas, err) ||
           (worker->device != DEVICE_CUDA && count_gpus(worker) == 0);
}

static bool has_remote_rank_zero(const LaunchPlan *plan) {
    for (int replica = 0; replica < plan->worker.replicas; replica++)
        if (!launch_plan_first_host(plan, replica)->is_local)
            return true;
    return false;
}

/* Gives the workers an address by which other hosts reach the one that we listen on. */
static bool tell_workers(LaunchPlan *plan, const char *listening, Error *err) {
    Endpoint endpoint;
    if (!endpoint_parse(listening, &endpoint, err))
        return false;
    char own[HOST_NAME_MAX + 1] = "", *out = plan->worker.coordinator;
    gethostname(own, sizeof own - 1);
    if (strcmp(endpoint.place, "0.0.0.0") == 0 || strcmp(endpoint.place, "::") == 0)
        snprintf(out, sizeof plan->worker.coordinator, "%s:%d",
                 *plan->network.address ? plan->network.address : own, endpoint.port);
    else
        snprintf(out, sizeof plan->worker.coordinator, "%s", listening);
    return true;
}

/* A coordinator that only this host can reach gets a second address if a rank 0 runs on another. */
static bool route_workers(LaunchPlan *plan, Error *err) {
    Settings *coordinator = &plan->coordinator;
    Endpoint endpoint;
    bool is_local;
    int port;
    if (!endpoint_parse(coordinator->coordinator, &endpoint, err))
        return false;
    if (coordinator->replica_address[0])
        return tell_workers(plan, coordinator->replica_address, err);
    if (!has_remote_rank_zero(plan))
        return true;
    if (!endpoint_resolve(&endpoint, &is_local, err))
        return false;
    if (!is_local)
        return tell_workers(plan, coordinator->coordinator, err);
    if (!network_free_port(&port, err))
        return false;
    snprintf(coordinator->replica_address, sizeof coordinator->replica_address, "%s:%d",
             *plan->network.address ? plan->network.address : "0.0.0.0", port);
    return tell_workers(plan, coordinator->replica_address, err);
}

/* `needed` is enough for every Open MPI that we know. Some get by with a fifth less, so near it we only warn.
 */
static bool check_descriptors(int needed, Error *err) {
    if (room_claim_descriptors(needed, err))
        return true;
    if (room_most_descriptors() < (uint64_t)needed * 2 / 3)
        return false;
    log_line("warning: %s", err->message);
    return true;
}

/* Each rank checks its own host too, but only here are all replicas known, and one message given. */
static bool check_room(const LaunchPlan *plan, Error *err) {
    enum { BASE_FILES = 32, FILES_A_REPLICA = 2, FILES_A_RANK = 5, FILES_A_HOST = 2 };
    const Hosts *hosts = &plan->hosts;
    const Settings *worker = &plan->worker;
    int local_ranks = hosts->items[0].is_local ? launch_plan_count_ranks(plan, 0) : 0;
    int ours = FILES_A_REPLICA * worker->replicas;
    int mpiruns =
        FILES_A_RANK * MIN(local_ranks, worker->ranks) + FILES_A_HOST * MIN(hosts->count, worker->ranks);
    const char *folder = room_chosen_shared_folder() ? room_chosen_shared_folder() : child_scratch_parent();
    SharedUse use = {.mpi_major = LLM_MPI_MAJOR, .ranks = local_ranks};
    use.launchers = getenv("SLURM_JOB_ID") ? 0 : MIN(worker->replicas, local_ranks); /* see keeper.c */
    if (!check_descriptors(BASE_FILES + MAX(ours, mpiruns), err) || !room_check_shared(folder, use, err))
        return false;
    uint64_t space = room_free_bytes(folder), most = room_most_shared_bytes(use);
    if (worker->ranks > 1 && space < most)
        log_line("warning: %s has %s free, and %d ranks may come to need %s, or die. Enlarge it; in Docker, "
                 "with --shm-size",
                 folder, size_text(space).text, local_ranks, size_text(most).text);
    return true;
}

/* Rank 0 may have another working folder, and another cache. */
static bool find_draft_model(Settings *worker, Error *err) {
    Path folder;
    if (!worker->draft_model[0])
        return true;
    if (!model_folder_find(worker->draft_model, &folder, err))
        return error_context(err, "--draft-model");
    memcpy(worker->draft_model, folder.text, sizeof worker->draft_model);
    return true;
}

/* `out` has its hosts and the coordinator's settings. */
static bool plan_replicas(const Settings *settings, LaunchPlan *out, Error *err) {
    Settings *worker = &out->worker;
    *worker = *settings;
    worker->quiet = true; /* llm-cluster logs the settings and the progress itself */
    memset(worker->key_file, 0, sizeof worker->key_file); /* that is the coordinator's */
    memcpy(worker->coordinator, out->coordinator.coordinator, sizeof worker->coordinator);

    ModelPaths paths;
    if (!input_find_model(settings, &paths, err) || !find_draft_model(worker, err) ||
        !choose_ranks(out, err) || !check_room(out, err) ||
        (!out->programs.mpirun.text[0] && !programs_find(&out->programs, err)) ||
        !network_choose(settings, &out->hosts, out->programs.mpirun.text, &out->network, err) ||
        !route_workers(out, err))
        return false;
    memcpy(worker->model, paths.base.text, sizeof worker->model);
    if (paths.adapter.text[0])
        memcpy(worker->adapter, paths.adapter.text, sizeof worker->adapter);
    return settings->replicas == 1 || !settings->trace[0] ||
           error_input(err, "--trace records one replica. Leave out --replicas");
}

bool launch_plan_make(const Settings *settings, const char *socket_folder, LaunchPlan *out, Error *err) {
    out->coordinator = *settings;
    if (socket_folder) {
        snprintf(out->coordinator.coordinator, sizeof out->coordinator.coordinator, "ipc://%s/socket",
                 socket_folder);
        out->coordinator.quiet = true;
        snprintf(out->coordinator.http, sizeof out->coordinator.http, "off");
        out->coordinator.origins[SETTING_HTTP] = ORIGIN_FLAG;
        out->coordinator.replica_wait = 1; /* nothing restarts a replica */
    }
    if (!settings->hostfile[0])
        hosts_use_local(&out->hosts);
    else if (!hosts_read(settings->hostfile, &out->hosts, err))
        return false;
    return plan_replicas(settings, out, err) && secrets_make(&out->coordinator, &out->secrets, err);
}

bool launch_plan_add(const LaunchPlan *running, const Settings *settings, const Hosts *hosts, LaunchPlan *out,
                     Error *err) {
    out->programs = running->programs;
    out->coordinator = running->coordinator;
    out->secrets = running->secrets;
    out->hosts = *hosts;
    return plan_replicas(settings, out, err) &&
           (*out->secrets.worker || secrets_make(&out->coordinator, &out->secrets, err));
}
