/* The regular expressions by which an adapter's config chooses modules. */
#pragma once

#include "json/reader.h"

enum {
    PATTERNS_MAX = 65536,
    PATTERNS_MAX_EXPRESSIONS = 1024, /* those of them that are more than a dotted name */
};

typedef struct ModulePattern ModulePattern;

/* Starts as {0}, and borrows from the config. */
typedef struct {
    const char *key; /* in the config */
    ModulePattern *items;
    size_t count;
} ModulePatterns;

/* Reads a string, which is one pattern for the whole of a name, or else an object. Each of its keys is a
 * pattern for the whole of a name, or for all that follows one of its dots. */
void patterns_read(ConfigReader *reader, const char *key, ModulePatterns *out);

/* Gives the string, or the value of the first key, that matches. NULL if none does. */
bool patterns_find(const ModulePatterns *patterns, const char *name, const json_t **out, Error *err);

void patterns_free(ModulePatterns *patterns);
