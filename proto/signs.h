/* How a replica shows llm-cluster that it is starting, until it joins the coordinator. Each sign is a line on
 * stdout, which mpirun passes on from every host. */
#pragma once

#define SIGNS_FLAG "--give-signs" /* as llm-worker's first argument */

#define SIGN_LAUNCHED "llm-sign: launched on " /* and host_identity(); from each rank, before MPI starts */
#define SIGN_ALIVE "llm-sign: alive"           /* from rank 0, each second once the ranks have met */
