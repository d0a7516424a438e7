#include "cli/launch/programs.h"

#include "cli/launch/child.h"
#include "common/clock.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ANSWER_SECONDS = 2, TICK_MS = 2 };

/* What a program prints for --version, up to the first line that has a number. */
typedef struct {
    char text[160];
    bool is_complete;
} Version;

static bool find_in(const char *folder, const char *name, Path *out) {
    Error too_long;
    return path_join(out, folder, name, &too_long) && access(out->text, X_OK) == 0;
}

static bool hear_version(void *context, const char *line) {
    Version *version = context;
    if (version->is_complete)
        return true;
    size_t used = strlen(version->text);
    for (const char *at = line; *at && used + 1 < sizeof version->text; at++) {
        if (isgraph((unsigned char)*at))
            version->text[used++] = *at;
        else if (used > 0 && version->text[used - 1] != ' ')
            version->text[used++] = ' ';
    }
    version->is_complete = strpbrk(line, "0123456789");
    version->text[version->is_complete && version->text[used - 1] == ' ' ? used - 1 : used] = '\0';
    return true;
}

static bool ask_version(const Path *program, Version *out) {
    Child child;
    Error ignored;
    Words command = {0};
    words_add(&command, "%s", program->text);
    words_add(&command, "--version");
    bool started = child_init(&child, &ignored) && child_start(&child, &command, SIGKILL, &ignored);
    words_free(&command);
    if (!started)
        return false;
    child.hear = hear_version;
    child.context = out;
    for (double end = clock_seconds() + ANSWER_SECONDS; !child_poll(&child) && clock_seconds() < end;)
        poll(NULL, 0, TICK_MS);
    child_stop(&child);
    child_wait(&child);
    return child.status == 0 && out->is_complete;
}

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* A site's wrapper may not tell its version. It is tried, since ranks refuse a foreign launcher themselves.
 */
static bool is_foreign(const Path *mpirun, Version *version) {
    if (is_same_file(mpirun->text, LLM_MPIRUN) || !ask_version(mpirun, version))
        return false;
    const char *number = strstr(version->text, ") ");
    bool is_open_mpi = strstr(version->text, "(Open MPI) ") || strstr(version->text, "(OpenRTE) ");
    return !is_open_mpi || strtol(number + strlen(") "), NULL, 10) != LLM_MPI_MAJOR;
}

static bool find_mpirun_on_path(Path *out, Error *err) {
    static const char *const NAMES[] = {"mpirun", "mpirun.openmpi"}; /* Debian has the second for ours */
    const char *search = getenv("PATH");
    bool has_foreign = false;
    for (const char *at = search ? search : "/usr/bin"; *at; at += strspn(at, ":")) {
        Path folder;
        size_t length = strcspn(at, ":");
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)length, at);
        at += length;
        for (size_t i = 0; length > 0 && i < COUNT_OF(NAMES); i++) {
            Version version = {0};
            if (!find_in(folder.text, NAMES[i], out))
                continue;
            if (!is_foreign(out, &version))
                return true;
            if (!has_foreign)
                error_set(err, ERROR_INPUT,
                          "%.400s says \"%s\", but llm-worker was built for Open MPI " LLM_MPI_VERSION
                          ". Put that one's mpirun on PATH; it was " LLM_MPIRUN,
                          out->text, version.text);
            has_foreign = true;
        }
    }
    return !has_foreign &&
           error_runtime(err,
                         "mpirun is not on PATH. Install Open MPI (on Debian: apt-get install openmpi-bin)");
}

/* As with libraries, the system's own place is left to the search, which the user can steer. */
static bool find_built_mpirun(Path *out) {
    snprintf(out->text, sizeof out->text, "%s", LLM_MPIRUN);
    return strncmp(out->text, "/usr/bin/", strlen("/usr/bin/")) != 0 && access(out->text, X_OK) == 0;
}

bool programs_find(Programs *out, Error *err) {
    Path own;
    if (!realpath("/proc/self/exe", own.text))
        return error_runtime(err, "cannot find my own folder through /proc: %s", strerror(errno));
    *strrchr(own.text, '/') = '\0';
    if (!find_in(own.text, "llm-coordinator", &out->coordinator) ||
        !find_in(own.text, "llm-worker", &out->worker))
        return error_runtime(
            err, "llm-coordinator and llm-worker must be beside llm-cluster in %s. Build or copy all three",
            own.text);
    if (LLM_MPI_MAJOR == 0)
        return error_input(err, "llm-cluster starts ranks with Open MPI alone, and this was built with "
                                "another MPI. Build it again with -DMPI_HOME=<Open MPI's prefix>");
    return find_in(own.text, "mpirun", &out->mpirun) || find_built_mpirun(&out->mpirun) ||
           find_mpirun_on_path(&out->mpirun, err);
}
