/* Carries text to stderr on a thread of its own, so that a reader who stalls or leaves stops nothing. This is
 * log.c's; others go through log.h. */
#pragma once

#include "common/error.h"

/* Call it once. `program` is named in the line that counts what was dropped, and is kept. */
bool spool_start(const char *program, Error *err);

/* While the reader keeps up, the text has been written when this returns, so a crash loses none. Once the
 * reader is behind, this no longer waits, and drops what there is no room for. */
void spool_add(const char *text, size_t size);

/* Gives a reader who is behind a last moment to catch up. */
void spool_flush(void);
