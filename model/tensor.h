/* The logical tensors of a model. Whatever the files do, a matrix here is [outputs][inputs], Q, K and V are
 * apart with their heads in order, and a vector is one column. */
#pragma once

#include "common/base.h"

/* Each of these has a weight, and may have a bias. */
typedef enum {
    PART_EMBEDDING,
    PART_POSITIONS,
    PART_EMBEDDING_NORM,
    PART_FINAL_NORM,
    PART_HEAD,
    /* In every layer: */
    PART_ATTENTION_NORM,
    PART_QUERY,
    PART_KEY,
    PART_VALUE,
    PART_QUERY_NORM,
    PART_KEY_NORM,
    PART_OUTPUT,
    PART_MLP_NORM,
    PART_GATE,
    PART_UP,
    PART_DOWN,
    PART_COUNT,
    PART_FIRST_OF_LAYER = PART_ATTENTION_NORM,
} Part;

typedef struct {
    Part part;
    int layer; /* 0 outside the layers */
    bool bias;
} TensorId;

typedef struct {
    Range rows, columns;
} Rect;
