/* Errors with words. A function that can fail takes the caller's Error last and returns false or NULL.
 * A message says what happened, where, and what to do about it. */
#pragma once

#include "common/base.h"

/* The values are the programs' exit statuses. */
typedef enum {
    ERROR_NONE = 0,
    ERROR_RUNTIME = 1, /* failed while running */
    ERROR_INPUT = 2,   /* bad usage or bad input */
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[1024];
} Error;

void error_set(Error *err, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);

/* Puts "<context>: " before the message. */
void error_add_context(Error *err, const char *format, ...) PRINTF_LIKE(2);

/* Each of these is false, so that a failure reads `return error_input(err, "...")`. They are macros so
 * that compilers and analyzers see the value. */
#define error_input(err, ...) (error_set(err, ERROR_INPUT, __VA_ARGS__), error_false())
#define error_runtime(err, ...) (error_set(err, ERROR_RUNTIME, __VA_ARGS__), error_false())
#define error_context(err, ...) (error_add_context(err, __VA_ARGS__), error_false())
#define error_no_memory(err) error_runtime(err, "out of memory")

static inline bool error_false(void) {
    return false;
}

/* Fails with an empty message, for when the user has been told already. */
static inline bool error_reported(Error *err, ErrorKind kind) {
    *err = (Error){.kind = kind};
    return false;
}
