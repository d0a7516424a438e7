/* Model families are data: one forward pass reads these rows. */
#pragma once

#include "common/maths.h"
#include "model/tensor.h"

typedef enum { POSITION_ROTARY, POSITION_ALIBI, POSITION_LEARNED } PositionKind;

/* The order of the rows where Hugging Face stores Q, K and V as one matrix. */
typedef enum {
    QKV_APART,
    QKV_STACKED,     /* [q, k, v][head][channel] */
    QKV_PER_HEAD,    /* [head][q, k, v][channel] */
    QKV_FOUR_BLOCKS, /* [4][q, v, k][a quarter of the channels] */
} QkvOrder;

typedef unsigned PartSet;
#define PART_BIT(part) (1u << (part))
#define PARTS_QKV (PART_BIT(PART_QUERY) | PART_BIT(PART_KEY) | PART_BIT(PART_VALUE))
#define PARTS_ATTENTION (PARTS_QKV | PART_BIT(PART_OUTPUT))
#define PARTS_MLP (PART_BIT(PART_GATE) | PART_BIT(PART_UP) | PART_BIT(PART_DOWN))

/* Hugging Face's names. A tensor is [base][layers N.]part.weight; files may leave the base out, and the head
 * never has it. The family has exactly the parts that are named. */
typedef struct {
    const char *base, *layers;
    const char *parts[PART_COUNT];
    const char *activation; /* the MLP's, where AWQ gives it scales */
} TensorNames;

typedef struct {
    const char *model_type;
    const TensorNames *names;
    NormKind norm;
    PositionKind position;
    RotaryPairing pairing;
    QkvOrder qkv;
    bool transposed; /* the layers' matrices are stored [inputs][outputs] */

    /* Defaults, which a config may change: */
    bool parallel_residual, tied;
    Activation activation;
    PartSet biases; /* of matrices. A layer norm always has one, and an RMS norm never */
    float norm_epsilon;
    int context;
    int head_size; /* 0: the hidden size over the heads */
} Family;

extern const Family FAMILIES[];
extern const size_t FAMILY_COUNT;

/* NULL for an unknown one. */
const Family *family_find(const char *model_type);
