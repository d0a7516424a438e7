/* Turns rows into columns. */
#pragma once

#include <stddef.h>

typedef struct {
    size_t rows, columns;       /* of the input */
    size_t size;                /* of an element: 1, 2 or 4 bytes */
    size_t in_pitch, out_pitch; /* bytes from one row to the next */
} Transposition;

/* out[column][row] = in[row][column]. Nothing needs to be aligned, and nothing else is written. */
void transpose(const Transposition *shape, const void *in, void *out);
