#include "common/host/room.h"

#include "common/file.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

/* These were measured with Open MPI 4.1 and 5.0. */
static uint64_t segment_bytes(SharedUse use) {
    return use.mpi_major < 5 ? 4 * MIB : 16 * MIB;
}

static uint64_t launchers_bytes(SharedUse use) {
    return (uint64_t)use.launchers * (use.mpi_major < 5 ? 8 * MIB + 128 * KIB : 512 * KIB);
}

/* A rank makes its segment only if all of it would fit, and one that is alone makes none. */
uint64_t room_least_shared_bytes(SharedUse use) {
    uint64_t ranks_bytes = segment_bytes(use) + (uint64_t)use.ranks * 128 * KIB;
    return launchers_bytes(use) + (use.ranks > MAX(use.launchers, 1) ? ranks_bytes : 0);
}

uint64_t room_most_shared_bytes(SharedUse use) {
    return launchers_bytes(use) + (uint64_t)use.ranks * (segment_bytes(use) + MIB);
}

const char *room_chosen_shared_folder(void) {
    const char *folder = getenv("OMPI_MCA_btl_sm_backing_directory");
    return folder ? folder : getenv("OMPI_MCA_btl_vader_backing_directory");
}

uint64_t room_free_bytes(const char *folder) {
    struct statvfs space;
    bool has_size = statvfs(folder, &space) == 0 && space.f_blocks > 0; /* a tmpfs may be unlimited */
    return has_size ? (uint64_t)space.f_bavail * space.f_frsize : UINT64_MAX;
}

bool room_check_shared(const char *folder, SharedUse use, Error *err) {
    uint64_t space = room_free_bytes(folder);
    return space >= room_least_shared_bytes(use) ||
           error_input(err,
                       "%s has %s free, which is too little for %d rank%s. Enlarge it to %s or more; in "
                       "Docker, with --shm-size",
                       folder, size_text(space).text, use.ranks, use.ranks == 1 ? "" : "s",
                       size_text(room_most_shared_bytes(use)).text);
}

bool room_claim_descriptors(int needed, Error *err) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return true;
    rlim_t ample = MAX(4 * (rlim_t)needed, 1024);
    limit.rlim_cur = MIN(MAX(limit.rlim_cur, ample), limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_max >= (rlim_t)needed ||
           error_input(err,
                       "a process may open only %llu files, and this may need %d. Raise the hard limit: "
                       "`ulimit -n`, LimitNOFILE= under systemd, or --ulimit nofile= in Docker",
                       (unsigned long long)limit.rlim_max, needed);
}

uint64_t room_most_descriptors(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_max : UINT64_MAX;
}
