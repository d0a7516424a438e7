#include "cli/launch/cluster.h"

#include "cli/launch/child.h"
#include "cli/launch/keeper.h"
#include "cli/launch/plan.h"
#include "cli/launch/roll_call.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "common/clock.h"
#include "common/host/host.h"
#include "common/log.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Words of Open MPI's banners. */
#define LOST_HOST "Remote daemon:"
#define LOST_RANK "occurred in Socket closed"
#define NO_FILES "system limit on number of "
#define NO_SLOTS "are already filled"
#define NO_START_IN_4 "unable to reliably start"
#define NO_START_IN_5 "daemon failed to report back"

#define FIRST_DELAY 0.25
#define LONGEST_DELAY 30.0
#define HEALTHY_SECONDS 15.0 /* of being ready, after which the delay starts over */
#define LEAST_PATIENCE 3.0
#define LEAST_STARTING_PATIENCE 5.0
#define PATIENCE_A_HOST 0.05
#define MOST_CROWDING 4.0 /* since ranks that are stuck may spin, and crowd the host themselves */
#define LONGEST_LOOK 2.5  /* between two calls of cluster_observe; more, and we were suspended */

/* A start that is stuck looks like one that is slow, so each of these many gets twice the time of the last.
 */
enum { STARTS_TO_TRY = 4 };

enum { COORDINATOR = 0, FIRST_REPLICA = 1 };

/* Of one run. */
typedef struct {
    bool seen, given_up, hosts_checked;
    double unseen_seconds, ready_seconds;
} Health;

typedef struct {
    Child child;
    char name[32];
    char tag[32];        /* its --replica-name */
    double ended, delay; /* `delay` lies between its end and its next start */
    int stuck_starts;    /* since it was last ready */
    Health health;
    RollCall roll;
} Member;

struct Cluster {
    LaunchPlan plan;
    bool draining;
    double last_look;
    int member_count;
    Member members[]; /* the coordinator, then the replicas */
};

/* A replica gives signs only until it joins, so whatever the coordinator lists under its name is its last
 * run. An mpirun that we end in mid-start may crash, which is no news. */
static bool hear_replica(void *context, const char *line) {
    Member *member = context;
    if (!roll_call_hear(&member->roll, line))
        return member->health.given_up;
    member->health.seen = false;
    member->health.unseen_seconds = 0;
    return true;
}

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
        member->roll = (RollCall){.hosts = placing.hosts, .ranks = placing.ranks};
        member->child.hear = hear_replica;
        member->child.context = member;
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
    cluster->last_look = clock_seconds();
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

static const char *advice_on_signal(int signal) {
    return signal == SIGKILL  ? ". If memory ran out, lower --memory or use --dtype int8"
           : signal == SIGBUS ? ". If /dev/shm filled up, enlarge it; in Docker, with --shm-size"
                              : "";
}

/* mpirun may hang after it has said so. */
static bool check_descriptors(const Member *member, Error *err) {
    return !strstr(member->child.held, NO_FILES) ||
           error_runtime(err, "%s ran out of file descriptors on one of its hosts. Raise `ulimit -n` there",
                         member->name);
}

/* Always fails. What Open MPI had to say is shown only where nothing better is known. */
static bool explain_end(Cluster *cluster, int index, Error *err) {
    Member *member = &cluster->members[index];
    int status = member->child.status;
    if ((status == ERROR_INPUT || status == ERROR_RUNTIME) && member->child.explained)
        return error_reported(err, (ErrorKind)status);
    const char *lost = strstr(member->child.held, LOST_HOST);
    bool was_launched = roll_call_is_complete(&member->roll);
    if (lost && was_launched && (lost = strstr(lost, " on node "))) {
        lost += strlen(" on node ");
        return error_runtime(err, "%s has lost %.*s: that host is down or cut off", member->name,
                             (int)strcspn(lost, " \n"), lost);
    }
    if (!check_descriptors(member, err))
        return false;
    if (strstr(member->child.held, NO_SLOTS))
        return error_input(err,
                           "mpirun finds no room for %s on the hostfile's hosts. Under Slurm, list nodes of "
                           "the job, each by its NodeName",
                           member->name);
    if ((lost && !was_launched) || strstr(member->child.held, NO_START_IN_4) ||
        strstr(member->child.held, NO_START_IN_5))
        return error_runtime(err, "%s could not be started on every host. `llm-cluster doctor` tells why",
                             member->name);
    int signal = status - KEEPER_SIGNAL_BASE;
    if (signal > 0 && signal < NSIG)
        return error_runtime(err, "%s ended on signal %d (%s)%s", member->name, signal, strsignal(signal),
                             index == COORDINATOR ? "" : advice_on_signal(signal));
    if (strstr(member->child.held, LOST_RANK)) /* Open MPI 5's other ranks may notice before mpirun does */
        return error_runtime(err, "%s has lost a rank, which crashed or was killed%s", member->name,
                             advice_on_signal(SIGKILL));
    if (!member->child.explained)
        child_show_held(&member->child);
    return error_runtime(err, "%s ended with status %d", member->name, status);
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

static bool is_due(const Member *member) {
    return !member->child.keeper && clock_seconds() >= member->ended + member->delay;
}

/* Finds what is wrong with a start that still runs. Its hosts are judged once, when all ranks have told
 * theirs. */
static bool check_start(Member *member, Error *err) {
    if (!member->roll.hosts || !member->child.keeper || member->health.given_up ||
        member->health.hosts_checked)
        return true;
    if (!roll_call_is_complete(&member->roll))
        return check_descriptors(member, err);
    member->health.hosts_checked = true;
    return roll_call_check_hosts(&member->roll, err);
}

static bool check_member(Cluster *cluster, int index, Error *err) {
    Member *member = &cluster->members[index];
    bool has_ended = child_poll(&member->child);
    if (!check_start(member, err))
        return false;
    if (!has_ended)
        return !member->health.given_up || !is_due(member) || start_member(cluster, index, err);
    if (!member->health.given_up)
        return explain_end(cluster, index, err);
    if (member->stuck_starts >= STARTS_TO_TRY)
        return error_runtime(err,
                             "%s was stuck in each of %d starts. `llm-cluster doctor` checks the hosts; if "
                             "they are only slow, raise --silence-timeout",
                             member->name, STARTS_TO_TRY);
    schedule_restart(member, &(Error){0});
    return true;
}

bool cluster_check(Cluster *cluster, Error *err) {
    for (int i = 0; i < cluster->member_count; i++)
        if (!check_member(cluster, i, err))
            return false;
    return true;
}

/* It is told to stop, and not killed: mpirun must live to end the ranks on other hosts. */
static void give_up_replica(Member *member, const Error *cause) {
    progress_clear();
    log_failure(cause);
    member->health.given_up = true;
    member->stuck_starts++;
    child_stop(&member->child);
}

void cluster_supervise(Cluster *cluster) {
    for (int i = 0; i < cluster->member_count; i++) {
        Member *member = &cluster->members[i];
        Error cause = {0};
        if (i == COORDINATOR && cluster->draining) {
            child_poll(&member->child);
        } else if (child_poll(&member->child)) {
            if (!member->health.given_up)
                explain_end(cluster, i, &cause);
            schedule_restart(member, &cause);
        } else if (!check_start(member, &cause)) {
            give_up_replica(member, &cause);
        } else if (is_due(member) && !start_member(cluster, i, &cause)) {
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

static void note_seen(Member *member, bool is_ready, double seconds) {
    member->health.seen = true;
    member->health.unseen_seconds = 0;
    if (is_ready && !member->health.given_up) {
        member->health.ready_seconds += seconds;
        member->stuck_starts = 0;
    }
}

static double patience_with(const Cluster *cluster, int index) {
    const Member *member = &cluster->members[index];
    double silence = cluster->plan.coordinator.silence_timeout;
    if (index == COORDINATOR || member->health.seen)
        return MAX(silence, LEAST_PATIENCE);
    double first = MAX(silence, LEAST_STARTING_PATIENCE) + floor(PATIENCE_A_HOST * cluster->plan.hosts.count);
    return ldexp(first, MIN(member->stuck_starts, STARTS_TO_TRY - 1));
}

static void note_unseen(Cluster *cluster, int index, double seconds) {
    Member *member = &cluster->members[index];
    Health *health = &member->health;
    double patience = patience_with(cluster, index);
    /* A start needs the processor, so its clock runs slower while others compete for that. */
    bool is_starting = index != COORDINATOR && !health->seen;
    health->unseen_seconds += is_starting ? seconds / MIN(host_crowding(""), MOST_CROWDING) : seconds;
    if (!member->child.keeper || health->given_up || health->unseen_seconds < patience)
        return;
    Error cause;
    if (index == COORDINATOR) {
        log_line("%s has not answered for %g s, so it is ended", member->name, patience);
        health->given_up = true;
        child_signal(&member->child, SIGKILL);
    } else if (health->seen) {
        error_set(&cause, ERROR_RUNTIME, "%s has been away from the coordinator for %g s, so it is ended",
                  member->name, patience);
        give_up_replica(member, &cause);
    } else {
        roll_call_explain_wait(&member->roll, &cause);
        error_add_context(&cause, "the start of %s has been stuck for over %g s, so it is ended",
                          member->name, patience);
        give_up_replica(member, &cause);
    }
}

void cluster_observe(Cluster *cluster, const LlmStatus *status) {
    double now = clock_seconds(), seconds = MIN(now - cluster->last_look, LONGEST_LOOK);
    cluster->last_look = now;
    if (!status) {
        note_unseen(cluster, COORDINATOR, seconds);
        return;
    }
    note_seen(&cluster->members[COORDINATOR], true, seconds);
    for (int i = FIRST_REPLICA; i < cluster->member_count; i++) {
        const LlmReplica *replica = find_replica(status, &cluster->members[i]);
        if (replica)
            note_seen(&cluster->members[i], replica->state == LLM_REPLICA_READY, seconds);
        else
            note_unseen(cluster, i, seconds);
    }
}
