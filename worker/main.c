#include "common/host/host.h"
#include "common/log.h"
#include "common/settings/read.h"
#include "common/thread.h"
#include "proto/signs.h"
#include "worker/edition.h"
#include "worker/launcher.h"
#include "worker/probe.h"
#include "worker/worker.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const Usage USAGE = {
    .name = "llm-worker",
    .summary = "One rank of a replica: holds a shard of a model, and computes for llm-coordinator.",
    .example = "mpirun -np 16 llm-worker --model /models/bloom --dtype int8",
    .settings = SETTINGS_OF_WORKER,
};

static volatile sig_atomic_t stop_wanted;

static void want_stop(int number) {
    if (stop_wanted != SIGINT)
        stop_wanted = number;
}

static void catch_signal(int number) {
    struct sigaction action = {.sa_handler = want_stop};
    sigaction(number, &action, NULL);
}

/* Rank 0 reads the settings. Help is a stop with no error. */
static bool read_settings(Worker *worker, int argc, char **argv, Error *err) {
    if (worker->world.rank > 0)
        return true;
    catch_signal(SIGTERM);
    catch_signal(SIGINT);
    if (!signal_is_ignored(SIGHUP))
        catch_signal(SIGHUP);
    if (!settings_read(&USAGE, argc, argv, &worker->settings, NULL, err))
        return false;
    if (worker->settings.help) {
        *err = (Error){.kind = settings_print_help(&USAGE) ? ERROR_RUNTIME : ERROR_NONE};
        return false;
    }
    settings_log(&USAGE, &worker->settings);
    return true;
}

/* MPI must hear of it before it starts, and so before rank 0's settings can be shared. */
static void choose_interface(int argc, char **argv) {
    Settings own;
    Error ignored;
    if (settings_read(&USAGE, argc, argv, &own, NULL, &ignored) && own.interface[0])
        setenv("OMPI_MCA_btl_tcp_if_include", own.interface, true);
}

/* Before any struct passes between ranks. All get the same verdict. */
static bool check_editions(const World *world, Error *err) {
    typedef struct {
        Edition edition;
        char host[64];
    } Claim;
    Claim own = {.edition = EDITION}, first, odd;
    memcpy(own.host, world->host_name, sizeof own.host);
    first = odd = own;
    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, world->all);
    int rank = strcmp(own.edition.text, first.edition.text) ? world->rank : world->size;
    MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_MIN, world->all);
    if (rank == world->size)
        return true;
    MPI_Bcast(&odd, sizeof odd, MPI_BYTE, rank, world->all);
    return error_input(err, "llm-worker is %s on %s, but %s on %s. Install the same on every host",
                       odd.edition.text, odd.host, first.edition.text, first.host);
}

/* The other ranks send their traces whenever they have been stopped in good order. */
static bool serve(Worker *worker, Error *err) {
    bool ok = worker->world.rank == 0 ? worker_lead(worker, err) : worker_follow(worker, err);
    if (worker->world.trace && !worker->out_of_step)
        ok = trace_write(worker->world.trace, err) && ok;
    return ok;
}

int main(int argc, char **argv) {
    log_set_program(USAGE.name);
    if ((argc == 4 || argc == 5) && strcmp(argv[1], PROBE_HOST_FLAG) == 0)
        return probe_host(argv[2], argv[3], argc == 5 ? argv[4] : "");
    if (argc == 2 && strcmp(argv[1], PROBE_LINKS_FLAG) == 0)
        return probe_links();
    Worker worker = {.stop_wanted = &stop_wanted,
                     .gives_signs = argc > 1 && strcmp(argv[1], SIGNS_FLAG) == 0};
    if (worker.gives_signs) {
        dprintf(STDOUT_FILENO, SIGN_LAUNCHED "%s\n", host_identity().text);
        argc--, argv++;
    }
    Error err = {0};
    if (!log_never_block(&err) || !launcher_check_host(&err))
        return log_last_failure(&err);
    choose_interface(argc, argv);
    catch_signal(SIGUSR1); /* mpirun hands it to every rank, and only rank 0 acts on it */
    world_open(&worker.world);
    const World *world = &worker.world;

    err = (Error){0};
    bool ok = launcher_check_job(world, &err) && check_editions(world, &err) &&
              worker_start(&worker, read_settings(&worker, argc, argv, &err), &err) && serve(&worker, &err);
    bool failed = !ok && err.kind != ERROR_NONE;
    if (worker.out_of_step)
        error_add_context(&err, "rank %d on %s", world->rank, world->host_name);
    if (failed && err.message[0] && (world->rank == 0 || worker.out_of_step))
        log_last_failure(&err);
    if (worker.link)
        link_close(worker.link, failed ? &err : NULL);
    log_flush();
    if (worker.out_of_step)
        MPI_Abort(MPI_COMM_WORLD, ERROR_RUNTIME);

    worker_free(&worker);
    pulse_stop(worker.pulse);
    world_close(&worker.world);
    return failed ? (int)err.kind : 0;
}
