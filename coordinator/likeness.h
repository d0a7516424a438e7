/* Whether two replicas hold the same model. The errors name paths, so they are not for clients. */
#pragma once

#include "proto/wire.h"

/* By all that is known before the weights have loaded. */
bool likeness_check(const Wire__Description *served, const Wire__Description *offered, Error *err);

/* False, with an error that gives `differences` as the reason. */
bool likeness_refuse(const Wire__Description *served, const Wire__Description *offered,
                     const char *differences, Error *err);
