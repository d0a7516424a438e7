#include "cli/supervisor/course.h"

Course course_begin(bool has_room, bool old_ones_serve) {
    return (Course){.phase = has_room ? PHASE_LOADING : PHASE_CLEARING,
                    .pauses = !has_room || !old_ones_serve};
}

Phase course_next(Course course, SideFacts old, SideFacts fresh, bool is_briefed) {
    switch (course.phase) {
    case PHASE_CLEARING:
        if (fresh.has_failed)
            return PHASE_ABANDONING;
        return old.is_gone ? PHASE_LOADING : PHASE_CLEARING;
    case PHASE_LOADING:
        if (fresh.has_failed)
            return PHASE_ABANDONING;
        return fresh.is_ready ? PHASE_RETIRING : PHASE_LOADING;
    case PHASE_RETIRING: return old.is_gone && is_briefed ? PHASE_DONE : PHASE_RETIRING;
    case PHASE_ABANDONING:
        if (!fresh.is_gone)
            return PHASE_ABANDONING;
        return course.pauses ? PHASE_RESTORING : PHASE_UNDONE;
    /* Old replicas that cannot start are tried again like any others, and must not hold up the next change.
     */
    case PHASE_RESTORING:
        return (old.is_ready && is_briefed) || old.has_failed ? PHASE_UNDONE : PHASE_RESTORING;
    default: return course.phase;
    }
}

bool course_is_over(Course course) {
    return course.phase == PHASE_DONE || course.phase == PHASE_UNDONE;
}

Duty course_old_duty(Course course) {
    switch (course.phase) {
    case PHASE_LOADING:
    case PHASE_ABANDONING: return course.pauses ? DUTY_RETIRE : DUTY_SERVE;
    case PHASE_RESTORING:
    case PHASE_UNDONE: return DUTY_SERVE;
    default: return DUTY_RETIRE;
    }
}

Duty course_new_duty(Course course) {
    switch (course.phase) {
    case PHASE_LOADING: return DUTY_PROVE;
    case PHASE_RETIRING:
    case PHASE_DONE: return DUTY_SERVE;
    case PHASE_ABANDONING: return DUTY_RETIRE;
    default: return DUTY_REST;
    }
}

bool course_favours_new(Course course) {
    bool is_on_its_way = course.phase == PHASE_CLEARING || course.phase == PHASE_LOADING;
    return course_new_duty(course) == DUTY_SERVE || (is_on_its_way && course.pauses);
}

bool course_holds_requests(Course course) {
    return course.pauses && course_new_duty(course) != DUTY_SERVE && course.phase != PHASE_UNDONE;
}
