/* Progress on stderr: one line that rewrites itself on a terminal, and a line every few seconds elsewhere. */
#pragma once

#include "common/base.h"

void progress_set_quiet(bool quiet);

/* `share` runs from 0 to 1, and is shown once it is above 0. */
void progress_show(const char *activity, double share);

/* Call it before printing anything else. */
void progress_clear(void);
