#include "cli/supervisor/recovery.h"

#include "common/clock.h"
#include "common/log.h"

#include <math.h>
#include <string.h>

/* Shares of --silence-timeout, so that one setting says how patient a cluster is. */
#define GRACE_SHARE 0.4 /* for which a host may be silent once its replica has gone */
#define BETWEEN_CALLS_SHARE 0.2
#define LEAST_GRACE 2.0

enum { MOST_DOUBLINGS = 4 }; /* of the pause after a rescue has failed */

static bool has_no_replica(const Deployment *deployment, const LlmStatus *status) {
    EACH_MEMBER(member, deployment->lineup) {
        if (member_find(member, status))
            return false;
    }
    return true;
}

static double silence_of(const Service *service) {
    return service->deployment->intent.settings.silence_timeout;
}

static void start_call(Recovery *recovery, const LaunchPlan *running, Service *service, bool is_rescue) {
    const Deployment *deployment = service->deployment;
    const Hosts *hosts = &deployment->intent.hosts;
    bool wanted[MAX_HOSTS];
    for (int host = 0; host < hosts->count; host++)
        wanted[host] = is_rescue ? !hosts->items[host].is_local : deployment->lost[host];
    Error cause;
    double seconds = MAX(silence_of(service) * (is_rescue ? GRACE_SHARE : 1), LEAST_GRACE);
    *recovery = (Recovery){errand_call_hosts(running, hosts, wanted, seconds, &cause), service, is_rescue};
    if (recovery->call)
        return;
    log_failure(&cause);
    service->next_call = clock_seconds() + seconds;
}

static bool needs_rescue(const Service *service, const LlmStatus *status) {
    return !hosts_are_local(&service->deployment->lineup->plan.hosts) &&
           has_no_replica(service->deployment, status);
}

static Service *find_in_need(const Portfolio *portfolio, const LlmStatus *status) {
    for (int i = 0; i < portfolio->count; i++)
        if (needs_rescue(portfolio->services[i], status) &&
            clock_seconds() >= portfolio->services[i]->next_call)
            return portfolio->services[i];
    return NULL;
}

/* The one whose call is longest overdue, so that several take turns. */
static Service *find_shrunk(const Portfolio *portfolio) {
    Service *found = NULL;
    for (int i = 0; i < portfolio->count; i++) {
        Service *service = portfolio->services[i];
        if (deployment_count_lost(service->deployment) > 0 &&
            service->next_call <= (found ? found->next_call : clock_seconds()))
            found = service;
    }
    return found;
}

static bool has_ranks_on(const LaunchPlan *plan, const Host *host) {
    for (int i = 0; i < plan->hosts.count; i++)
        if (hosts_are_same(&plan->hosts.items[i], host))
            return launch_plan_count_ranks(plan, i) > 0;
    return false;
}

/* Fills in `lost`. Returns a host whose loss or return calls for a change, or NULL. A host on probation is
 * used again at once only if another has been lost. */
static const Host *judge_hosts(const Recovery *recovery, bool *lost) {
    Service *service = recovery->service;
    const Deployment *deployment = service->deployment;
    const Host *news = NULL;
    double now = clock_seconds();
    for (int i = 0; i < deployment->intent.hosts.count; i++) {
        const Host *host = &deployment->intent.hosts.items[i];
        bool has_answered = errand_has_answered(recovery->call, i);
        if (deployment->lost[i])
            presence_note_call(&service->presence, i, has_answered, now);
        if (recovery->is_rescue)
            lost[i] = !has_answered;
        else
            lost[i] =
                deployment->lost[i] && !presence_is_back(&service->presence, i, silence_of(service), now);
        if (recovery->is_rescue ? lost[i] && has_ranks_on(&deployment->lineup->plan, host)
                                : deployment->lost[i] && !lost[i])
            news = host;
    }
    return news;
}

static bool conclude(const Recovery *recovery, const LlmStatus *status, Proposal *out) {
    Service *service = recovery->service;
    Error cause;
    if (!errand_check(recovery->call, &cause))
        return false;
    service->next_call = clock_seconds() + BETWEEN_CALLS_SHARE * silence_of(service);
    bool lost[MAX_HOSTS] = {0};
    const Host *news = judge_hosts(recovery, lost);
    if (!news || (recovery->is_rescue && !has_no_replica(service->deployment, status)))
        return false;
    *out = (Proposal){.service = service, .next = deployment_copy(service->deployment, &cause)};
    if (!out->next)
        return false;
    memcpy(out->next->lost, lost, sizeof lost);
    snprintf(out->title, sizeof out->title, "%s %.64s for %.200s",
             recovery->is_rescue ? "doing without" : "taking back", news->name, service_title(service));
    return true;
}

bool recovery_advance(Recovery *recovery, const LaunchPlan *running, const Portfolio *portfolio,
                      const LlmStatus *status, Proposal *out) {
    Service *in_need = find_in_need(portfolio, status);
    if (!recovery->call) {
        Service *service = in_need ? in_need : find_shrunk(portfolio);
        if (service)
            start_call(recovery, running, service, in_need != NULL);
        return false;
    }
    if (in_need && !recovery->is_rescue)
        errand_call_off(recovery->call);
    if (!errand_is_over(recovery->call))
        return false;
    bool has_proposal = conclude(recovery, status, out);
    recovery_yield(recovery);
    return has_proposal;
}

bool recovery_yield(Recovery *recovery) {
    if (recovery->call && !errand_is_over(recovery->call)) {
        errand_call_off(recovery->call);
        return false;
    }
    errand_free(recovery->call);
    recovery->call = NULL;
    return true;
}

void recovery_note_outcome(Recovery *recovery, const Error *failure) {
    Service *service = recovery->service;
    bool is_setback = recovery->is_rescue ? !failure : failure != NULL;
    if (is_setback)
        presence_note_setback(&service->presence, clock_seconds());
    double pause =
        ldexp(BETWEEN_CALLS_SHARE * silence_of(service), MIN(service->failed_rescues, MOST_DOUBLINGS));
    service->next_call = clock_seconds() + (failure ? pause : 0);
    service->failed_rescues = recovery->is_rescue && failure ? service->failed_rescues + 1 : 0;
}
