/* Where a plan puts its ranks: the pure part of plan.h. */
#include "cli/launch/plan.h"

Range launch_plan_ranks(const LaunchPlan *plan, int replica) {
    return (Range){.begin = replica * plan->worker.ranks, .count = plan->worker.ranks};
}

int launch_plan_count_ranks(const LaunchPlan *plan, int host) {
    return hosts_count_ranks(&plan->hosts, host,
                             (Range){.count = plan->worker.replicas * plan->worker.ranks});
}

const Host *launch_plan_first_host(const LaunchPlan *plan, int replica) {
    return &plan->hosts.items[hosts_first_of(&plan->hosts, launch_plan_ranks(plan, replica))];
}

int launch_plan_first_gpu(const LaunchPlan *plan, int replica) {
    Range ranks = launch_plan_ranks(plan, replica);
    int host = hosts_first_of(&plan->hosts, ranks);
    int of_earlier_replicas = hosts_count_ranks(&plan->hosts, host, (Range){.count = ranks.begin});
    return of_earlier_replicas + (host == 0 ? plan->skipped_gpus : 0);
}
