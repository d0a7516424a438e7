#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 2048, PROGRAM_BYTES = 64, ESCAPE_BYTES = 4 };

static const char *program = "llm-cluster";

void log_set_program(const char *name) {
    program = name;
}

void log_line(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char line[PROGRAM_BYTES + 2 + MESSAGE_BYTES * ESCAPE_BYTES + 1];
    char *end = line + sprintf(line, "%.*s: ", PROGRAM_BYTES, program);
    for (const char *at = message; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte < 0x20 || byte == 0x7f)
            end += sprintf(end, "\\x%02x", byte);
        else
            *end++ = *at;
    }
    *end++ = '\n';
    fwrite(line, 1, (size_t)(end - line), stderr);
}

int log_failure(const Error *err) {
    log_line("%s", err->message);
    return err->kind == ERROR_NONE ? ERROR_RUNTIME : (int)err->kind;
}
