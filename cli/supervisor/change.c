#include "cli/supervisor/change.h"

#include <string.h>

/* An old version's replica is started again to finish its answers, until it has failed so often. */
enum { STARTS_TO_FINISH = 2 };

static const Lineup NONE;

static const Lineup *old_lineup(const Change *change) {
    return change->service->deployment ? change->service->deployment->lineup : &NONE;
}

static const Lineup *new_lineup(const Change *change) {
    return change->next ? change->next->lineup : &NONE;
}

static bool is_old(const Change *change, const Member *member) {
    return member->plan == &old_lineup(change)->plan;
}

static bool is_kept(const Change *change, const Member *member) {
    return is_old(change, member) && change->keeps[member->replica];
}

void change_begin(Change *change, const Berth *berth, const LlmStatus *status) {
    change->failure = (Error){0};
    memcpy(change->keeps, berth->keeps, sizeof change->keeps);
    bool old_ones_serve = !change->service->deployment || !change->next;
    EACH_MEMBER(member, old_lineup(change)) {
        old_ones_serve |= deployment_find_ready(member, status) != NULL;
    }
    change->course = course_begin(berth->has_room_for_both, old_ones_serve);
}

Duty change_duty(const Change *change, const Member *member) {
    if (is_kept(change, member))
        return DUTY_SERVE;
    return is_old(change, member) ? course_old_duty(change->course) : course_new_duty(change->course);
}

bool change_moves_requests(const Change *change) {
    return change->service->deployment && change->next &&
           strcmp(old_lineup(change)->plan.worker.model_version,
                  new_lineup(change)->plan.worker.model_version) == 0;
}

const Deployment *change_favourite(const Change *change) {
    return course_favours_new(change->course) ? change->next : change->service->deployment;
}

/* The requests that a lineup's version still has, or -1 if none of its replicas is there to tell. */
static int count_unfinished(const Lineup *lineup, const LlmStatus *status) {
    EACH_MEMBER(member, lineup) {
        const LlmReplica *replica = member_find(member, status);
        if (replica)
            return replica->version_requests;
    }
    return -1;
}

/* Only a status from after the briefing shows that no more requests will come to it. */
static bool may_stop(const Change *change, const Lineup *lineup, const Member *member, Sighting sighting) {
    if (member->is_off)
        return true;
    if (!sighting.status || !sighting.is_briefed)
        return false;
    const LlmReplica *replica = member_find(member, sighting.status);
    if (change_moves_requests(change))
        return !replica || replica->active_requests == 0;
    int unfinished = count_unfinished(lineup, sighting.status);
    if (unfinished >= 0)
        return unfinished == 0;
    return !is_old(change, member) || member->failed_starts >= STARTS_TO_FINISH;
}

static void prove(Change *change, Member *member) {
    Error cause;
    if (change->failure.kind || member_check(member, &cause))
        return;
    if (!cause.message[0])
        snprintf(cause.message, sizeof cause.message, "%s", member->last_words);
    change->failure = cause;
    member_dismiss(member);
}

static SideFacts tend(Change *change, const Lineup *lineup, Sighting sighting) {
    SideFacts facts = {.is_ready = true, .is_gone = true};
    EACH_MEMBER(member, lineup) {
        Duty duty = change_duty(change, member);
        if (duty == DUTY_PROVE)
            prove(change, member);
        else if (duty == DUTY_REST || (duty == DUTY_RETIRE && may_stop(change, lineup, member, sighting)))
            member_dismiss(member);
        else
            member_supervise(member);
        if (is_kept(change, member))
            continue;
        facts.is_ready &= deployment_find_ready(member, sighting.status) != NULL;
        facts.is_gone &= member->is_off && !member->child.keeper;
        facts.has_failed |= member->failed_starts > 0;
    }
    return facts;
}

void change_advance(Change *change, Sighting sighting) {
    SideFacts old = tend(change, old_lineup(change), sighting),
              fresh = tend(change, new_lineup(change), sighting);
    fresh.has_failed = change->failure.kind != ERROR_NONE;
    change->course.phase = course_next(change->course, old, fresh, sighting.is_briefed);
}

void change_call_off(Change *change) {
    if (!change->failure.kind && change->course.phase != PHASE_RETIRING)
        error_set(&change->failure, ERROR_RUNTIME, "it was called off");
}

bool change_finish(Change *change, Error *err) {
    Deployment *old = change->service->deployment, *next = change->next;
    change->next = NULL;
    if (change->course.phase == PHASE_UNDONE) {
        deployment_free(next);
        *err = change->failure;
        return false;
    }
    for (int i = 0; old && next && i < next->lineup->count; i++) {
        if (!change->keeps[i])
            continue;
        next->lineup->members[i] = old->lineup->members[i];
        old->lineup->members[i] = NULL;
        member_assign(next->lineup->members[i], &next->lineup->plan, i);
    }
    change->service->deployment = next;
    deployment_free(old);
    return true;
}

const char *change_notice(const Change *change) {
    if (!change->next)
        return "the model takes no new request, and stops once its answers have ended";
    if (!change->service->deployment)
        return "the model fits, and is served once it has loaded";
    bool is_same_version = change_moves_requests(change);
    if (change->course.phase == PHASE_CLEARING)
        return is_same_version ? "both shapes do not fit at once: requests will wait while the new one "
                                 "loads, and then go on"
                               : "both versions do not fit at once: running answers will end first, and new "
                                 "requests will wait while the new one loads";
    if (change->course.pauses)
        return "no replica is ready: requests will wait while the new ones load, and then go on";
    return is_same_version
               ? "both shapes fit: service will not pause, and running requests will move to the new one"
               : "both versions fit: service will not pause, and running answers will end on the old one";
}

static double loaded_share(const Lineup *lineup, const LlmStatus *status) {
    double sum = 0;
    int count = 0;
    EACH_MEMBER(member, lineup) {
        const LlmReplica *replica = member_find(member, status);
        sum += replica ? replica->progress : 0;
        count++;
    }
    return sum / MAX(count, 1);
}

ChangeActivity change_activity(const Change *change, const LlmStatus *status) {
    switch (change->course.phase) {
    case PHASE_LOADING: return (ChangeActivity){"loading", loaded_share(new_lineup(change), status)};
    case PHASE_ABANDONING: return (ChangeActivity){"stopping the new replicas", 0};
    case PHASE_RESTORING:
        return (ChangeActivity){"loading the old replicas again", loaded_share(old_lineup(change), status)};
    default: break;
    }
    ChangeActivity activity = {"stopping the old replicas", 0};
    int unfinished = change_moves_requests(change) ? 0 : count_unfinished(old_lineup(change), status);
    if (unfinished > 0)
        snprintf(activity.text, sizeof activity.text, "waiting for %d answer%s to end", unfinished,
                 unfinished == 1 ? "" : "s");
    return activity;
}
