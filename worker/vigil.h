/* Watches over start-up from a thread of rank 0. The pulse finds ranks that are frozen; this finds a start
 * that stands still while its ranks live, as on a disk that has hung. That cannot be told from a disk that is
 * slow, so it warns after --silence-timeout, and ends the process only after --step-timeout. */
#pragma once

#include "common/settings/settings.h"

typedef struct Vigil Vigil;

/* With `gives_signs`, it also prints SIGN_ALIVE (signs.h) until vigil_end_signs. */
Vigil *vigil_start(const Settings *settings, bool gives_signs, Error *err);

/* These accept NULL, which is what the other ranks have. `activity`, such as "opening the model", is kept. */
void vigil_advance(Vigil *vigil, const char *activity);
void vigil_end_signs(Vigil *vigil);
void vigil_stop(Vigil *vigil);
