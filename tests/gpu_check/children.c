#include "tests/gpu_check/children.h"

#include "common/clock.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/rig.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t start(Work *work, void *context, int rank) {
    pid_t child = fork();
    if (child < 0)
        fail("cannot fork: %s", strerror(errno));
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (agenda.deadline > 0)
        alarm((unsigned)MAX(agenda.deadline - clock_seconds(), 1));
    exit((int)work(context, rank));
}

static Outcome outcome_of(int status) {
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : OUTCOME_FAILED;
    return code == OUTCOME_SKIPPED || code == OUTCOME_NO_SUCH_CASE ? (Outcome)code : OUTCOME_FAILED;
}

Outcome children_run(Work *work, void *context, int processes) {
    pid_t children[MOST_CHILDREN];
    for (int rank = 0; rank < processes; rank++)
        children[rank] = start(work, context, rank);
    Outcome outcome = OUTCOME_PASSED;
    int status;
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        if (outcome != OUTCOME_FAILED && WIFSIGNALED(status))
            printf("\nFAILED: %s\n",
                   WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
        if (outcome != OUTCOME_FAILED && status != 0)
            outcome = outcome_of(status);
        for (int rank = 0; rank < processes; rank++) {
            if (children[rank] == ended)
                children[rank] = 0;
            else if (children[rank] && outcome == OUTCOME_FAILED)
                kill(children[rank], SIGKILL);
        }
    }
    return outcome;
}
