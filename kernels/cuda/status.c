/* Statuses in words, and waits that end. */
#include "common/clock.h"
#include "kernels/cuda/state.h"

#include <sched.h>
#include <time.h>

static const double SPIN_SECONDS = 0.02, LONGEST_NAP = 0.01;

bool cuda_ok(const Cuda *cuda, cudaError_t status, const char *doing, Error *err) {
    if (status == cudaSuccess)
        return true;
    const char *cure =
        status == cudaErrorMemoryAllocation ? ". Stop other programs on it, or lower --memory" : "";
    return error_runtime(err, "GPU %d failed while %s: %s (%s)%s", cuda->options.index, doing,
                         cudaGetErrorString(status), cudaGetErrorName(status), cure);
}

bool cuda_blas_ok(const Cuda *cuda, cublasStatus_t status, const char *doing, Error *err) {
    return status == CUBLAS_STATUS_SUCCESS ||
           error_runtime(err, "cuBLAS failed on GPU %d while %s: %s", cuda->options.index, doing,
                         cublasGetStatusString(status));
}

bool cuda_poll(const Cuda *cuda, Poll (*poll)(const Cuda *, void *, Error *), void *context, const char *what,
               Error *err) {
    Patience patience = {.last = clock_seconds()};
    double timeout = cuda->options.timeout;
    for (;;) {
        Poll state = poll(cuda, context, err);
        if (state != POLL_PENDING)
            return state == POLL_DONE;
        double waited = patience_spent(&patience, clock_seconds());
        if (timeout > 0 && waited > timeout)
            return error_runtime(err,
                                 "%s did not finish on GPU %d within %g s. %s; if it really takes this long, "
                                 "raise --step-timeout",
                                 what, cuda->options.index, timeout,
                                 cuda->groups ? "Another rank is dead, frozen or cut off"
                                              : "The GPU is stuck");
        /* Sleeping for a small share of the wait so far delays its end by no more than that share. */
        if (waited < SPIN_SECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = (long)(MIN(waited / 256, LONGEST_NAP) * 1e9)}, NULL);
    }
}

static Poll poll_stream(const Cuda *cuda, void *context, Error *err) {
    (void)context;
    cudaError_t status = cudaStreamQuery(cuda->queue.stream);
    /* NCCL's kernels may end early after an error, so the groups are checked even then. */
    if (cuda->groups && !cuda->check_groups(cuda->groups, err))
        return POLL_FAILED;
    if (status == cudaErrorNotReady) {
        cudaGetLastError(); /* so that the next launch is not blamed for it */
        return POLL_PENDING;
    }
    return cuda_ok(cuda, status, "computing", err) ? POLL_DONE : POLL_FAILED;
}

bool cuda_wait(const Cuda *cuda, const char *what, Error *err) {
    return cuda_poll(cuda, poll_stream, NULL, what, err);
}
