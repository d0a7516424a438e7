/* The PTX of one compiled file: its source files' names and its variables. */
#pragma once

#include "tests/gpusim/ptx/lexer.h"

typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_PARAM,
    SPACE_CONST,
    SPACES
} Space;

extern const char *const SPACE_NAMES[SPACES]; /* ".global" */

typedef struct {
    Token name;
    Space space;
    uint32_t size, alignment;
    bool dynamic;      /* shared memory that the launch sizes */
    uint8_t *contents; /* if global or const; never freed */
} Declaration;

typedef struct {
    const void *wrapper;
    const char *text;                           /* NULL until it is read */
    const char **entries, **variables, **files; /* where each is declared */
    size_t entry_count, variable_count, file_count;
} Module;

/* From what nvcc registers, which must stay loaded. Modules are never freed. */
Module *module_open(const void *wrapper);

/* Call it before the functions below; only the first call costs. False if it holds no uncompressed PTX. */
bool module_read(Module *module);

/* A lexer at the bracket after the kernel's name. */
Lexer module_find_kernel(const Module *module, const char *name);

/* False if there is none. */
bool module_find_variable(const Module *module, Token name, Declaration *out);

/* Empty if there is none. */
Token module_file_name(const Module *module, int number);

/* SPACE_GENERIC if the token names none. */
Space space_named(Token token);

/* Reads from the space's name to the end of any initial value. */
Declaration declaration_parse(Lexer *lexer);
