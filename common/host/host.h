/* What this host lets this process use. `root` is "" but in tests, which bring their own /proc and /sys. */
#pragma once

#include "common/base.h"

/* The cores that the process may run on, or its cgroups' processor quota rounded up, if that is less. */
int host_usable_cores(const char *root);

/* The threads that want to run at this moment, over the processors; at least 1. */
double host_crowding(const char *root);

/* The bytes that could be taken without swapping or passing a cgroup's limit. Page cache counts as free. */
uint64_t host_free_memory(const char *root);

/* The same, whatever the cgroups' limits. */
uint64_t host_available_memory(const char *root);

/* The memory that a process holds for itself, without files and what it shares. False if it is not running
 * `program`. */
bool host_process_memory(const char *root, int pid, const char *program, uint64_t *out);

/* The sum of that over a program's processes. */
uint64_t host_memory_held_by(const char *root, const char *program);

bool host_shares_cgroups_with(int pid);

/* The host's name, a space, and a mark of its boot, which tells apart clones that have kept one name. */
typedef struct {
    char text[128];
} HostIdentity;
HostIdentity host_identity(void);

/* Open MPI crashes without HOME, which a service may lack. Call this before any thread reads the environment.
 */
void host_ensure_home(void);
