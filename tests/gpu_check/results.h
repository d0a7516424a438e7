/* The file of results: a JSON array with a flat object for each case, to which every process and every run
 * adds. It is whole after each addition, so a run that is cut off keeps what it has found. */
#pragma once

#include "common/base.h"

/* Creates the file, or checks that it can be added to. Until this is called, results go nowhere. */
void results_open(const char *path);

/* The results that follow are this part's. */
void results_set_part(const char *name);

/* When this run began, which tells its results from those of others. */
const char *results_run(void);

typedef struct {
    char text[2048];
    size_t length;
} Result;

Result result_begin(const char *name, const char *status);

/* NULL, and a number that is not finite, become null. */
void result_text(Result *result, const char *key, const char *value);
void result_number(Result *result, const char *key, double value);
void result_flag(Result *result, const char *key, bool value);

void result_save(const Result *result);

/* Prints and saves that a case did not run, and why. */
void result_skip(const char *name, const char *reason, ...) PRINTF_LIKE(2);
