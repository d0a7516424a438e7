/* Every rank but 0 computes the steps that reach it. */
#include "worker/worker.h"

#include <stdlib.h>

static bool follow(Worker *worker, TokenLogprob *results, Error *err) {
    Pipeline *pipeline = &worker->pipeline;
    for (;;) {
        if (!pipeline_await_step(pipeline, err))
            return false;
        if (pipeline->step->kind == STEP_STOP)
            return pipeline_pass_step(pipeline, err);
        if (!worker_compute(worker, results, err) ||
            (results && !pipeline_send_results(pipeline, results, err)))
            return false;
    }
}

bool worker_follow(Worker *worker, Error *err) {
    bool samples = worker->world.rank == pipeline_sampling_rank(&worker->pipeline);
    TokenLogprob *results =
        samples ? calloc((size_t)step_capacity(&worker->limits).results, sizeof *results) : NULL;
    bool ok = (results || !samples || error_no_memory(err)) && follow(worker, results, err);
    free(results);
    worker->out_of_step = !ok;
    return ok;
}
