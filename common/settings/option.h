/* A named value that users type, described by one table row: how to parse it, print it and explain it. */
#pragma once

#include "common/error.h"

#include <stdio.h>

/* Each kind names the type of the field that it fills. */
typedef enum {
    OPTION_SWITCH,   /* bool; as a flag it needs no value */
    OPTION_INT,      /* int, from `min` to `max` */
    OPTION_FLOAT,    /* float, finite; above `min` and at most `max`, unless both are 0 */
    OPTION_SIZE,     /* uint64_t bytes, written as 512M or 1.5GiB */
    OPTION_CHOICE,   /* an enum, from `choices` */
    OPTION_TEXT,     /* char[], a copy; not empty */
    OPTION_UINT64,   /* OptionalUint64 */
    OPTION_BORROWED, /* const char *, the text itself */
    OPTION_LIST,     /* OptionList; the only kind that may be given more than once */
} OptionKind;

typedef struct {
    bool given;
    uint64_t value;
} OptionalUint64;

typedef struct {
    const char *items[64]; /* borrowed */
    size_t count;
} OptionList;

/* A list of these ends with a NULL name. The first name of a value is the one shown; others are spellings. */
typedef struct {
    const char *name;
    int value;
} Choice;

typedef struct {
    const char *name;   /* "max-context" */
    const char *letter; /* of the short flag, or NULL */
    OptionKind kind;
    bool positional;     /* a bare argument gives it too, after the model if there is one */
    bool secret;         /* its value stays out of logs and command lines */
    size_t offset, size; /* see OPTION_FIELD */
    size_t given_offset; /* of a bool that says whether the user gave it, and not `initial`; or 0 */
    int min, max;
    const Choice *choices;
    const char *initial;     /* the default, as it would be typed; NULL leaves the field alone */
    const char *placeholder; /* "N" */
    const char *help;
} Option;

#define OPTION_FIELD(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)

/* Stores `text` in the option's field of the struct `values`. The message leaves out the option's name. */
bool option_parse(const Option *option, const char *text, void *values, Error *err);

static inline void option_mark_given(const Option *option, void *values) {
    if (option->given_offset)
        ((bool *)values)[option->given_offset] = true;
}

/* Text that option_parse turns back into the field's value, for kinds up to OPTION_TEXT. It lies in `values`,
 * in `scratch` or in the table. */
typedef struct {
    char text[32];
} OptionScratch;
const char *option_format(const Option *option, const void *values, OptionScratch *scratch);

/* Whether the `length` bytes of `name` spell the option's name or letter. Case and - or _ do not matter. */
bool option_is_named(const Option *option, const char *name, size_t length);

void option_print_help(const Option *option, FILE *out);

/* Finds what a mistyped name was meant to be. Start with `name` and `length`, and offer each candidate. */
typedef struct {
    const char *name;
    size_t length;
    const char *nearest; /* NULL while no candidate is near */
    size_t distance;
} Suggestion;
void suggestion_offer(Suggestion *suggestion, const char *candidate);
