#include "cli/interrupt.h"

#include "cli/output.h"

#include <signal.h>

static volatile sig_atomic_t caught;

static void remember(int signal_number) {
    caught = signal_number;
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = remember}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
        sigaction(SIGHUP, &action, NULL);
}

bool interrupt_check(Error *err) {
    return !caught || error_reported(err, ERROR_RUNTIME);
}

bool interrupt_take(int signal_number) {
    bool has_come = caught == signal_number;
    if (has_come)
        caught = 0;
    return has_come;
}

void interrupt_pass_on(void) {
    if (caught) {
        signal(caught, SIG_DFL);
        raise(caught);
    }
}
