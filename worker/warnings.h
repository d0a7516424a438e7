/* Where the model is served otherwise than its user may expect. */
#pragma once

#include "worker/worker.h"

/* Rank 0 calls this once the model has loaded, so that a refusal stays the one message. */
void warn_of_model(const Worker *worker);
