#include "cli/launch/cluster.h"

#include "cli/launch/child.h"
#include "cli/launch/keeper.h"
#include "cli/launch/plan.h"
#include "cli/output.h"
#include "common/clock.h"
#include "common/log.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_DELAY 0.25
#define LONGEST_DELAY 30.0
#define HEALTHY_SECONDS 60.0

enum { COORDINATOR = 0, FIRST_REPLICA = 1 };

typedef struct {
    Child child;
    char name[32];
    double started, ended, delay; /* `delay` lies between its end and its next start */
} Member;

struct Cluster {
    LaunchPlan plan;
    int member_count;
    Member members[]; /* the coordinator, then the replicas */
};

static bool start_member(Cluster *cluster, int index, Error *err) {
    const LaunchPlan *plan = &cluster->plan;
    Member *member = &cluster->members[index];
    Words command = {0};
    if (index == COORDINATOR) {
        command_line_of_coordinator(&plan->programs, &plan->coordinator, &command);
    } else {
        ReplicaLaunch launch = {.settings = &plan->worker,
                                .hosts = &plan->hosts,
                                .ranks = launch_plan_ranks(plan, index - FIRST_REPLICA),
                                .scratch = member->child.scratch};
        command_line_of_replica(&plan->programs, &launch, &command);
    }
    member->started = clock_seconds();
    /* mpirun hands SIGUSR1 to the ranks, whereas on SIGTERM it kills them. */
    bool ok = child_start(&member->child, &command, index == COORDINATOR ? SIGINT : SIGUSR1, err);
    words_free(&command);
    return ok;
}

static bool start_members(Cluster *cluster, const Settings *settings, ClusterKind kind, Error *err) {
    for (int i = 0; i < cluster->member_count; i++) {
        Member *member = &cluster->members[i];
        if (!child_init(&member->child, err))
            return false;
        if (i == COORDINATOR || settings->replicas == 1)
            snprintf(member->name, sizeof member->name, i == COORDINATOR ? "the coordinator" : "the replica");
        else
            snprintf(member->name, sizeof member->name, "replica %d of %d", i, settings->replicas);
    }
    const char *socket_folder = kind == CLUSTER_PRIVATE ? cluster->members[COORDINATOR].child.scratch : NULL;
    if (!launch_plan_make(settings, socket_folder, &cluster->plan, err))
        return false;
    for (int i = 0; i < cluster->member_count; i++)
        if (!start_member(cluster, i, err))
            return false;
    return true;
}

Cluster *cluster_start(const Settings *settings, ClusterKind kind, Error *err) {
    int member_count = FIRST_REPLICA + settings->replicas;
    Cluster *cluster = calloc(1, sizeof *cluster + (size_t)member_count * sizeof(Member));
    if (!cluster) {
        error_no_memory(err);
        return NULL;
    }
    cluster->member_count = member_count;
    if (start_members(cluster, settings, kind, err))
        return cluster;
    cluster_stop(cluster);
    return NULL;
}

void cluster_stop(Cluster *cluster) {
    if (!cluster)
        return;
    for (int i = FIRST_REPLICA; i < cluster->member_count; i++)
        child_stop(&cluster->members[i].child);
    for (int i = FIRST_REPLICA; i < cluster->member_count; i++)
        child_wait(&cluster->members[i].child);
    /* The coordinator goes last, so that it hears the replicas say goodbye and tells its clients. */
    Child *coordinator = &cluster->members[COORDINATOR].child;
    child_stop(coordinator);
    child_wait(coordinator);

    free(cluster);
}

const char *cluster_endpoint(const Cluster *cluster) {
    return cluster->plan.coordinator.coordinator;
}

/* Always fails. What Open MPI had to say is shown only where nothing better is known. */
static bool explain_end(Cluster *cluster, int index, Error *err) {
    Member *member = &cluster->members[index];
    int status = member->child.status;
    if (status == ERROR_INPUT && member->child.explained)
        return error_reported(err, ERROR_INPUT);
    int signal = status - KEEPER_SIGNAL_BASE;
    if (signal > 0 && signal < NSIG)
        return error_runtime(err, "%s ended on signal %d (%s)%s", member->name, signal, strsignal(signal),
                             signal == SIGKILL && index != COORDINATOR
                                 ? ". If memory ran out, lower --memory or use --dtype int8"
                                 : "");
    if (!member->child.explained)
        child_show_held(&member->child);
    return error_runtime(err, "%s ended with status %d", member->name, status);
}

bool cluster_check(Cluster *cluster, Error *err) {
    for (int i = 0; i < cluster->member_count; i++)
        if (child_poll(&cluster->members[i].child))
            return explain_end(cluster, i, err);
    return true;
}

static void schedule_restart(Member *member, const Error *cause) {
    member->ended = clock_seconds();
    if (member->ended - member->started > HEALTHY_SECONDS)
        member->delay = 0;
    member->delay = MIN(MAX(2 * member->delay, FIRST_DELAY), LONGEST_DELAY);
    if (cause->message[0])
        log_failure(cause);
    log_line("restarting %s in %g s", member->name, member->delay);
}

void cluster_supervise(Cluster *cluster) {
    for (int i = 0; i < cluster->member_count; i++) {
        Member *member = &cluster->members[i];
        Error cause;
        if (child_poll(&member->child)) {
            explain_end(cluster, i, &cause);
            schedule_restart(member, &cause);
        } else if (!member->child.keeper && clock_seconds() >= member->ended + member->delay &&
                   !start_member(cluster, i, &cause)) {
            schedule_restart(member, &cause);
        }
    }
}
