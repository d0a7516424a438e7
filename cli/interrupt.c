#include "cli/interrupt.h"

#include "common/thread.h"

#include <signal.h>
#include <stdatomic.h>

static atomic_int caught;

/* A hangup often follows another signal, and must not hide it. */
static void remember(int signal_number) {
    if (!caught || signal_number != SIGHUP)
        caught = signal_number;
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = remember};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    if (!signal_is_ignored(SIGHUP))
        sigaction(SIGHUP, &action, NULL);
}

bool interrupt_check(Error *err) {
    return !caught || error_reported(err, ERROR_RUNTIME);
}

int interrupt_peek(void) {
    return caught;
}

bool interrupt_take(int signal_number) {
    return atomic_compare_exchange_strong(&caught, &signal_number, 0);
}

void interrupt_pass_on(void) {
    if (caught) {
        signal(caught, SIG_DFL);
        raise(caught);
    }
}
