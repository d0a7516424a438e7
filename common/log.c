#include "common/log.h"

#include "common/spool.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, PROGRAM_BYTES = 64, ESCAPE_BYTES = 4 };

static const char *program = "llm-cluster";
static bool is_spooled;

void log_set_program(const char *name) {
    program = name;
}

bool log_never_block(Error *err) {
    /* Were stderr closed, the next file or socket would take its number, and get the log. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    is_spooled = spool_start(program, err);
    atexit(log_flush);
    return is_spooled;
}

void log_flush(void) {
    if (is_spooled)
        spool_flush();
}

void log_text(const char *text) {
    if (is_spooled)
        spool_add(text, strlen(text));
    else
        fputs(text, stderr);
}

void log_line(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char line[PROGRAM_BYTES + 2 + MESSAGE_BYTES * ESCAPE_BYTES + sizeof "\n"];
    char *end = line + sprintf(line, "%.*s: ", PROGRAM_BYTES, program);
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

int log_failure(const Error *err) {
    log_line("%s", err->message);
    return err->kind == ERROR_NONE ? ERROR_RUNTIME : (int)err->kind;
}
