/* Lines on stderr, for programs; libraries return an Error instead. */
#pragma once

#include "common/error.h"

/* Names the program at the start of every line. Keeps the pointer. */
void log_set_program(const char *name);

/* Writes one whole line at once. Control characters are escaped, so users' text cannot forge a line. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* Logs the error and returns its exit status. */
int log_failure(const Error *err);
