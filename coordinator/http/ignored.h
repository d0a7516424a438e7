/* The unknown fields that are passed over on TGI's routes, as TGI does, and on those of agents, whose every
 * release sends new ones. So that none goes unnoticed, the reply names them in a header, and the log names
 * each once. */
#pragma once

#include "common/base.h"

#define IGNORED_HEADER "X-Ignored-Fields"

enum { IGNORED_NAME_BYTES = 64, IGNORED_MOST_LOGGED = 100 };

/* Starts as {0}. The names are percent-encoded and cut short, with ", " between, so that the list is safe in
 * a header and in the log. It ends with "..." where there were more than fit. */
typedef struct {
    char list[512];
} Ignored;

/* Each name is listed once. */
void ignored_add(Ignored *ignored, const char *name);

/* Starts as {0}. */
typedef struct {
    char names[IGNORED_MOST_LOGGED][IGNORED_NAME_BYTES + 1];
    size_t count;
} IgnoredLog;

void ignored_log(IgnoredLog *log, const Ignored *ignored);
