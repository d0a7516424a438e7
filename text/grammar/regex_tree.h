/* Reads the syntax of a regular expression into a tree. Every part that asserts nothing about its
 * surroundings is a term already, so most trees are a few nodes. */
#pragma once

#include "text/grammar/spelling.h"
#include "text/grammar/store.h"

/* A repeat that holds an assertion is written out turn by turn, up to this many. */
enum { MAX_UNROLLED = 16 };

typedef enum {
    PATTERN_PLAIN,
    PATTERN_START,
    PATTERN_END,
    PATTERN_BOUNDARY,
    PATTERN_NO_BOUNDARY,
    PATTERN_AHEAD,
    PATTERN_NOT_AHEAD,
    PATTERN_SEQUENCE,
    PATTERN_CHOICE,
    PATTERN_REPEAT,
} PatternKind;

typedef struct {
    PatternKind kind;
    Term plain;       /* what it matches where every assertion in it fails */
    bool looks_ahead; /* somewhere in it, as a word boundary also does */
    /* Indices of nodes, or 0 for none. A node's children are listed from the last to the first. */
    uint32_t last_child, previous;
    uint32_t least, most;
} PatternNode;

/* Starts as {0}; the owner frees `at`. */
typedef LIST_OF(PatternNode) PatternTree;

bool regex_read(Terms *terms, Span pattern, Spelling spelling, PatternTree *tree, uint32_t *root, Error *err);
