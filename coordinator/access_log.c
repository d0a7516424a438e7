#include "coordinator/access_log.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/spool.h"
#include "coordinator/catalog.h"
#include "coordinator/http/writer.h"
#include "proto/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SECONDS_BETWEEN_WARNINGS = 10 };

static Spool *spool;

/* Once the spool runs, this is its thread's alone. */
static struct {
    char path[PATH_MAX]; /* empty for stdout */
    int descriptor;
    bool cannot_reopen;
    size_t lost_lines;
    double next_warning;
} file = {.descriptor = STDOUT_FILENO};

/* O_NONBLOCK makes a named pipe with no reader an error, and not a wait. */
static int open_file(void) {
    return open(file.path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0640);
}

static bool was_moved(void) {
    struct stat named, held;
    return stat(file.path, &named) != 0 || fstat(file.descriptor, &held) != 0 ||
           named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

static int follow_rotation(void) {
    if (!file.path[0] || !was_moved())
        return file.descriptor;
    int fresh = open_file();
    if (fresh >= 0) {
        close(file.descriptor);
        file.descriptor = fresh;
    } else if (!file.cannot_reopen) {
        log_line("warning: cannot open the access log %s again: %s. Its lines go to the old file meanwhile",
                 file.path, strerror(errno));
    }
    file.cannot_reopen = fresh < 0;
    return file.descriptor;
}

static void note_loss(size_t lines, int cause) {
    file.lost_lines += lines;
    if (clock_seconds() < file.next_warning)
        return;
    file.next_warning = clock_seconds() + SECONDS_BETWEEN_WARNINGS;
    log_line("warning: the access log has lost %zu line%s so far: %s", file.lost_lines,
             file.lost_lines == 1 ? "" : "s", cause ? strerror(cause) : "its disk or its reader fell behind");
}

static void flush(void) {
    spool_flush(spool);
}

bool access_log_open(const char *path, Error *err) {
    if (!*path)
        return true;
    if (strcmp(path, "-") != 0) {
        snprintf(file.path, sizeof file.path, "%s", path);
        file.descriptor = open_file();
    }
    if (file.descriptor < 0)
        return error_input(err, "--access-log: cannot write to %s: %s. Name another file, or - for stdout",
                           path, errno == ENXIO ? "nothing reads that pipe yet" : strerror(errno));
    spool = spool_start((SpoolOutlet){follow_rotation, note_loss, .patience_ms = 0}, err);
    if (spool)
        atexit(flush);
    return spool != NULL;
}

void access_tally_add(AccessTally *tally, const Job *job, const Wire__Event *event, bool counts_prompt) {
    if (!spool || !job)
        return;
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN && tally->generated_tokens++ == 0)
        tally->first_token = clock_seconds();
    if (!convert_event_is_last(event))
        return;
    if (counts_prompt) {
        tally->prompt_tokens += (int64_t)job->prompt.count;
        tally->cached_tokens += job->cached_tokens;
    }
    const char *model = job->pool && job->model ? pool_id(job->pool)
                        : job->served           ? served_id(job->served)
                                                : "";
    snprintf(tally->model, sizeof tally->model, "%s", model);
}

static void write_member(Writer *line, const char *name, const char *text) {
    writer_format(line, ",\"%s\":", name);
    if (text && *text)
        writer_string(line, span_of(text));
    else
        writer_text(line, "null");
}

static void write_tally(Writer *line, const AccessTally *tally) {
    writer_format(
        line, ",\"prompt_tokens\":%" PRId64 ",\"cached_tokens\":%" PRId64 ",\"generated_tokens\":%" PRId64,
        tally->prompt_tokens, tally->cached_tokens, tally->generated_tokens);
    if (tally->generated_tokens > 0)
        writer_format(line, ",\"first_token_seconds\":%.4f", tally->first_token - tally->arrived);
    else
        write_member(line, "first_token_seconds", NULL);
    writer_format(line, ",\"seconds\":%.4f", clock_seconds() - tally->arrived);
}

void access_log_add(const AccessEntry *entry) {
    static const char *const OUTCOMES[OUTCOME_COUNT] = {"done", "cancelled", "failed", "refused"};
    if (!spool)
        return;
    Writer line = {0};
    writer_format(&line, "{\"time\":\"%s\"", clock_stamp().text);
    write_member(&line, "id", entry->id);
    write_member(&line, "via", entry->route ? "http" : "zeromq");
    write_member(&line, "key", entry->key_name);
    write_member(&line, "method", entry->method);
    write_member(&line, "route", entry->route);
    write_member(&line, "model", entry->tally->model);
    if (entry->status)
        writer_format(&line, ",\"status\":%u", entry->status);
    else
        write_member(&line, "status", NULL);
    write_member(&line, "outcome", OUTCOMES[entry->outcome]);
    write_tally(&line, entry->tally);
    writer_text(&line, "}\n");
    if (!line.failed)
        spool_add(spool, line.buffer.data, line.buffer.size);
    writer_free(&line);
}
