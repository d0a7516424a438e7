#include "common/log.h"
#include "common/settings/read.h"
#include "common/thread.h"
#include "coordinator/access_log.h"
#include "coordinator/server.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const Usage USAGE = {
    .name = "llm-coordinator",
    .summary =
        "Routes clients' requests to the replicas that llm-worker runs. They may start in any order.\n"
        "SIGTERM or SIGHUP lets the requests in flight end and then stops it; SIGINT stops it at once.\n"
        "Replicas wait for the next coordinator. SIGUSR1 stops them too.",
    .example = "llm-coordinator --coordinator 127.0.0.1:5555",
    .settings = SETTINGS_OF_COORDINATOR,
};

/* Call this before any thread starts. Returns a signalfd, or -1. */
static int catch_signals(void) {
    signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGUSR1);
    if (!signal_is_ignored(SIGHUP))
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

static bool run(Server *server, int signals, Error *err) {
    while (server_run(server, signals, err)) {
        struct signalfd_siginfo caught = {0}; /* stays so at the end of a drain */
        if (read(signals, &caught, sizeof caught) == sizeof caught && caught.ssi_signo == SIGUSR1)
            server_stop_replicas(server);
        if (caught.ssi_signo != SIGTERM && caught.ssi_signo != SIGHUP)
            return true;
        server_drain(server);
    }
    return false;
}

static bool serve(const Settings *settings, Error *err) {
    int signals = catch_signals();
    if (signals < 0)
        return error_runtime(err, "cannot watch for signals: %s", strerror(errno));
    Server server;
    bool ok = server_open(&server, settings, err);
    if (ok) {
        settings_log(&USAGE, settings);
        ok = run(&server, signals, err);
    }
    server_close(&server);
    close(signals);
    return ok;
}

int main(int argc, char **argv) {
    log_set_program(USAGE.name);
    Settings settings;
    Error err;
    if (!log_never_block(&err) || !settings_read(&USAGE, argc, argv, &settings, NULL, &err))
        return log_last_failure(&err);
    if (settings.help)
        return settings_print_help(&USAGE);
    return access_log_open(settings.access_log, &err) && serve(&settings, &err) ? 0 : log_last_failure(&err);
}
