/* The logical tensors of a model. Whatever the files do, a matrix here is [outputs][inputs], Q, K and V are
 * apart with their heads in order, and a vector is one column. */
#pragma once

#include "model/parts.h"

typedef struct {
    Part part;
    int layer; /* 0 outside the layers */
    bool bias;
} TensorId;

/* A bias or a norm's weight. */
static inline bool tensor_is_vector(TensorId tensor) {
    return tensor.bias || PARTS[tensor.part].role == ROLE_NORM;
}

/* What --dtype applies to. */
static inline bool tensor_is_matrix(TensorId tensor) {
    return !tensor.bias && PARTS[tensor.part].role == ROLE_MATRIX;
}

static inline Axis tensor_columns(TensorId tensor) {
    return tensor.bias ? AXIS_NONE : PARTS[tensor.part].columns;
}

typedef struct {
    Range rows, columns;
} Rect;
