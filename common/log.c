#include "common/log.h"

#include "common/clock.h"
#include "common/spool.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, PROGRAM_BYTES = 64, ESCAPE_BYTES = 4, PATIENCE_MS = 20 };
enum { HEAD_BYTES = PROGRAM_BYTES + sizeof(Timestamp) + sizeof ": : " };

static const char *program = "llm-cluster";
static Spool *spool;
static bool is_timed;

void log_set_program(const char *name) {
    program = name;
}

/* Returns where the message goes. */
static char *write_head(char line[static HEAD_BYTES], bool has_time) {
    char *end = line + sprintf(line, "%.*s: ", PROGRAM_BYTES, program);
    return has_time ? end + sprintf(end, "%s: ", clock_stamp().text) : end;
}

static int find_stderr(void) {
    return STDERR_FILENO;
}

static void note_loss(size_t lines, int cause) {
    if (cause)
        return; /* there is nowhere to say so */
    char note[HEAD_BYTES + 128];
    sprintf(write_head(note, is_timed), "warning: the log's reader fell behind, and %zu lines were lost\n",
            lines);
    spool_write(STDERR_FILENO, note, strlen(note));
}

bool log_never_block(Error *err) {
    /* Were stderr closed, the next file or socket would take its number, and get the log. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    is_timed = !isatty(STDERR_FILENO);
    spool = spool_start((SpoolOutlet){find_stderr, note_loss, PATIENCE_MS}, err);
    atexit(log_flush);
    return spool != NULL;
}

void log_flush(void) {
    if (spool)
        spool_flush(spool);
}

void log_text(const char *text) {
    if (spool)
        spool_add(spool, text, strlen(text));
    else
        fputs(text, stderr);
}

/* The size of the time that `text` starts with, and of what parts it from the message; or 0. */
static size_t measure_time(const char *text) {
    static const char SHAPE[] = "0000-00-00T00:00:00.000Z: ";
    for (size_t i = 0; SHAPE[i]; i++)
        if (SHAPE[i] == '0' ? !isdigit((unsigned char)text[i]) : text[i] != SHAPE[i])
            return 0;
    return strlen(SHAPE);
}

void log_pass_on(const char *line) {
    size_t name_size = strcspn(line, " ");
    const char *rest = line + name_size + (line[name_size] == ' ');
    size_t time_size = is_timed ? 0 : measure_time(rest);
    char *bare;
    if (time_size == 0 || asprintf(&bare, "%.*s%s", (int)(rest - line), line, rest + time_size) < 0) {
        log_text(line);
        return;
    }
    log_text(bare);
    free(bare);
}

/* `message` is shorter than MESSAGE_BYTES. */
static void write_line(const char *message, bool has_time) {
    char line[HEAD_BYTES + MESSAGE_BYTES * ESCAPE_BYTES + sizeof "\n"];
    char *end = write_head(line, has_time);
    for (const char *at = message; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte < 0x20 || byte == 0x7f)
            end += sprintf(end, "\\x%02x", byte);
        else
            *end++ = *at;
    }
    memcpy(end, "\n", sizeof "\n");
    log_text(line);
}

void log_line(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    write_line(message, is_timed);
}

static int write_failure(const Error *err, bool has_time) {
    _Static_assert(sizeof err->message <= MESSAGE_BYTES, "an error fits in a line");
    write_line(err->message, has_time);
    return err->kind == ERROR_NONE ? ERROR_RUNTIME : (int)err->kind;
}

int log_failure(const Error *err) {
    return write_failure(err, is_timed);
}

int log_last_failure(const Error *err) {
    return write_failure(err, false);
}
