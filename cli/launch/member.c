#include "cli/launch/member.h"

#include "cli/launch/keeper.h"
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

/* A start that is stuck looks like one that is slow, so each of these many gets twice the time of the last.
 */
enum { STARTS_TO_TRY = 4 };

static bool is_coordinator(const Member *member) {
    return member->replica == MEMBER_COORDINATOR;
}

Member *member_create(Error *err) {
    static int created;
    Member *member = calloc(1, sizeof *member);
    if (!(member || error_no_memory(err)) || !child_init(&member->child, err)) {
        free(member);
        return NULL;
    }
    member->is_off = true;
    snprintf(member->tag, sizeof member->tag, "serve-%d-%d", getpid(), created++);
    return member;
}

void member_assign(Member *member, const LaunchPlan *plan, int replica) {
    const Settings *worker = &plan->worker;
    member->plan = plan;
    member->replica = replica;
    if (is_coordinator(member)) {
        snprintf(member->name, sizeof member->name, "the coordinator");
        return;
    }
    member->roll.hosts = &plan->hosts;
    member->roll.ranks = launch_plan_ranks(plan, replica);
    char place[40] = "the replica";
    if (worker->replicas > 1)
        snprintf(place, sizeof place, "replica %d of %d", replica + 1, worker->replicas);
    snprintf(member->name, sizeof member->name, "%s%s%.80s", place, *worker->served_model_name ? " for " : "",
             worker->served_model_name);
}

/* ---- Starting ---- */

/* A replica gives signs only until it joins, so whatever the coordinator lists under its name is its last
 * run. An mpirun that we end in mid-start may crash, which is no news. */
static bool hear_replica(void *context, const char *line) {
    static const char PREFIX[] = "llm-worker: ";
    Member *member = context;
    if (roll_call_hear(&member->roll, line)) {
        member->health.seen = false;
        member->health.unseen_seconds = 0;
        return true;
    }
    if (words_start_with(line, PREFIX)) {
        const char *words = line + strlen(PREFIX);
        snprintf(member->last_words, sizeof member->last_words, "%.*s", (int)strcspn(words, "\n"), words);
    }
    return member->health.given_up || (member->is_off && !member->health.seen);
}

static void describe_coordinator(const Member *member, Words *command) {
    const LaunchPlan *plan = member->plan;
    if (*plan->secrets.coordinator)
        words_add_variable(command, KEYS_VARIABLE, plan->secrets.coordinator);
    if (*plan->desk.text)
        words_add_variable(command, DESK_VARIABLE, plan->desk.text);
    if (*plan->desk.text && member->runs > 0)
        words_add_variable(command, DESK_AWAITED_VARIABLE, "1");
    command_line_of_coordinator(&plan->programs, &plan->coordinator, command);
}

static void describe_replica(Member *member, Words *command) {
    const LaunchPlan *plan = member->plan;
    const char *keys = plan->secrets.worker;
    if (*keys)
        words_add_variable(command, KEYS_VARIABLE, keys);
    Placing placing = {.hosts = &plan->hosts,
                       .ranks = launch_plan_ranks(plan, member->replica),
                       .network = &plan->network,
                       .scratch = member->child.scratch,
                       .sends_keys = *keys && !launch_plan_first_host(plan, member->replica)->is_local};
    ReplicaLaunch launch = {placing, &plan->worker, member->tag, plan->rank_room,
                            launch_plan_first_gpu(plan, member->replica)};
    command_line_of_replica(&plan->programs, &launch, command);
    member->roll = (RollCall){.hosts = placing.hosts, .ranks = placing.ranks};
    member->child.hear = hear_replica;
    member->child.context = member;
}

static bool start(Member *member, Error *err) {
    Words command = {0};
    if (is_coordinator(member))
        describe_coordinator(member, &command);
    else
        describe_replica(member, &command);
    member->health = (MemberHealth){0};
    member->former = member->listed;
    member->last_words[0] = '\0';
    member->is_off = false;
    member->runs++;
    /* mpirun hands SIGUSR1 to the ranks, whereas on SIGTERM it kills them. */
    bool ok = child_start(&member->child, &command, is_coordinator(member) ? SIGINT : SIGUSR1, err);
    words_free(&command);
    return ok;
}

/* ---- Ending ---- */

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
static bool explain_end(Member *member, Error *err) {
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
                             is_coordinator(member) ? "" : advice_on_signal(signal));
    if (strstr(member->child.held, LOST_RANK)) /* Open MPI 5's other ranks may notice before mpirun does */
        return error_runtime(err, "%s has lost a rank, which crashed or was killed%s", member->name,
                             advice_on_signal(SIGKILL));
    if (!member->child.explained)
        child_show_held(&member->child);
    return error_runtime(err, "%s ended with status %d", member->name, status);
}

static void schedule_restart(Member *member, const Error *cause) {
    member->ended = clock_seconds();
    member->failed_starts += member->health.ready_seconds == 0;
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

bool member_check(Member *member, Error *err) {
    if (member->is_off)
        return !member_dismiss(member) || start(member, err);
    bool has_ended = child_poll(&member->child);
    if (!check_start(member, err))
        return false;
    if (!has_ended)
        return !member->health.given_up || !is_due(member) || start(member, err);
    if (!member->health.given_up)
        return explain_end(member, err);
    if (member->stuck_starts >= STARTS_TO_TRY)
        return error_runtime(err,
                             "%s was stuck in each of %d starts. `llm-cluster doctor` checks the hosts; if "
                             "they are only slow, raise --silence-timeout",
                             member->name, STARTS_TO_TRY);
    schedule_restart(member, &(Error){0});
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

void member_supervise(Member *member) {
    Error cause = {0};
    if (member->is_off) {
        if (member_dismiss(member) && !start(member, &cause))
            schedule_restart(member, &cause);
    } else if (child_poll(&member->child)) {
        if (!member->health.given_up)
            explain_end(member, &cause);
        schedule_restart(member, &cause);
    } else if (!check_start(member, &cause)) {
        give_up_replica(member, &cause);
    } else if (is_due(member) && !start(member, &cause)) {
        schedule_restart(member, &cause);
    }
}

bool member_dismiss(Member *member) {
    member->is_off = true;
    member->stuck_starts = member->failed_starts = 0;
    member->delay = 0;
    child_stop(&member->child);
    child_poll(&member->child);
    return !member->child.keeper;
}

/* ---- Watching ---- */

static RunMark mark_of(const LlmReplica *replica) {
    return (RunMark){replica->id, replica->rank_count ? replica->ranks[0]->pid : 0};
}

/* The coordinator lists a dead run for a moment more, under the same name as the next. */
const LlmReplica *member_find(const Member *member, const LlmStatus *status) {
    for (int i = 0; status && i < status->replica_count; i++) {
        RunMark mark = mark_of(status->replicas[i]);
        bool is_former = mark.id == member->former.id && mark.pid == member->former.pid;
        if (strcmp(status->replicas[i]->name, member->tag) == 0 && !is_former)
            return status->replicas[i];
    }
    return NULL;
}

bool member_is_live(const Member *member) {
    return member->child.keeper && !member->is_off && !member->health.given_up;
}

static void note_seen(Member *member, bool is_ready, double seconds) {
    member->health.seen = true;
    member->health.unseen_seconds = 0;
    if (is_ready && member_is_live(member)) {
        member->health.ready_seconds += seconds;
        member->stuck_starts = member->failed_starts = 0;
    }
}

static double patience_with(const Member *member) {
    double silence = member->plan->coordinator.silence_timeout;
    if (is_coordinator(member) || member->health.seen)
        return MAX(silence, LEAST_PATIENCE);
    double first = MAX(silence, LEAST_STARTING_PATIENCE) + floor(PATIENCE_A_HOST * member->plan->hosts.count);
    return ldexp(first, MIN(member->stuck_starts, STARTS_TO_TRY - 1));
}

static void note_unseen(Member *member, double seconds) {
    MemberHealth *health = &member->health;
    double patience = patience_with(member);
    /* A start needs the processor, so its clock runs slower while others compete for that. */
    bool is_starting = !is_coordinator(member) && !health->seen;
    health->unseen_seconds += is_starting ? seconds / MIN(host_crowding(""), MOST_CROWDING) : seconds;
    if (!member_is_live(member) || health->unseen_seconds < patience)
        return;
    Error cause;
    if (is_coordinator(member)) {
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

void member_observe(Member *member, const LlmStatus *status, double seconds) {
    const LlmReplica *replica = member_find(member, status);
    if (replica)
        member->listed = mark_of(replica);
    if (is_coordinator(member) && status)
        note_seen(member, true, seconds);
    else if (replica)
        note_seen(member, replica->state == LLM_REPLICA_READY, seconds);
    else if (is_coordinator(member) || status)
        note_unseen(member, seconds);
}
