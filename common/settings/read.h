/* Fills Settings from flags, variables and a file, and tells the user what came of them. */
#pragma once

#include "common/settings/settings.h"

/* Reads argv[1..], the environment and the file. The model may also be given as a bare argument. `options`
 * is the struct that `usage->options` describe, or NULL; it may keep pointers into argv. A flag that the
 * program does not honour is an error. Variables and files are shared between programs, so there it earns
 * a warning from settings_warn. A secret's value is wiped from argv. */
bool settings_read(const Usage *usage, int argc, char **argv, Settings *out, void *options, Error *err);

/* Prints to stdout, and returns the exit status. */
int settings_print_help(const Usage *usage);

/* Logs what was set to no effect: other programs' settings, and variables that look misspelt. */
void settings_warn(const Usage *usage, const Settings *settings);

/* Logs the settings in force and where each came from, unless --quiet; then calls settings_warn. */
void settings_log(const Usage *usage, const Settings *settings);

/* Whether an entry of the environment, "NAME=value", gives a setting, misspells one or holds a key. */
bool settings_is_variable(const char *entry);
