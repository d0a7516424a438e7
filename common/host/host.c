#include "common/host/host.h"

#include "common/file.h"

#include <glob.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Number `index` after `key` in a small file, or -1 where there is none, as with the limit "max". */
static int64_t read_number(const char *folder, const char *name, const char *key, int index) {
    Path path;
    Bytes text;
    Error ignored;
    if (!path_join(&path, folder, name, &ignored) || !file_read(path.text, MIB, &text, &ignored))
        return -1;
    char *at = strstr(text.data, key);
    int64_t value = -1;
    for (int i = 0; at && i <= index; i++) {
        const char *start = i == 0 ? at + strlen(key) : at;
        value = strtoll(start, &at, 10);
        if (at == start) {
            value = -1;
            break;
        }
    }
    free(text.data);
    return value;
}

/* Each of these reads one cgroup, of version 1 or 2, and gives -1 for no limit. */
typedef int64_t CgroupLimit(const char *folder);

static int64_t cores_of(const char *folder) {
    int64_t quota = read_number(folder, "cpu.max", "", 0), period = read_number(folder, "cpu.max", "", 1);
    if (quota < 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu.cfs_period_us", "", 0);
    }
    return quota > 0 && period > 0 ? CEIL_DIV(quota, period) : -1;
}

static int64_t memory_of(const char *folder) {
    static const struct {
        const char *limit, *usage, *cache[2];
    } VERSIONS[] = {
        {"memory.max", "memory.current", {"\nactive_file", "\ninactive_file"}},
        {"memory.limit_in_bytes", "memory.usage_in_bytes", {"total_active_file", "total_inactive_file"}},
    };
    for (size_t v = 0; v < COUNT_OF(VERSIONS); v++) {
        int64_t limit = read_number(folder, VERSIONS[v].limit, "", 0);
        if (limit < 0)
            continue;
        int64_t used = read_number(folder, VERSIONS[v].usage, "", 0);
        for (size_t i = 0; i < COUNT_OF(VERSIONS[v].cache); i++) {
            int64_t cache = read_number(folder, "memory.stat", VERSIONS[v].cache[i], 0);
            used -= MAX(cache, 0);
        }
        return used < limit ? limit - MAX(used, 0) : 0;
    }
    return -1;
}

/* Lowers `least` to the limit of `group` or of any group above it. Shortens `group` as it goes. */
static int64_t least_above(const char *root, const char *mount, char *group, CgroupLimit *limit_of,
                           int64_t least) {
    for (;;) {
        Path folder;
        int length = snprintf(folder.text, sizeof folder.text, "%s/sys/fs/cgroup/%s%s", root, mount, group);
        int64_t limit = (size_t)length < sizeof folder.text ? limit_of(folder.text) : -1;
        if (limit >= 0)
            least = MIN(least, limit);
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static int64_t least_of_cgroups(const char *root, CgroupLimit *limit_of, int64_t least) {
    Path path;
    Bytes text;
    Error ignored;
    snprintf(path.text, sizeof path.text, "%s/proc/self/cgroup", root);
    if (!file_read(path.text, MIB, &text, &ignored))
        return least;
    /* A line is "id:controllers:group". The controllers name the mount; version 2 lists none. */
    for (char *rest = text.data; rest;) {
        char *group = strsep(&rest, "\n");
        strsep(&group, ":");
        const char *mount = strsep(&group, ":");
        if (group)
            least = least_above(root, mount, group, limit_of, least);
    }
    free(text.data);
    return least;
}

int host_usable_cores(const char *root) {
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    return (int)least_of_cgroups(root, cores_of, MAX(cores, 1));
}

double host_crowding(const char *root) {
    Path proc;
    snprintf(proc.text, sizeof proc.text, "%s/proc", root);
    int64_t others = read_number(proc.text, "stat", "\nprocs_running", 0) - 1;
    return MAX((double)others / (double)sysconf(_SC_NPROCESSORS_ONLN), 1);
}

uint64_t host_available_memory(const char *root) {
    Path proc;
    snprintf(proc.text, sizeof proc.text, "%s/proc", root);
    int64_t kib = read_number(proc.text, "meminfo", "MemAvailable:", 0);
    return (uint64_t)(kib >= 0 ? kib * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

uint64_t host_free_memory(const char *root) {
    return (uint64_t)least_of_cgroups(root, memory_of, (int64_t)host_available_memory(root));
}

static bool read_process_file(const char *root, int pid, const char *name, Bytes *out) {
    Path path;
    Error ignored;
    snprintf(path.text, sizeof path.text, "%s/proc/%d/%s", root, pid, name);
    return file_read(path.text, MIB, out, &ignored);
}

bool host_process_memory(const char *root, int pid, const char *program, uint64_t *out) {
    Bytes status;
    if (!read_process_file(root, pid, "status", &status))
        return false;
    char name_line[64];
    snprintf(name_line, sizeof name_line, "Name:\t%s\n", program);
    const char *held = strstr(status.data, "\nRssAnon:");
    bool found = held && strncmp(status.data, name_line, strlen(name_line)) == 0;
    if (found)
        *out = strtoull(strchr(held, ':') + 1, NULL, 10) * KIB;
    free(status.data);
    return found;
}

uint64_t host_memory_held_by(const char *root, const char *program) {
    Path pattern;
    glob_t processes;
    snprintf(pattern.text, sizeof pattern.text, "%s/proc/[0-9]*", root);
    if (glob(pattern.text, GLOB_NOSORT, NULL, &processes) != 0)
        return 0;
    uint64_t bytes = 0, held;
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        int pid = (int)strtol(strrchr(processes.gl_pathv[i], '/') + 1, NULL, 10);
        if (host_process_memory(root, pid, program, &held))
            bytes += held;
    }
    globfree(&processes);
    return bytes;
}

bool host_shares_cgroups_with(int pid) {
    Bytes ours = {0}, theirs = {0};
    bool same = read_process_file("", getpid(), "cgroup", &ours) &&
                read_process_file("", pid, "cgroup", &theirs) && strcmp(ours.data, theirs.data) == 0;
    free(ours.data);
    free(theirs.data);
    return same;
}

HostIdentity host_identity(void) {
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    Bytes boot = {0};
    Error ignored;
    bool has_boot = file_read("/proc/sys/kernel/random/boot_id", KIB, &boot, &ignored);
    HostIdentity identity;
    snprintf(identity.text, sizeof identity.text, "%s %.8s", name, has_boot ? boot.data : "");
    free(boot.data);
    return identity;
}

void host_ensure_home(void) {
    const struct passwd *user = getenv("HOME") ? NULL : getpwuid(geteuid());
    setenv("HOME", user ? user->pw_dir : "/", false);
}
