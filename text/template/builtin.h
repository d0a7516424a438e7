/* Filters, tests, methods and functions. Each is a table row, and a table ends with a NULL name. */
#pragma once

#include "text/template/value.h"

enum { MAX_PARAMETERS = 4 };

typedef struct {
    Run *run;
    const struct Builtin *builtin;
    Value self;                 /* what a filter, test or method is applied to */
    Value args[MAX_PARAMETERS]; /* by parameter; VALUE_ABSENT where left out */
    Arguments all;              /* as they were given */
} Call;

typedef struct Builtin {
    const char *name;
    bool (*call)(const Call *call, Value *out);
    const char *parameters[MAX_PARAMETERS];
    int required;     /* the first so many parameters */
    int variant;      /* tells apart rows that share a function */
    bool is_variadic; /* takes any arguments, and finds them in `all` */
} Builtin;

extern const Builtin STRING_FILTERS[], LIST_FILTERS[], VALUE_FILTERS[], TESTS[], STRING_METHODS[],
    MAP_METHODS[], FUNCTIONS[];

/* NULL if the table lacks it. */
const Builtin *builtin_find(const Builtin *table, Span name);

bool builtin_call(Run *run, const Builtin *builtin, Value self, Arguments arguments, Value *out);

/* These fail with the name of a filter or test that we lack. */
bool builtin_filter(Run *run, Span name, Value self, Arguments arguments, Value *out);
bool builtin_test(Run *run, Span name, Value self, Arguments arguments, Value *out);

/* Fails, saying that the builtin cannot take `value`. */
#define call_refuse(call, value) \
    run_fail((call)->run, "%s cannot take %s", (call)->builtin->name, value_describe(value).text)

/* Each leaves `*out` as it is where the argument is left out or none. */
bool call_text(const Call *call, int index, Span *out);
bool call_integer(const Call *call, int index, int64_t *out);

/* The text of an indent that is given as itself or as a number of spaces. */
bool call_margin(const Call *call, Value width, Value *out);
