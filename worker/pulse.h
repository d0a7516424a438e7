/* Finds a frozen rank. Each rank has a thread that exchanges a pulse with rank 0's, however long its own step
 * or its loading takes. When one stops coming, that thread logs whose it was and ends the process, and
 * with it the job. */
#pragma once

#include "worker/world.h"

typedef struct Pulse Pulse;

/* Every rank calls both. After a failure, the job can only be aborted. `*out` is NULL if there is no other
 * rank, which pulse_stop accepts. */
bool pulse_start(const World *world, double silence_timeout, Pulse **out, Error *err);
void pulse_stop(Pulse *pulse);
