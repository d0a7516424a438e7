#include "worker/launcher.h"

#include "common/file.h"
#include "common/host/host.h"
#include "common/host/room.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int read_variable(const char *name) {
    const char *value = getenv(name);
    return value ? (int)MIN(strtoul(value, NULL, 10), 1 << 20) : 0;
}

bool launcher_check_host(Error *err) {
    enum { BASE_FILES = 32 };
    int local_ranks = read_variable("OMPI_COMM_WORLD_LOCAL_SIZE");
    int sockets = MAX(read_variable("OMPI_COMM_WORLD_SIZE") - local_ranks, 0);
    const char *folder = room_chosen_shared_folder();
    SharedUse use = {.mpi_major = LLM_MPI_MAJOR, .ranks = local_ranks};
    if (room_claim_descriptors(BASE_FILES + sockets, err) &&
        room_check_shared(folder ? folder : "/dev/shm", use, err))
        return true;
    HostIdentity host = host_identity();
    return read_variable("OMPI_COMM_WORLD_LOCAL_RANK") > 0 ||
           error_context(err, "on %.*s", (int)strcspn(host.text, " "), host.text);
}

bool launcher_check_job(const World *world, Error *err) {
    /* One launcher may run under another, so the innermost comes first. */
    static const struct {
        const char *size, *rank, *name;
    } LAUNCHERS[] = {
        {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "the mpirun of another Open MPI"},
        {"PMI_SIZE", "PMI_RANK", "MPICH's mpirun (Hydra), or another that uses PMI,"},
        {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "Slurm's srun, without --mpi=pmix,"},
    };
    size_t which = 0;
    while (which < COUNT_OF(LAUNCHERS) && !getenv(LAUNCHERS[which].size))
        which++;
    int started = which < COUNT_OF(LAUNCHERS) ? read_variable(LAUNCHERS[which].size) : 1;
    if (world->size > 1 || started <= 1)
        return true;
    if (read_variable(LAUNCHERS[which].rank) > 0) {
        sleep(2); /* the launcher may kill the first, which has yet to say why, as soon as this one fails */
        *err = (Error){.kind = ERROR_INPUT};
        return false;
    }
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(mpi, &length);
    return error_input(err,
                       "%s started %d processes, but llm-worker uses %.*s, so each would be a whole copy of "
                       "the model. Use that one's mpirun; it was " LLM_MPIRUN,
                       LAUNCHERS[which].name, started, (int)strcspn(mpi, ",\n"), mpi);
}

/* Open MPI 5 tells ranks nothing of its options, so those that are mpirun's own children read them. */
static bool parent_was_told_to_bind(void) {
    static const char *const OPTIONS[] = {"-bind-to", "-cpu-list", "-cpu-set", "-cpus-per",
                                          "rankfile", ":pe=",      ":pe-list="};
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", getppid());
    Bytes words;
    Error ignored;
    if (!file_read(path, MIB, &words, &ignored))
        return false;
    bool found = false;
    for (const char *word = words.data; word < words.data + words.size; word += strlen(word) + 1)
        for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
            found |= strcasestr(word, OPTIONS[i]) != NULL;
    free(words.data);
    return found;
}

void launcher_undo_default_binding(const World *world) {
    bool is_prrte = getenv("PRTE_LAUNCHED");
    int was_told = getenv("OMPI_MCA_hwloc_base_binding_policy") || getenv("OMPI_MCA_orte_rankfile") ||
                   getenv("PRTE_MCA_hwloc_default_binding_policy") || (is_prrte && parent_was_told_to_bind());
    MPI_Allreduce(MPI_IN_PLACE, &was_told, 1, MPI_INT, MPI_MAX, world->all);
    cpu_set_t parents;
    if ((is_prrte || getenv("OMPI_MCA_orte_bound_at_launch")) && !was_told &&
        sched_getaffinity(getppid(), sizeof parents, &parents) == 0)
        sched_setaffinity(0, sizeof parents, &parents);
}
