#include "worker/vigil.h"

#include "common/futex.h"
#include "common/log.h"
#include "common/thread.h"
#include "proto/signs.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A short --step-timeout says nothing of how long a GPU takes to open, so the end waits this many silences
 * too.
 */
enum { LEAST_SILENCES = 10 };

struct Vigil {
    pthread_t thread;
    atomic_uint stopping;
    atomic_bool gives_signs;
    _Atomic(const char *) activity;
    atomic_uint still_seconds; /* counted in naps, so that a job that was suspended is not blamed */
    double warn_after, end_after;
};

static void *run(void *argument) {
    Vigil *vigil = argument;
    for (const char *warned_of = NULL; !vigil->stopping; futex_wait(&vigil->stopping, false, 1)) {
        if (vigil->gives_signs)
            dprintf(STDOUT_FILENO, SIGN_ALIVE "\n");
        unsigned seconds = vigil->still_seconds++;
        const char *activity = vigil->activity;
        if (vigil->end_after > 0 && seconds > vigil->end_after) {
            log_line("%s has come no further in %g s, so the replica ends. If it really takes this long, "
                     "raise --step-timeout",
                     activity, vigil->end_after);
            log_flush();
            _exit(ERROR_RUNTIME);
        }
        if (seconds > vigil->warn_after && activity != warned_of) {
            log_line("warning: %s has come no further in %g s. A disk, a GPU or the network is slow or stuck",
                     activity, vigil->warn_after);
            warned_of = activity;
        }
    }
    return NULL;
}

Vigil *vigil_start(const Settings *settings, bool gives_signs, Error *err) {
    Vigil *vigil = calloc(1, sizeof *vigil);
    if (!vigil) {
        error_no_memory(err);
        return NULL;
    }
    vigil->gives_signs = gives_signs;
    vigil->activity = "start-up";
    vigil->warn_after = settings->silence_timeout;
    if (settings->step_timeout > 0)
        vigil->end_after = MAX(settings->step_timeout, LEAST_SILENCES * settings->silence_timeout);
    if (thread_start(&vigil->thread, run, vigil, err))
        return vigil;
    free(vigil);
    return NULL;
}

void vigil_advance(Vigil *vigil, const char *activity) {
    if (!vigil)
        return;
    vigil->still_seconds = 0;
    vigil->activity = activity;
}

void vigil_end_signs(Vigil *vigil) {
    if (vigil)
        vigil->gives_signs = false;
}

void vigil_stop(Vigil *vigil) {
    if (!vigil)
        return;
    vigil->stopping = true;
    futex_wake_all(&vigil->stopping);
    pthread_join(vigil->thread, NULL);
    free(vigil);
}
