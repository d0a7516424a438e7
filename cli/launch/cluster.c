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
#include <unistd.h>

/* Words of Open MPI's banners. */
#define LOST_HOST "Remote daemon:"
#define NO_START "unable to reliably start"

#define FIRST_DELAY 0.25
#define LONGEST_DELAY 30.0
#define HEALTHY_SECONDS 15.0 /* of being ready, after which the delay starts over */
#define LEAST_PATIENCE 3.0
#define JOINING_PATIENCE 600.0

enum { COORDINATOR = 0, FIRST_REPLICA = 1 };

/* Of one run. */
typedef struct {
    bool seen, given_up;
    double unseen_seconds, ready_seconds;
} Health;

typedef struct {
    Child child;
    char name[32];
    char tag[32];        /* its --replica-name */
    double ended, delay; /* `delay` lies between its end and its next start */
    Health health;
} Member;

struct Cluster {
    LaunchPlan plan;
    bool draining;
    int member_count;
    Member members[]; /* the coordinator, then the replicas */
};

static bool start_member(Cluster *cluster, int index, Error *err) {
    const LaunchPlan *plan = &cluster->plan;
    Member *member = &cluster->members[index];
    const char *keys = index == COORDINATOR ? plan->secrets.coordinator : plan->secrets.worker;
    Words command = {0};
    if (*keys)
        words_add_variable(&command, KEYS_VARIABLE, keys);
    if (index == COORDINATOR) {
        command_line_of_coordinator(&plan->programs, &plan->coordinator, &command);
    } else {
        int replica = index - FIRST_REPLICA;
        Placing placing = {.hosts = &plan->hosts,
                           .ranks = launch_plan_ranks(plan, replica),
                           .network = &plan->network,
                           .scratch = member->child.scratch,
                           .sends_keys = *keys && !launch_plan_first_host(plan, replica)->is_local};
        ReplicaLaunch launch = {placing, &plan->worker, member->tag};
        command_line_of_replica(&plan->programs, &launch, &command);
    }
    member->health = (Health){0};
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
        snprintf(member->tag, sizeof member->tag, "serve-%d-%d", getpid(), i);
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

const char *cluster_client_key(const Cluster *cluster) {
    return cluster->plan.secrets.client;
}

bool cluster_has_coordinator(const Cluster *cluster) {
    return cluster->members[COORDINATOR].child.keeper;
}

void cluster_drain(Cluster *cluster) {
    cluster->draining = true;
    child_signal(&cluster->members[COORDINATOR].child, SIGTERM);
}

/* Always fails. What Open MPI had to say is shown only where nothing better is known. */
static bool explain_end(Cluster *cluster, int index, Error *err) {
    Member *member = &cluster->members[index];
    int status = member->child.status;
    if ((status == ERROR_INPUT || status == ERROR_RUNTIME) && member->child.explained)
        return error_reported(err, (ErrorKind)status);
    const char *lost = strstr(member->child.held, LOST_HOST);
    if (lost && (lost = strstr(lost, " on node "))) {
        lost += strlen(" on node ");
        return error_runtime(err, "%s has lost %.*s: that host is down or cut off", member->name,
                             (int)strcspn(lost, " \n"), lost);
    }
    if (strstr(member->child.held, NO_START))
        return error_runtime(err, "%s could not be started on every host. `llm-cluster doctor` tells why",
                             member->name);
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
    if (member->health.ready_seconds > HEALTHY_SECONDS)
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
        if (i == COORDINATOR && cluster->draining) {
            child_poll(&member->child);
        } else if (child_poll(&member->child)) {
            if (member->health.given_up)
                error_reported(&cause, ERROR_RUNTIME);
            else
                explain_end(cluster, i, &cause);
            schedule_restart(member, &cause);
        } else if (!member->child.keeper && clock_seconds() >= member->ended + member->delay &&
                   !start_member(cluster, i, &cause)) {
            schedule_restart(member, &cause);
        }
    }
}

static const LlmReplica *find_replica(const LlmStatus *status, const Member *member) {
    for (int i = 0; i < status->replica_count; i++)
        if (strcmp(status->replicas[i]->name, member->tag) == 0)
            return status->replicas[i];
    return NULL;
}

static void note_seen(Member *member, double ready_seconds) {
    member->health.seen = true;
    member->health.unseen_seconds = 0;
    member->health.ready_seconds += ready_seconds;
}

static void note_unseen(Cluster *cluster, int index, double seconds) {
    Member *member = &cluster->members[index];
    Health *health = &member->health;
    double patience = health->seen || index == COORDINATOR
                          ? MAX(cluster->plan.coordinator.silence_timeout, LEAST_PATIENCE)
                          : JOINING_PATIENCE;
    health->unseen_seconds += seconds;
    if (!member->child.keeper || health->given_up || health->unseen_seconds < patience)
        return;
    health->given_up = true;
    if (index == COORDINATOR) {
        log_line("%s has not answered for %g s, so it is ended", member->name, patience);
        child_signal(&member->child, SIGKILL);
    } else {
        log_line("%s has been away from the coordinator for %g s, so it is ended", member->name, patience);
        child_stop(&member->child); /* mpirun must live to end the ranks on other hosts */
    }
}

void cluster_observe(Cluster *cluster, const LlmStatus *status, double seconds) {
    if (!status) {
        note_unseen(cluster, COORDINATOR, seconds);
        return;
    }
    note_seen(&cluster->members[COORDINATOR], seconds);
    for (int i = FIRST_REPLICA; i < cluster->member_count; i++) {
        const LlmReplica *replica = find_replica(status, &cluster->members[i]);
        if (replica)
            note_seen(&cluster->members[i], replica->state == LLM_REPLICA_READY ? seconds : 0);
        else
            note_unseen(cluster, i, seconds);
    }
}
