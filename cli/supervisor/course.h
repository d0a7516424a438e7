/* The course of a change: pure rules, apart from every process. Scaling, upgrading, adding or removing a
 * model, losing a host and growing back are all one thing: old replicas give way to new ones, and either may
 * be none.
 *
 *     [CLEARING] -> LOADING -> RETIRING -> DONE
 *          |           |
 *          +------> ABANDONING -> [RESTORING] -> UNDONE
 *
 * The phases in brackets are for a change in which the old replicas stop first. There is no way back from
 * RETIRING. */
#pragma once

#include "common/base.h"

typedef enum {
    PHASE_CLEARING,   /* the old replicas make room */
    PHASE_LOADING,    /* the new ones start */
    PHASE_RETIRING,   /* they have taken over, and the old ones stop */
    PHASE_ABANDONING, /* the new ones stop, having failed */
    PHASE_RESTORING,  /* the old ones start again */
    PHASE_DONE,
    PHASE_UNDONE,
} Phase;

typedef struct {
    Phase phase;
    bool pauses; /* the old replicas do not serve while the new ones load */
} Course;

/* Of the old or the new replicas. The first two hold where there are none. */
typedef struct {
    bool is_ready, is_gone;
    bool has_failed; /* a start has, or the user has called it off */
} SideFacts;

typedef enum {
    DUTY_REST,   /* do not start */
    DUTY_PROVE,  /* start; any end is a failure */
    DUTY_SERVE,  /* run, and start again after an end */
    DUTY_RETIRE, /* take no new request, and stop once idle */
} Duty;

/* `has_room` is for both sides at once. Old replicas that serve nothing are stopped even so. */
Course course_begin(bool has_room, bool old_ones_serve);

/* `is_briefed` says that the coordinator has acted on the present phase. */
Phase course_next(Course course, SideFacts old, SideFacts fresh, bool is_briefed);

bool course_is_over(Course course);
Duty course_old_duty(Course course);
Duty course_new_duty(Course course);

/* Whether new requests are for the new replicas' version. */
bool course_favours_new(Course course);

/* Whether requests are to wait, since nothing serves them and something is on its way. */
bool course_holds_requests(Course course);
