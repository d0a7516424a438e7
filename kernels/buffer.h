/* What a backend's operations read and write. */
#pragma once

#include "common/tensor/weights.h"

typedef struct Matrix Matrix;

typedef enum {
    BUFFER_FLOAT,      /* fp32: the residual stream, logits, and weights that are not matrices */
    BUFFER_ACTIVATION, /* between operations, in a type that the backend chooses */
    BUFFER_PARTIAL,    /* a rank's share of a sum, in a type that the backend chooses. Ranks add them up */
    BUFFER_HALF,       /* cached entries: fp16 on a CPU, and on a GPU of the type of activations */
} BufferKind;

/* [rows][columns] in the device's memory, zero at first. Only collectives look inside. */
typedef struct {
    BufferKind kind;
    void *data;
    int rows, columns;
    int stride; /* elements from one row to the next: `columns`, rounded up to PANEL_ROWS */
    size_t element_size;
} Buffer;

/* One matrix for each of a layer's experts or bundles of heads, all in one form and one allocation. */
typedef struct {
    int count;
    Matrix **members;
    void *table; /* the backend's own */
} MatrixGroup;
