/* A family is one file in this folder: its tensors' names, and how its config becomes a Model. Only
 * checkpoints deal with families. The plan and the engine see nothing but the Model. */
#pragma once

#include "model/model.h"
#include "json/reader.h"

/* The order of the rows where Hugging Face stores Q, K and V as one matrix. */
typedef enum {
    QKV_APART,
    QKV_STACKED,     /* [q, k, v][head][channel] */
    QKV_PER_HEAD,    /* [head][q, k, v][channel] */
    QKV_FOUR_BLOCKS, /* [4][q, v, k][a quarter of the channels] */
} QkvOrder;

/* Hugging Face's names. A tensor is [base][layers N.]part.weight; files may leave the base out, and the head
 * never has it. The family has exactly the parts that are named. */
typedef struct {
    const char *base, *layers;
    const char *parts[PART_COUNT];
    const char *activation; /* the MLP's, where AWQ gives it scales */
} TensorNames;

#define FUSED_QKV(name) [PART_QUERY] = (name), [PART_KEY] = (name), [PART_VALUE] = (name)

struct Family {
    const char *model_type;
    const TensorNames *names;
    QkvOrder qkv;
    bool transposed; /* the layers' matrices are stored [inputs][outputs] */

    /* A Model starts with these, and its config may change them: */
    NormKind norm;
    float norm_epsilon;
    PositionKind position;
    Activation activation;
    PartSet biases;
    bool parallel_residual, tied;
    int context;
    int head_size; /* 0: the hidden size over the heads */

    /* Reads the keys that are not common to all families. The model has its sizes by then, and layers that
     * are all alike. This refuses, by name, an option that would change the maths and is not built. */
    void (*read_config)(ConfigReader *, Model *);
};

extern const Family FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_BLOOM, FAMILY_CODEGEN,
    FAMILY_GPT2, FAMILY_GPT_NEOX;

/* Fills `model` by the family that "model_type" names, but for its end tokens and its storage. */
void family_read_config(ConfigReader *reader, Model *model);
