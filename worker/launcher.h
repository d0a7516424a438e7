/* A rank's dealings with whatever started it: llm-cluster, a plain mpirun, srun, or nothing. */
#pragma once

#include "worker/world.h"

/* Before MPI starts. Fails, on each host's first rank alone, if the host lacks the room that MPI needs. */
bool launcher_check_host(Error *err);

/* Fails if the launcher started several processes and MPI made each a job of its own, as it does under
 * another MPI's mpirun. Only the first process gets a message; that of the others is empty. */
bool launcher_check_job(const World *world, Error *err);

/* Unless told how to bind, mpirun pins a rank to one core or socket, which would starve its threads. Every
 * rank calls this before it starts any. */
void launcher_undo_default_binding(const World *world);
