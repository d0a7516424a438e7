/* gpusim: runs a command with the stand-in libraries first on its library path. */
#include "common/settings/option.h"
#include "tests/gpusim/machine.h"
#include "tests/gpusim/ptx/kernel.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const Choice DEAD_PEERS[] = {{"stall", DEAD_PEER_STALLS}, {"error", DEAD_PEER_FAILS}, {NULL, 0}};

static const Choice STALLS[] = {{"never", STALL_NEVER},        {"always", STALL_ALWAYS},
                                {"graphs", STALL_IN_GRAPHS},   {"transfers", STALL_IN_TRANSFERS},
                                {"joining", STALL_IN_JOINING}, {NULL, 0}};

static const Option OPTIONS[] = {
    {"gpus", NULL, OPTION_INT, OPTION_FIELD(MachineSettings, gpus), .min = 0, .max = MAX_GPUS, .initial = "1",
     .placeholder = "N", .help = "GPUs in the machine"},
    {"memory", NULL, OPTION_SIZE, OPTION_FIELD(MachineSettings, memory), .initial = "1G",
     .placeholder = "SIZE", .help = "memory of each GPU"},
    {"multiprocessors", NULL, OPTION_INT, OPTION_FIELD(MachineSettings, multiprocessors), .min = 1,
     .max = 1024, .initial = "4", .placeholder = "N", .help = "multiprocessors that each GPU reports"},
    {"shared-kib", NULL, OPTION_INT, OPTION_FIELD(MachineSettings, shared_kib),
     .min = USUAL_SHARED_BYTES / KIB, .max = MAX_SHARED_BYTES / KIB, .initial = "163", .placeholder = "N",
     .help = "KiB of shared memory that a block may ask for"},
    {"dead-peer", NULL, OPTION_CHOICE, OPTION_FIELD(MachineSettings, dead_peer), .choices = DEAD_PEERS,
     .initial = "stall", .placeholder = "HOW", .help = "what NCCL does when a peer is gone"},
    {"nccl-memory", NULL, OPTION_SIZE, OPTION_FIELD(MachineSettings, nccl_memory), .initial = "4M",
     .placeholder = "SIZE", .help = "what NCCL takes to connect to a peer; its other needs follow"},
    {"stall", NULL, OPTION_CHOICE, OPTION_FIELD(MachineSettings, stall), .choices = STALLS,
     .initial = "never", .placeholder = "WHEN", .help = "when NCCL waits for ever, as on a broken fabric"},
    {"seed", NULL, OPTION_INT, OPTION_FIELD(MachineSettings, seed), .min = 0, .max = INT32_MAX,
     .initial = "0", .placeholder = "N", .help = "chooses the order in which blocks and warps run"},
    {"load-all", NULL, OPTION_SWITCH, OPTION_FIELD(MachineSettings, load_all),
     .help = "decode every kernel, even those that are never launched"},
    {"skip-races", NULL, OPTION_SWITCH, OPTION_FIELD(MachineSettings, skip_races),
     .help = "look for no races, nor for reads of unwritten shared memory, which makes a large run faster"},
    {"calls", NULL, OPTION_TEXT, OPTION_FIELD(MachineSettings, calls), .placeholder = "FOLDER",
     .help = "where each process lists its calls, in a file named by its id"},
    {"counts", NULL, OPTION_TEXT, OPTION_FIELD(MachineSettings, counts), .placeholder = "FOLDER",
     .help = "where each process counts what each launch did, in a file named by its id"},
};

static void print_help(void) {
    puts("Usage: gpusim [OPTION...] COMMAND [ARGUMENT...]\n\n"
         "Runs a command on simulated NVIDIA GPUs. Exits as the command does, or with 86 after a "
         "diagnostic.\n");
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        option_print_help(&OPTIONS[i], stdout);
}

/* Consumes the option at `**words`, and its value. */
static bool parse_option(char ***words, MachineSettings *settings, Error *err) {
    const char *word = *(*words)++, *name = word + strspn(word, "-");
    size_t length = strcspn(name, "=");
    for (const Option *option = OPTIONS; option < OPTIONS + COUNT_OF(OPTIONS); option++) {
        if (!option_is_named(option, name, length))
            continue;
        const char *value = name[length] ? name + length + 1 : option->kind == OPTION_SWITCH ? "true" : NULL;
        if (!value && !(value = *(*words)++))
            return error_input(err, "--%s needs a value", option->name);
        return option_parse(option, value, settings, err) || error_context(err, "--%s", option->name);
    }
    return error_input(err, "unknown option %s; see gpusim --help", word);
}

/* Leaves `*words` at the command. */
static bool parse_options(char ***words, MachineSettings *settings, Error *err) {
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        if (OPTIONS[i].initial && !option_parse(&OPTIONS[i], OPTIONS[i].initial, settings, err))
            return false;
    while (**words && (**words)[0] == '-') {
        if (!strcmp(**words, "--")) {
            ++*words;
            break;
        }
        if (!strcmp(**words, "--help") || !strcmp(**words, "-h")) {
            print_help();
            exit(0);
        }
        if (!parse_option(words, settings, err))
            return false;
    }
    return **words || error_input(err, "no command to run; see gpusim --help");
}

static bool create_machine(const MachineSettings *settings, Machine **machine, Error *err) {
    int file = memfd_create("gpusim", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, MACHINE_FILE_SIZE) != 0)
        return error_runtime(err, "cannot create the machine's state: %s", strerror(errno));
    *machine = mmap(NULL, sizeof **machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (*machine == MAP_FAILED)
        return error_runtime(err, "cannot map the machine's state: %s", strerror(errno));
    (*machine)->settings = *settings;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    return setenv(MACHINE_VARIABLE, path, true) == 0 || error_no_memory(err);
}

static bool put_libraries_first(Error *err) {
    if (access(GPUSIM_LIBRARIES "/libcudart.so.13", R_OK) != 0)
        return error_runtime(err, "the stand-ins are missing from %s; build again", GPUSIM_LIBRARIES);
    const char *others = getenv("LD_LIBRARY_PATH");
    char *path;
    if (asprintf(&path, "%s%s%s", GPUSIM_LIBRARIES, others && *others ? ":" : "", others ? others : "") < 0)
        return error_no_memory(err);
    bool set = setenv("LD_LIBRARY_PATH", path, true) == 0;
    free(path);
    return set || error_no_memory(err);
}

_Noreturn static void become_command(char **command, const sigset_t *mask) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
    fprintf(stderr, "gpusim: cannot run %s: %s\n", command[0], strerror(errno));
    _exit(ERROR_INPUT);
}

/* Gives the command's status as a shell would. */
static bool run_command(char **command, int *status, Error *err) {
    static const int AWAITED[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t awaited, before;
    sigemptyset(&awaited);
    for (size_t i = 0; i < COUNT_OF(AWAITED); i++)
        sigaddset(&awaited, AWAITED[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    pid_t child = fork();
    if (child < 0)
        return error_runtime(err, "cannot start %s: %s", command[0], strerror(errno));
    if (child == 0)
        become_command(command, &before);
    int how;
    while (waitpid(child, &how, WNOHANG) != child) {
        siginfo_t info;
        /* What the terminal sends has reached the command already. */
        if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL)
            kill(child, info.si_signo);
    }
    *status = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    return true;
}

int main(int argc, char **argv) {
    char **words = argv + (argc > 0);
    MachineSettings settings = {0};
    Machine *machine;
    int status;
    Error err;
    if (!parse_options(&words, &settings, &err) || !create_machine(&settings, &machine, &err) ||
        !put_libraries_first(&err) || !run_command(words, &status, &err)) {
        fprintf(stderr, "gpusim: %s\n", err.message);
        return (int)err.kind;
    }
    if (!machine->diagnostics)
        return status;
    /* The process that reported it may have had its output hidden, and its status ignored. */
    fprintf(stderr, "gpusim: the command failed; the first diagnostic was: %s\n", machine->first_diagnostic);
    return EXIT_DIAGNOSTIC;
}
