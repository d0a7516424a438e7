/* One program of a cluster, the coordinator or a replica's mpirun, through all of its runs: starting it,
 * telling why it ended, and ending it when it is frozen or stuck. Nothing here waits. */
#pragma once

#include "cli/launch/child.h"
#include "cli/launch/plan.h"
#include "cli/launch/roll_call.h"
#include "client/llmclient.h"

enum { MEMBER_COORDINATOR = -1 };

/* How the coordinator lists a run. A new coordinator uses ids again, and a container pids. */
typedef struct {
    uint64_t id;
    int pid;
} RunMark;

/* Of one run. */
typedef struct {
    bool seen, given_up, hosts_checked;
    double unseen_seconds, ready_seconds;
} MemberHealth;

typedef struct {
    const LaunchPlan *plan; /* borrowed */
    int replica;            /* its number in the plan, or MEMBER_COORDINATOR */
    char name[128];         /* for messages */
    char tag[32];           /* its --replica-name */

    Child child;
    bool is_off; /* it has not been started yet, or has been dismissed */
    int runs;
    double ended, delay;             /* `delay` lies between its end and its next start */
    int stuck_starts, failed_starts; /* since it was last ready */
    MemberHealth health;
    RunMark listed, former; /* the last run that was seen, and the same as of the last start */
    RollCall roll;
    char last_words[sizeof((Error *)0)->message]; /* llm-worker's last line in this run */
} Member;

/* It starts off. It needs member_assign before anything else, and the caller frees it once it has ended. */
Member *member_create(Error *err);

/* Says what its next runs are. A run that is under way must have the same ranks on the same hosts. */
void member_assign(Member *member, const LaunchPlan *plan, int replica);

/* Call one of these three often: they pass on the program's output. The first two start it if it is off.
 * When it has ended, or its ranks are on other hosts than planned, the first fails, and the second starts it
 * again after a delay that grows while it keeps failing. The first too tries a start again that was stuck,
 * but only a few times. The third ends it, and returns whether it has gone. */
bool member_check(Member *member, Error *err);
void member_supervise(Member *member);
bool member_dismiss(Member *member);

/* Its latest run's entry in `status`, which may be NULL; or NULL. */
const LlmReplica *member_find(const Member *member, const LlmStatus *status);

/* Whether it runs, and nothing is ending it. */
bool member_is_live(const Member *member);

/* Ends it once it has gone unseen for --silence-timeout. Until a replica joins, its signs count instead.
 * `status` is NULL if the coordinator did not answer, and `seconds` have passed since the last call. */
void member_observe(Member *member, const LlmStatus *status, double seconds);
