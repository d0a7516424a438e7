#include "cli/launch/keeper.h"

#include "common/clock.h"
#include "common/host/host.h"
#include "common/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GRACE_SECONDS = 3, TICK_MS = 250, MAX_OPEN_FOLDERS = 16 };

typedef struct {
    pid_t program;
    int signals; /* a signalfd */
    bool ended;
    int status;
} Keeper;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
    (void)status, (void)kind, (void)position;
    remove(path);
    return 0;
}

void keeper_remove_scratch(const char *scratch) {
    nftw(scratch, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static _Noreturn void become_program(char **argv, const char *scratch) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    host_ensure_home();
    /* Slurm would make the folder on every node, and leave it there. */
    if ((getenv("SLURM_JOB_ID") || setenv("TMPDIR", scratch, 1) == 0) &&
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0)
        execv(argv[0], argv);
    log_line("cannot run %s: %s", argv[0], strerror(errno));
    _exit(KEEPER_CANNOT_RUN);
}

/* Reaps what has ended. Returns whether a signal asked the keeper to stop. */
static bool take_signals(Keeper *keeper) {
    bool stop = false;
    struct signalfd_siginfo info;
    while (read(keeper->signals, &info, sizeof info) > 0)
        stop |= info.ssi_signo != SIGCHLD;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == keeper->program) {
            keeper->ended = true;
            keeper->status = WIFEXITED(status) ? WEXITSTATUS(status) : KEEPER_SIGNAL_BASE + WTERMSIG(status);
        }
    }
    return stop;
}

/* False once stdin has closed. */
static bool forward_signal(const Keeper *keeper) {
    unsigned char number;
    if (read(STDIN_FILENO, &number, 1) != 1)
        return false;
    kill(keeper->program, number);
    return true;
}

static void wait_for_end_or_stop(Keeper *keeper) {
    struct pollfd watched[] = {{.fd = keeper->signals, .events = POLLIN},
                               {.fd = STDIN_FILENO, .events = POLLIN}};
    do
        poll(watched, COUNT_OF(watched), -1);
    while (!take_signals(keeper) && !keeper->ended && (!watched[1].revents || forward_signal(keeper)));
}

static void wait_a_tick(Keeper *keeper) {
    poll(&(struct pollfd){.fd = keeper->signals, .events = POLLIN}, 1, TICK_MS);
    take_signals(keeper);
}

/* The stop signal is repeated because mpirun loses one that comes before its ranks exist. SIGTERM is not: at
 * a second one, mpirun abandons the other hosts. */
static void stop_program(Keeper *keeper, int stop_signal) {
    for (double end = clock_seconds() + GRACE_SECONDS; !keeper->ended && clock_seconds() < end;
         wait_a_tick(keeper))
        kill(keeper->program, stop_signal);
    if (!keeper->ended)
        kill(keeper->program, SIGTERM);
    for (double end = clock_seconds() + GRACE_SECONDS; !keeper->ended && clock_seconds() < end;)
        wait_a_tick(keeper);
}

static bool has_child(idtype_t kind, pid_t pid) {
    siginfo_t info;
    return waitid(kind, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Orphans become the keeper's children, so killing children until none is left ends every descendant. */
static void kill_descendants(Keeper *keeper) {
    for (double end = clock_seconds() + GRACE_SECONDS; has_child(P_ALL, 0) && clock_seconds() < end;) {
        DIR *processes = opendir("/proc");
        if (!processes)
            return;
        for (const struct dirent *entry; (entry = readdir(processes));) {
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            if (pid > 0 && has_child(P_PID, pid))
                kill(pid, SIGKILL);
        }
        closedir(processes);
        wait_a_tick(keeper);
    }
}

static int catch_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    static const int CAUGHT[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(CAUGHT); i++)
        sigaddset(&set, CAUGHT[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

int keeper_main(int argc, char **argv) {
    if (argc < 3) {
        log_line(KEEPER_FLAG " is for llm-cluster's own use. See `llm-cluster --help`");
        return ERROR_INPUT;
    }
    const char *scratch = argv[0];
    prctl(PR_SET_NAME, "llm-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    Keeper keeper = {.signals = catch_signals(), .status = KEEPER_CANNOT_RUN};
    if (keeper.signals < 0 || mkdir(scratch, S_IRWXU) != 0) {
        log_line("cannot prepare %s: %s", scratch, strerror(errno));
        return keeper.status;
    }
    keeper.program = fork();
    if (keeper.program == 0)
        become_program(argv + 2, scratch);
    if (keeper.program < 0) {
        log_line("cannot run %s: %s", argv[2], strerror(errno));
    } else {
        wait_for_end_or_stop(&keeper);
        stop_program(&keeper, (int)strtol(argv[1], NULL, 10));
        kill_descendants(&keeper);
    }
    keeper_remove_scratch(scratch);
    return keeper.status;
}
