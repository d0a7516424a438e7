/* Multiplies plain arrays of floats with the CPU backend's kernel, so the bits are the same on any processor.
 */
#pragma once

#include "common/pool.h"

typedef struct Product Product;

typedef struct {
    int rows, columns; /* of the matrix */
    int most_inputs;
} ProductShape;

/* Copies `matrix`. With no `pool`, works on the caller's thread. */
Product *product_create(const float *matrix, ProductShape shape, Pool *pool, Error *err);

/* out [count][rows] = inputs [count][columns] × matrixᵀ */
bool product_run(Product *product, const float *inputs, int count, float *out, Error *err);

/* Accepts NULL. */
void product_free(Product *product);
