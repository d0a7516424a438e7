/* The logical tensors of a model. Whatever the files do, a matrix here is [outputs][inputs], Q, K and V are
 * apart with their heads in order, and a vector is one column. */
#pragma once

#include "model/parts.h"

typedef struct {
    Part part;
    int layer; /* 0 outside the layers */
    bool bias;
    int expert; /* 0 for a part that is not per expert */
} TensorId;

static inline bool tensor_is_vector(TensorId tensor) {
    return tensor.bias || PARTS[tensor.part].columns == AXIS_NONE;
}

/* What --dtype applies to. */
static inline bool tensor_is_matrix(TensorId tensor) {
    return !tensor.bias && PARTS[tensor.part].role == ROLE_MATRIX;
}

static inline Axis tensor_columns(TensorId tensor) {
    return tensor.bias ? AXIS_NONE : PARTS[tensor.part].columns;
}

/* Differs between any two tensors, and stays the same from release to release. */
static inline uint64_t tensor_key(TensorId tensor) {
    enum { PARTS_A_BANK = 16 };
    uint64_t low = ((uint64_t)tensor.layer * PARTS_A_BANK + tensor.part % PARTS_A_BANK) * 2 + tensor.bias;
    return (uint64_t)tensor.expert << 40 | (uint64_t)(tensor.part / PARTS_A_BANK) << 32 | low;
}

typedef struct {
    Range rows, columns;
} Rect;
