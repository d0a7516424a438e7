/* Which of a pool's replicas gets a job. */
#pragma once

#include "coordinator/pool.h"

/* The open replica but `except` that suits the job best, by its load and by what it has cached. NULL if none
 * has room for the job or, with no job, for any. A job that `overbooks` may join a replica's own queue though
 * that is full, so as to get its next free slot. */
Replica *choice_best(const Pool *pool, const Job *job, const Replica *except, bool overbooks);

/* The open replica with the fewest jobs among those that admit this one, however many that is; or NULL. */
Replica *choice_emptiest(const Pool *pool, const Job *job);

/* How many more jobs the open replicas would take. */
int64_t choice_free_places(const Pool *pool);

/* Whether the replicas that stay are open, and all too small or too old for the job's whole answer. A
 * retiring one then still runs it. */
bool choice_needs_leaver(const Pool *pool, const Job *job);
