/* Why a request is refused or has failed, and how each API says so. */
#pragma once

#include "coordinator/http/writer.h"

typedef enum { API_TGI, API_OPENAI, API_ANTHROPIC } Api;

typedef enum {
    PROBLEM_INVALID,
    PROBLEM_TOO_LONG, /* for the context */
    PROBLEM_BAD_KEY,
    PROBLEM_NO_ROUTE,
    PROBLEM_NO_MODEL, /* of that name */
    PROBLEM_BAD_METHOD,
    PROBLEM_TOO_LARGE,
    PROBLEM_OVERLOADED,
    PROBLEM_UNAVAILABLE,
    PROBLEM_GENERATION,
} ProblemKind;

typedef struct {
    ProblemKind kind;
    const char *parameter; /* at fault, or NULL; never freed */
    Error error;
    size_t prompt_tokens; /* with PROBLEM_TOO_LONG, beside the most that a prompt may have */
    int most_tokens;
} Problem;

/* False, like error_input. */
#define problem_set(problem, problem_kind, name, ...)                 \
    ((problem)->kind = (problem_kind), (problem)->parameter = (name), \
     error_input(&(problem)->error, __VA_ARGS__))
#define problem_invalid(problem, name, ...) problem_set(problem, PROBLEM_INVALID, name, __VA_ARGS__)
#define problem_no_memory(problem) problem_set(problem, PROBLEM_OVERLOADED, NULL, "out of memory")

unsigned problem_status(const Problem *problem, Api api);

/* As one JSON object, on one line. */
void problem_write(const Problem *problem, Api api, Writer *out);
