/* Does before a GPU replica is ready what its first requests would else wait for: it makes every graph, loads
 * the kernels, and passes steps through all the stages. Nothing that a request can see is changed. */
#pragma once

#include "worker/worker.h"

/* Every rank calls it, once all have loaded. On CPUs it does nothing. It fails as worker_start does. */
bool worker_warm_up(Worker *worker, Error *err);
