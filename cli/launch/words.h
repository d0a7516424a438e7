/* A command line under construction. No shell ever sees it. */
#pragma once

#include "common/settings/settings.h"

/* Starts as {0}, and owns its words. Adding never fails, but may set `incomplete`. */
typedef struct {
    char *items[512]; /* NULL follows the last */
    size_t count;
    char *variables[8]; /* "NAME=value"; secrets go here, since a command line shows to all */
    size_t variable_count;
    bool shares_stdout; /* the program writes to ours, and not into the log */
    bool incomplete;
} Words;

void words_add(Words *words, const char *format, ...) PRINTF_LIKE(2);

void words_add_variable(Words *words, const char *name, const char *value);

/* Adds a flag, or for a secret a variable, for each setting in `wanted` that has a value. */
void words_add_settings(Words *words, const Settings *settings, SettingSet wanted);

void words_free(Words *words);

bool words_start_with(const char *text, const char *start);
