/* Lines on stderr, for programs; libraries return an Error instead. */
#pragma once

#include "common/error.h"

/* Names the program at the start of every line. Keeps the pointer. */
void log_set_program(const char *name);

/* For a service, before it opens a file: from now on a reader of stderr who stalls or leaves can neither hold
 * the program up nor end it. Lines that find no room are dropped, and counted once the reader is back. */
bool log_never_block(Error *err);

/* A program that ends by other means than exit() calls this first. */
void log_flush(void);

/* Writes text as it is, such as another program's line. */
void log_text(const char *text);

/* Writes one whole line at once. Control characters are escaped, so users' text cannot forge a line. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* Logs the error and returns its exit status. */
int log_failure(const Error *err);
