/* What this host lets this process use. `root` is "" but in tests, which bring their own /proc and /sys. */
#pragma once

#include "common/base.h"

/* The cores that the process may run on, or its cgroups' processor quota rounded up, if that is less. */
int host_usable_cores(const char *root);

/* The bytes that could be taken without swapping or passing a cgroup's limit. Page cache counts as free. */
uint64_t host_free_memory(const char *root);

/* The memory that the processes of a program hold for themselves, without files and what they share. */
uint64_t host_memory_held_by(const char *root, const char *program);
