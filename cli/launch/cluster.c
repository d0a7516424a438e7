#include "cli/launch/cluster.h"

#include "common/clock.h"

#include <stdlib.h>
#include <unistd.h>

#define LONGEST_LOOK 2.5 /* between two calls of cluster_observe; more, and we were suspended */

static bool open_desk(Cluster *cluster, Error *err) {
    Endpoint endpoint;
    bool is_local;
    if (!endpoint_parse(cluster_endpoint(cluster), &endpoint, err) ||
        !endpoint_resolve(&endpoint, &is_local, err))
        return false;
    cluster->plan.desk = desk_name(&endpoint);
    cluster->desk = desk_open(&cluster->plan.desk, err);
    return cluster->desk >= 0;
}

static bool start_members(Cluster *cluster, const Settings *settings, ClusterKind kind, Error *err) {
    cluster->coordinator = member_create(err);
    if (!cluster->coordinator)
        return false;
    const char *socket_folder = kind == CLUSTER_PRIVATE ? cluster->coordinator->child.scratch : NULL;
    if (!launch_plan_make(settings, socket_folder, &cluster->plan, err) ||
        (kind == CLUSTER_PUBLIC && !open_desk(cluster, err)))
        return false;
    member_assign(cluster->coordinator, &cluster->plan, MEMBER_COORDINATOR);
    cluster->lineup = calloc(1, sizeof *cluster->lineup);
    if (!cluster->lineup)
        return error_no_memory(err);
    cluster->lineup->plan = cluster->plan;
    return lineup_fill(cluster->lineup, NULL, err) && cluster_check(cluster, err);
}

Cluster *cluster_start(const Settings *settings, ClusterKind kind, Error *err) {
    Cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster) {
        error_no_memory(err);
        return NULL;
    }
    cluster->desk = -1;
    cluster->last_look = clock_seconds();
    if (start_members(cluster, settings, kind, err))
        return cluster;
    cluster_stop(cluster);
    return NULL;
}

void cluster_stop(Cluster *cluster) {
    if (!cluster)
        return;
    if (cluster->desk >= 0)
        close(cluster->desk);
    lineup_free(cluster->lineup);
    /* The coordinator goes last, so that it hears the replicas say goodbye and tells its clients. */
    if (cluster->coordinator) {
        child_stop(&cluster->coordinator->child);
        child_wait(&cluster->coordinator->child);
    }
    free(cluster->coordinator);
    free(cluster);
}

const char *cluster_endpoint(const Cluster *cluster) {
    return cluster->plan.coordinator.coordinator;
}

const char *cluster_client_key(const Cluster *cluster) {
    return cluster->plan.secrets.client;
}

bool cluster_check(Cluster *cluster, Error *err) {
    if (!member_check(cluster->coordinator, err))
        return false;
    EACH_MEMBER(member, cluster->lineup) {
        if (!member_check(member, err))
            return false;
    }
    return true;
}

double cluster_observe(Cluster *cluster, const LlmStatus *status) {
    double now = clock_seconds(), seconds = MIN(now - cluster->last_look, LONGEST_LOOK);
    cluster->last_look = now;
    member_observe(cluster->coordinator, status, seconds);
    if (!cluster->lineup)
        return seconds;
    EACH_MEMBER(member, cluster->lineup) {
        member_observe(member, status, seconds);
    }
    return seconds;
}
