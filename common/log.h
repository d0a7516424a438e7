/* Lines on stderr, for programs; libraries return an Error instead. */
#pragma once

#include "common/error.h"

/* Names the program at the start of every line. Keeps the pointer. */
void log_set_program(const char *name);

/* For a service, before it opens a file: from now on a reader of stderr who stalls or leaves can neither hold
 * the program up nor end it. Lines that find no room are dropped, and counted once the reader is back.
 * Unless stderr is a terminal, each line also gets the time: "llm-worker: 2025-01-31T09:30:00.250Z: ready".
 */
bool log_never_block(Error *err);

/* A program that ends by other means than exit() calls this first. */
void log_flush(void);

/* Writes text as it is. */
void log_text(const char *text);

/* Writes another program's line. That one cannot see where our stderr leads, so its time is taken out here if
 * our own lines have none. */
void log_pass_on(const char *line);

/* Writes one whole line at once. Control characters are escaped, so users' text cannot forge a line. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* Logs the error and returns its exit status. */
int log_failure(const Error *err);

/* The same for the error that ends a service. That is its answer to whoever ran it, so it has no time. */
int log_last_failure(const Error *err);
