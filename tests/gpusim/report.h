/* Diagnostics. Each names its kind and the source line at fault, ends the process, and fails the command. */
#pragma once

#include "common/base.h"

typedef enum {
    FAULT_BOUNDS,
    FAULT_ALIGNMENT,
    FAULT_UNINITIALIZED,
    FAULT_SHARED_RACE,
    FAULT_GLOBAL_RACE,
    FAULT_HOST_ACCESS,
    FAULT_DIVERGENCE,
    FAULT_TRAP,
    FAULT_COLLECTIVE,
    FAULT_USAGE,
    FAULT_UNMODELLED,
    FAULT_SIMULATOR,
} Fault;

/* Words that grow until they fill the buffer. */
typedef struct {
    char text[1024];
} Phrase;

void phrase_add(Phrase *phrase, const char *format, ...) PRINTF_LIKE(2);

/* A call that the program made. */
typedef struct {
    const char *name;
    const void *return_address;
} Call;

/* "cudaMalloc at file.c:12", or the function and the offset where the program has no line table. Slow. */
Phrase call_describe(Call call);

/* What this thread's diagnostics are blamed on: a call, unless a Locator is set. */
void report_set_call(Call call);
Call report_call(void);

typedef Phrase Locator(const void *context);
void report_set_locator(Locator *locator, const void *context);

_Noreturn void report(Fault fault, const char *format, ...) PRINTF_LIKE(2);

#define report_unless(condition, ...) ((condition) ? (void)0 : report(__VA_ARGS__))
