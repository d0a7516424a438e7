/* Hands over to the program that checks and times this host's GPUs. It is a program of its own, since it
 * needs NVIDIA's libraries to start. */
#pragma once

#include "common/settings/option.h"

/* Returns only if that program cannot be run. `parts` are its own, and `output` is its file of results, or
 * NULL for the usual one. */
bool gpu_check_become(const OptionList *parts, const char *output, Error *err);
