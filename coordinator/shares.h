/* The order in which waiting jobs go to replicas. The jobs of one client at one priority are a share, in
 * which they keep their order. The next job comes from the share that has, in turn:
 *
 *     the lowest priority number, a replay at its front, the fewest jobs running, the longest wait for a turn
 *
 * So clients get equal numbers of places, however many requests each has sent. Every call takes a time that
 * is logarithmic in the number of shares, for each job that it moves. */
#pragma once

#include "common/id_map.h"
#include "coordinator/job.h"

/* Call shares_init first. It must not move. */
typedef struct {
    IdMap by_id;
    size_t count;
    Share **heap; /* those with a job that waits; the next to be served is first */
    size_t heap_count, heap_capacity;
    struct JobQueue passed;
    int64_t running;
    uint64_t turns;
} Shares;

void shares_init(Shares *shares);

/* Every job must have left. */
void shares_free(Shares *shares);

/* The job starts as STANDING_ASIDE. */
bool shares_join(Shares *shares, Job *job, Error *err);

/* Accepts a job that has not joined. */
void shares_leave(Shares *shares, Job *job);

/* A job that begins to wait goes last in its share. */
void shares_set(Shares *shares, Job *job, JobStanding standing);

/* Makes it wait, first in its share. */
void shares_put_back(Shares *shares, Job *job);

/* The waiting job whose turn it is, or NULL. */
Job *shares_next(const Shares *shares);

/* Makes shares_next skip a job, until shares_restore. No such job may leave or be set in between. */
void shares_pass_over(Shares *shares, Job *job);
void shares_restore(Shares *shares);

/* Whether the job's share would still run no more than the mean, were this job to run too. */
bool shares_is_underserved(const Shares *shares, const Job *job);
