/* Turns Ctrl-C, SIGTERM, SIGHUP and a closed stdout into a flag, so that a cluster is gone before we are. */
#pragma once

#include "common/error.h"

void interrupt_catch(void);

/* Fails, with nothing to report (see error_reported), once a signal has come. */
bool interrupt_check(Error *err);

/* The signal that came, or 0. */
int interrupt_peek(void);

/* Whether the signal that came is this one, which is then forgotten. */
bool interrupt_take(int signal_number);

/* Dies of the signal that came, if one did, which is how a shell knows to stop a script. */
void interrupt_pass_on(void);
