#include "common/log.h"
#include "worker/worker.h"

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
    if (!settings_read(&USAGE, argc, argv, &worker->settings, NULL, err))
        return false;
    if (worker->settings.help) {
        *err = (Error){.kind = settings_print_help(&USAGE) ? ERROR_RUNTIME : ERROR_NONE};
        return false;
    }
    settings_log(&USAGE, &worker->settings);
    return true;
}

int main(int argc, char **argv) {
    log_set_program(USAGE.name);
    catch_signal(SIGUSR1); /* mpirun hands it to every rank, and only rank 0 acts on it */
    Worker worker = {.stop_wanted = &stop_wanted};
    world_open(&worker.world);
    const World *world = &worker.world;

    Error err = {0};
    bool ok = worker_start(&worker, read_settings(&worker, argc, argv, &err), &err) &&
              (world->rank == 0 ? worker_lead(&worker, &err) : worker_follow(&worker, &err));
    bool failed = !ok && err.kind != ERROR_NONE;
    if (worker.out_of_step)
        error_add_context(&err, "rank %d on %s", world->rank, world->host_name);
    if (failed && (world->rank == 0 || worker.out_of_step))
        log_failure(&err);
    if (worker.link)
        link_close(worker.link, failed ? &err : NULL);
    if (worker.out_of_step)
        MPI_Abort(MPI_COMM_WORLD, ERROR_RUNTIME);

    worker_free(&worker);
    pulse_stop(worker.pulse);
    world_close(&worker.world);
    return failed ? (int)err.kind : 0;
}
