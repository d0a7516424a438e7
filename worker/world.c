#include "worker/world.h"

#include "common/clock.h"
#include "common/futex.h"
#include "common/host/host.h"
#include "proto/causes.h"
#include "worker/trace.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* All in seconds. */
static const double SPIN_ALONE = 2e-3, SPIN_CROWDED = 1e-4;
static const double LONGEST_POLL = 0.02, LONGEST_SLEEP = 0.5, SHORTEST_NAP_ASIDE = 1e-4;

/* Without mpirun, Open MPI would look for ssh and probe every network. */
static void prepare_singleton(void) {
    setenv("OMPI_MCA_ess_singleton_isolated", "1", false);
    if (!getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMIX_RANK") && !getenv("PMI_RANK"))
        setenv("OMPI_MCA_pml", "ob1", false);
}

/* Open MPI's own choice sends a sum up a tree and down again, which takes twice as many trips. */
static void prefer_recursive_doubling(void) {
    setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "recursive_doubling", false);
}

/* Our windows are all in shared memory. The other components would only probe the network, and complain. */
static void keep_to_shared_windows(void) {
    setenv("OMPI_MCA_osc", "sm", false);
}

void *world_share(MPI_Comm local, size_t bytes, MPI_Win *window) {
    enum { CACHE_LINE = 64 };
    int rank, unit;
    char *base;
    MPI_Aint size;
    MPI_Comm_rank(local, &rank);
    MPI_Win_allocate_shared(rank == 0 ? (MPI_Aint)bytes + CACHE_LINE : 0, 1, MPI_INFO_NULL, local, &base,
                            window);
    MPI_Win_shared_query(*window, 0, &size, &unit, &base);
    base += (CACHE_LINE - (uintptr_t)base % CACHE_LINE) % CACHE_LINE;
    if (rank == 0)
        memset(base, 0, bytes);
    MPI_Barrier(local);
    return base;
}

void world_open(World *world) {
    *world = (World){.crowded = true};
    host_ensure_home();
    prepare_singleton();
    prefer_recursive_doubling();
    keep_to_shared_windows();
    int level, launch_rank, local_rank;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &launch_rank);

    MPI_Comm local;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, launch_rank, MPI_INFO_NULL, &local);
    MPI_Comm_rank(local, &local_rank);
    MPI_Comm_size(local, &world->local.count);
    int hosts_first_rank = launch_rank;
    MPI_Bcast(&hosts_first_rank, 1, MPI_INT, 0, local);
    MPI_Comm_split(MPI_COMM_WORLD, 0, hosts_first_rank, &world->all);
    MPI_Comm_rank(world->all, &world->rank);
    MPI_Comm_size(world->all, &world->size);
    world->local.begin = world->rank - local_rank;
    world->doorbells = world_share(local, (size_t)world->local.count * sizeof(Doorbell), &world->window);
    MPI_Comm_free(&local);
    gethostname(world->host_name, sizeof world->host_name - 1);
}

void world_close(World *world) {
    trace_free(world->trace);
    MPI_Win_free(&world->window);
    MPI_Comm_free(&world->all);
    MPI_Finalize();
}

void doorbell_ring(Doorbell *doorbell) {
    atomic_fetch_add(&doorbell->rings, 1);
    if (atomic_load(&doorbell->sleepers) > 0)
        futex_wake_all(&doorbell->rings);
}

bool world_is_local(const World *world, int rank) {
    return rank >= world->local.begin && rank < world->local.begin + world->local.count;
}

void world_ring(const World *world, int rank) {
    if (world_is_local(world, rank))
        doorbell_ring(&world->doorbells[rank - world->local.begin]);
}

static bool spin_then_sleep(const World *world, const Wait *wait, Error *err) {
    enum { PAUSES_BEFORE_YIELD = 64 };
    Doorbell *doorbell =
        wait->doorbell ? wait->doorbell : &world->doorbells[world->rank - world->local.begin];
    double last_news = clock_seconds();
    Patience patience = {.last = last_news};
    for (unsigned turn = 1, rings = atomic_load(&doorbell->rings); !wait->is_over(wait->context); turn++) {
        double now = clock_seconds(), quiet = now - last_news;
        if (!wait->endless && world->timeout > 0 && patience_spent(&patience, now) > world->timeout)
            return error_runtime(err, "%s did not come within %g s. " CAUSE_STEP_OVERDUE, wait->what,
                                 world->timeout);
        bool has_spun = wait->aside || quiet > (world->crowded ? SPIN_CROWDED : SPIN_ALONE);
        if (has_spun && !(wait->is_moving && wait->is_moving(wait->context))) {
            /* Sleeping for a fixed share of the wait so far delays an unannounced end by that share. */
            double nap = wait->unannounced ? MIN(quiet / 32, LONGEST_POLL) : MIN(quiet, LONGEST_SLEEP);
            nap = wait->aside ? MAX(nap, SHORTEST_NAP_ASIDE) : nap;
            atomic_fetch_add(&doorbell->sleepers, 1);
            futex_wait(&doorbell->rings, rings, nap);
            atomic_fetch_sub(&doorbell->sleepers, 1);
        } else if (world->crowded || turn % PAUSES_BEFORE_YIELD == 0) {
            sched_yield();
        } else {
            spin_pause();
        }
        unsigned heard = rings;
        rings = atomic_load(&doorbell->rings);
        if (rings != heard)
            last_news = clock_seconds();
    }
    return true;
}

bool world_wait(const World *world, const Wait *wait, Error *err) {
    if (wait->is_over(wait->context))
        return true;
    if (wait->aside)
        return spin_then_sleep(world, wait, err);
    Activity before = trace_enter(world->trace, wait->endless ? ACTIVITY_IDLE : ACTIVITY_WAIT);
    bool ok = spin_then_sleep(world, wait, err);
    trace_enter(world->trace, before);
    return ok;
}

/* One test may only take the message in, and a second one match it. */
bool world_request_is_over(void *request) {
    int done = 0;
    for (int i = 0; i < 2 && !done; i++)
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

bool world_complete(const World *world, MPI_Request *request, const char *what, Error *err) {
    Wait wait = {.is_over = world_request_is_over, .context = request, .unannounced = true, .what = what};
    return world_wait(world, &wait, err);
}
