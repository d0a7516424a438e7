/* What the router's files do to a job, and nothing else may. */
#pragma once

#include "coordinator/router_state.h"

/* Declares `job`, which the body may end or move. */
#define FOR_EACH_JOB(list)                                                                          \
    for (Job *job = TAILQ_FIRST(&(list)->jobs), *next; job && (next = TAILQ_NEXT(job, link), true); \
         job = next)

/* The same from the last to the first, so that jobs which go to the front of a list keep their order. */
#define FOR_EACH_JOB_BACKWARDS(list)                                                                   \
    for (Job *job = job_list_last(list), *next; job && (next = TAILQ_PREV(job, JobQueue, link), true); \
         job = next)

/* Each delivers the last event, and frees the job. */
void jobs_finish(Router *router, Job *job, Wire__Finish reason);
void jobs_fail(Router *router, Job *job, const Error *cause);

/* Counts a job in its model's figures, and puts it last among that model's fresh ones. */
void jobs_enter(Job *job, ServedModel *served);

/* Takes a fresh job out of those figures. */
void jobs_exit(Job *job);

/* Brings the count of its bytes up to date. */
void jobs_recount(Job *job);

/* Tells the job's replica, if it has one, to drop it. */
void jobs_recall(Job *job);

/* Returns a job that no replica has to the front of its pool's queue, or of the suspects. */
void jobs_put_back(Job *job);

/* Both of those, for a job whose replica lives on. */
void jobs_evict(Router *router, Job *job);

/* Makes a job that has delivered nothing fresh again, as it arrived. */
void jobs_restart(Router *router, Job *job);

/* ---- The steps of router_advance ---- */

/* From their arrival to their pools' queues. */
void intake_advance(Router *router);

/* From there to replicas. */
void dispatch_advance(Router *router, Pool *pool);
