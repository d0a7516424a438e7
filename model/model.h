/* What a model is: its family and its sizes. Nothing here knows about files or devices. */
#pragma once

#include "common/dtype.h"
#include "model/family.h"

/* Far above any real model, and low enough that no product of two sizes passes 64 bits. */
enum {
    MODEL_MAX_LAYERS = 1024,
    MODEL_MAX_WIDTH = 1 << 20, /* hidden or MLP */
    MODEL_MAX_HEADS = 1024,
    MODEL_MAX_HEAD_SIZE = 1024,
    MODEL_MAX_VOCABULARY = 1 << 22,
    MODEL_MAX_CONTEXT = 1 << 24,
    MODEL_MAX_EOS = 64,
};

typedef enum { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3 } RopeScaling;

typedef struct {
    int channels; /* of each head that rotate; 0 for none */
    double theta;
    RopeScaling scaling;
    double factor;
    double low_factor, high_factor; /* ROPE_LLAMA3, and: */
    int original_context;
} Rope;

/* How a checkpoint holds one part's weight, in every layer. Q, K and V are alike, and so are gate and up. */
typedef struct {
    Dtype dtype;       /* DTYPE_AUTO where it is not known */
    int scale_columns; /* int8: as in MatrixShape */
} Storage;

typedef struct {
    const Family *family;
    int layers, hidden, mlp, vocabulary, context;
    int heads, kv_heads, head_size;
    float norm_epsilon;
    Activation activation;
    PartSet biases;
    bool parallel_residual; /* attention and the MLP both read the layer's input */
    bool tied;              /* the head is the embedding */
    bool unscaled_attention, scale_by_layer;
    Rope rope;
    int windows[MODEL_MAX_LAYERS]; /* positions that each layer sees, its own included; 0 for all */
    int32_t eos[MODEL_MAX_EOS];
    int eos_count;
    Storage storage[PART_COUNT];
} Model;

/* The type that the layers' matrices are stored in; DTYPE_AUTO where it is not known. */
Dtype model_stored_dtype(const Model *model);

/* What --dtype auto means: as stored, but fp16 for fp32 or an unknown type. */
Dtype model_natural_dtype(const Model *model, Part part);

/* A tied model has no PART_HEAD weight. */
bool model_has(const Model *model, TensorId tensor);

/* A bias or a norm's weight. */
bool model_is_vector(TensorId tensor);

/* Neither a vector nor the learned positions: what --dtype applies to. */
bool model_is_matrix(TensorId tensor);

/* The whole of a tensor. */
Rect model_rect(const Model *model, TensorId tensor);

/* Numbers every TensorId from 0, whether or not the model has it. */
int model_tensor_slots(const Model *model);
int model_tensor_slot(TensorId tensor);
TensorId model_slot_tensor(int slot);

bool model_is_eos(const Model *model, int32_t token);

/* What multiplies a query's product with a key. */
float model_attention_scale(const Model *model, int layer);

/* Radians a position, for a pair of channels below rope.channels / 2. */
float model_rotary_frequency(const Model *model, int pair);

float model_alibi_slope(const Model *model, int head);
