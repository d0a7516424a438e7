#include "cli/launch/plan.h"

#include "common/model_folder.h"
#include "kernels/cuda/plugin.h"
#include "proto/endpoint.h"

#include <string.h>
#include <unistd.h>

Range launch_plan_ranks(const LaunchPlan *plan, int replica) {
    return (Range){.begin = replica * plan->worker.ranks, .count = plan->worker.ranks};
}

static int count_all_ranks(const LaunchPlan *plan, int host) {
    return hosts_count_ranks(&plan->hosts, host,
                             (Range){.count = plan->worker.replicas * plan->worker.ranks});
}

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

static bool choose_hosts(LaunchPlan *plan, Error *err) {
    Settings *worker = &plan->worker;
    if (!worker->hostfile[0])
        hosts_use_local(&plan->hosts);
    else if (!hosts_read(worker->hostfile, &plan->hosts, err))
        return false;
    if (!worker->ranks)
        worker->ranks = default_ranks(plan);
    int limit = settings_option(SETTING_RANKS)->max;
    if (worker->ranks > limit)
        return error_input(err, "a replica would have %d ranks, and the limit is %d. Give -n", worker->ranks,
                           limit);
    for (int i = 0; i < plan->hosts.count; i++) {
        const Host *host = &plan->hosts.items[i];
        if (host->max_slots && count_all_ranks(plan, i) > host->max_slots)
            return error_input(err, "%s would get %d ranks, but %s gives it max_slots=%d. Lower -n",
                               host->name, count_all_ranks(plan, i), worker->hostfile, host->max_slots);
    }
    return true;
}

const Host *launch_plan_first_host(const LaunchPlan *plan, int replica) {
    int first = 0;
    while (hosts_count_ranks(&plan->hosts, first, launch_plan_ranks(plan, replica)) == 0)
        first++;
    return &plan->hosts.items[first];
}

static const Host *find_remote_rank_zero(const LaunchPlan *plan) {
    for (int replica = 0; replica < plan->worker.replicas; replica++)
        if (!launch_plan_first_host(plan, replica)->is_local)
            return launch_plan_first_host(plan, replica);
    return NULL;
}

static bool route_workers(LaunchPlan *plan, Error *err) {
    Endpoint endpoint;
    if (!endpoint_parse(plan->coordinator.coordinator, &endpoint, err))
        return false;
    const Host *remote = find_remote_rank_zero(plan);
    if (!remote)
        return true;

    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    if (strcmp(endpoint.place, "0.0.0.0") == 0 || strcmp(endpoint.place, "::") == 0)
        snprintf(plan->worker.coordinator, sizeof plan->worker.coordinator, "%s:%d", own, endpoint.port);
    bool is_local;
    if (!endpoint_resolve(&endpoint, &is_local, err))
        return false;
    return !is_local ||
           error_input(
               err,
               "a rank 0 would run on %s, which cannot reach a coordinator that listens only here, on %s. "
               "Run this on that host, or use `llm-cluster serve --coordinator 0.0.0.0:5555` with --key-file",
               remote->name, own);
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
    out->worker = out->coordinator;
    out->worker.quiet = true; /* llm-cluster logs the settings and the progress itself */
    memset(out->worker.key_file, 0, sizeof out->worker.key_file); /* that is the coordinator's */

    Path folder;
    if (!model_folder_find(settings->model, &folder, err) || !choose_hosts(out, err) ||
        !route_workers(out, err) || !secrets_make(settings->key_file, &out->secrets, err))
        return false;
    memcpy(out->worker.model, folder.text, strlen(folder.text) + 1);
    return programs_find(&out->programs, err);
}
