/* Walks the lines of a text file that a person wrote, cutting it up in place. */
#pragma once

#include "common/error.h"

typedef struct {
    char *rest;
    int number; /* of the line last returned, counting from 1 */
} Lines;

/* Refuses a text that holds a NUL. `name` is for messages. */
bool lines_start(Bytes text, const char *name, Lines *out, Error *err);

/* The next line that is not blank, trimmed, or NULL at the end. A line ends with LF, CRLF or CR. Where files
 * were joined, any line may start with a byte-order mark. */
char *lines_next(Lines *lines);

/* Cuts blanks and no-break spaces from both ends. */
char *line_trim(char *line);
