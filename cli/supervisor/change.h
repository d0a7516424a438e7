/* One change under way: it makes the replicas do what course.h says, and tells how far it has come. */
#pragma once

#include "cli/supervisor/berth.h"
#include "cli/supervisor/course.h"
#include "cli/supervisor/portfolio.h"

/* The service's deployment is the old one until the change is finished. */
typedef struct {
    Service *service;
    Deployment *next; /* owned; NULL if the model is being unloaded */
    bool keeps[MAX_REPLICAS];
    Course course;
    Error failure; /* why it is being undone */
} Change;

/* What the coordinator last said. */
typedef struct {
    const LlmStatus *status; /* NULL if it did not answer */
    bool is_briefed;         /* it had acted on all that we want */
} Sighting;

/* `change` has its service, and any `next` with the lineup that `berth` was found for. */
void change_begin(Change *change, const Berth *berth, const LlmStatus *status);

/* Call it often, in place of member_supervise for the service's members. */
void change_advance(Change *change, Sighting sighting);

/* Has it undone, if it is not too late. */
void change_call_off(Change *change);

/* For a course that is over. Leaves the service with the deployment that won, which may be NULL, and frees
 * the other. Fails if that is the old one. */
bool change_finish(Change *change, Error *err);

/* The deployment whose version takes new requests, or NULL. */
const Deployment *change_favourite(const Change *change);

Duty change_duty(const Change *change, const Member *member);

/* Whether a retiring replica's requests can go on elsewhere, since the version stays. */
bool change_moves_requests(const Change *change);

/* Whether service will pause, as a sentence. */
const char *change_notice(const Change *change);

typedef struct {
    char text[96];
    double share; /* 0 where there is no measure */
} ChangeActivity;
ChangeActivity change_activity(const Change *change, const LlmStatus *status);
