#include "cli/launch/child.h"

#include "cli/launch/keeper.h"
#include "cli/progress.h"
#include "common/log.h"
#include "common/settings/read.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define BANNER_RULE "----------------------------------------"

enum { TICK_MS = 20 };

/* Not TMPDIR: the folder holds shared memory, and a socket whose path must be short. */
const char *child_scratch_parent(void) {
    return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
}

bool child_init(Child *child, Error *err) {
    *child = (Child){0};
    uint64_t salt;
    if (getrandom(&salt, sizeof salt, 0) != (ssize_t)sizeof salt)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    snprintf(child->scratch, sizeof child->scratch, "%s/llm-cluster-%d-%016" PRIx64, child_scratch_parent(),
             getpid(), salt);
    return true;
}

/* The command's variables, and ours without the settings. The caller frees the array, which borrows its
 * entries. */
static char **environment_for(const Words *command) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **entries = calloc(command->variable_count + count + 1, sizeof *entries);
    for (; entries && kept < command->variable_count; kept++)
        entries[kept] = command->variables[kept];
    for (size_t i = 0; entries && i < count; i++)
        if (!settings_is_variable(environ[i]))
            entries[kept++] = environ[i];
    return entries;
}

/* The keeper gets a session of its own, out of reach of Ctrl-C and of a kill of our process group. Returns 0
 * or an errno. */
static int spawn_keeper(pid_t *pid, char *const *argv, const Words *command, int input, int output) {
    char **environment = environment_for(command);
    if (!environment)
        return ENOMEM;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!command->shares_stdout)
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    int failure = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    free(environment);
    return failure;
}

static int spawn_with_pipes(Child *child, char *const *argv, const Words *command) {
    int lifeline[2] = {-1, -1}, output[2] = {-1, -1};
    bool has_pipes = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lifeline) == 0 &&
                     pipe2(output, O_CLOEXEC) == 0 && fcntl(output[0], F_SETFL, O_NONBLOCK) == 0;
    int failure = has_pipes ? spawn_keeper(&child->keeper, argv, command, lifeline[0], output[1]) : errno;
    close(lifeline[0]);
    close(output[1]);
    child->lifeline = lifeline[1];
    child->output = output[0];
    if (failure) {
        close(child->lifeline);
        close(child->output);
        child->keeper = 0;
    }
    return failure;
}

bool child_start(Child *child, const Words *command, int stop_signal, Error *err) {
    child->held[0] = '\0';
    child->in_banner = child->explained = false;
    signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, it would discard exit statuses */

    Words words = {0};
    words_add(&words, "llm-cluster");
    words_add(&words, KEEPER_FLAG);
    words_add(&words, "%s", child->scratch);
    words_add(&words, "%d", stop_signal);
    for (size_t i = 0; i < command->count; i++)
        words_add(&words, "%s", command->items[i]);
    int failure =
        words.incomplete || command->incomplete ? ENOMEM : spawn_with_pipes(child, words.items, command);
    words_free(&words);
    return !failure || error_runtime(err, "cannot start a process: %s", strerror(failure));
}

/* What Open MPI prints in the course of an ordinary start or stop, and where in its source a job failed. */
static bool is_chatter(const char *line) {
    static const char *const MARKS[] = {": Forwarding signal ", "[warn] Epoll ", ": Warning: setpgid(",
                                        " ORTE_ERROR_LOG: ",    " PRTE ERROR: ", ":00000] *** "};
    for (size_t i = 0; i < COUNT_OF(MARKS); i++)
        if (strstr(line, MARKS[i]))
            return true;
    return false;
}

/* Open MPI sets each of its banners between two rules of dashes. */
static void pass_on_line(Child *child) {
    const char *line = child->line;
    child->line[child->line_size] = '\0';
    child->line_size = 0;
    bool is_ours = words_start_with(line, "llm-worker: ") || words_start_with(line, "llm-coordinator: ");
    if (!is_ours && strstr(line, BANNER_RULE)) {
        child->in_banner = !child->in_banner;
    } else if (!is_ours && (child->in_banner || is_chatter(line))) {
        size_t used = strlen(child->held);
        snprintf(child->held + used, sizeof child->held - used, "%s", line);
    } else if (!child->hear || !child->hear(child->context, line)) {
        progress_clear();
        log_pass_on(line);
        child->explained = is_ours && !strstr(line, ": warning: ");
    }
}

static void pass_on_output(Child *child) {
    char chunk[4096];
    for (ssize_t size; (size = read(child->output, chunk, sizeof chunk)) > 0;) {
        for (ssize_t i = 0; i < size; i++) {
            if (chunk[i] == '\0') /* it would hide the rest of its line */
                continue;
            child->line[child->line_size++] = chunk[i];
            if (chunk[i] == '\n' || child->line_size == sizeof child->line - 1)
                pass_on_line(child);
        }
    }
}

bool child_poll(Child *child) {
    if (!child->keeper)
        return false;
    int status;
    bool ended = waitpid(child->keeper, &status, WNOHANG) == child->keeper;
    pass_on_output(child);
    if (!ended)
        return false;
    if (child->line_size > 0)
        pass_on_line(child);
    child->status = WIFEXITED(status) ? WEXITSTATUS(status) : KEEPER_SIGNAL_BASE + WTERMSIG(status);
    if (!WIFEXITED(status))
        keeper_remove_scratch(child->scratch);
    child_stop(child);
    close(child->output);
    child->keeper = 0;
    return true;
}

void child_signal(const Child *child, int number) {
    if (child->keeper && child->lifeline >= 0)
        send(child->lifeline, &(unsigned char){(unsigned char)number}, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void child_stop(Child *child) {
    if (child->keeper && child->lifeline >= 0) {
        close(child->lifeline);
        child->lifeline = -1;
    }
}

void child_wait(Child *child) {
    while (child->keeper && !child_poll(child))
        poll(&(struct pollfd){.fd = child->output, .events = POLLIN}, 1, TICK_MS);
}

void child_show_held(const Child *child) {
    progress_clear();
    log_text(child->held);
}
