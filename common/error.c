#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(Error *err, ErrorKind kind, const char *format, ...) {
    Error fresh = {.kind = kind}; /* an argument may point into `err` */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *err = fresh;
}

void error_add_context(Error *err, const char *format, ...) {
    char context[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(err, err->kind, "%s: %s", context, err->message);
}
