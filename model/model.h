/* What a model is: a list of layers, between an embedding and a head. Nothing here knows about files or
 * devices. */
#pragma once

#include "common/tensor/maths.h"
#include "common/tensor/weights.h"
#include "model/layer.h"
#include "model/rope.h"
#include "model/tensor.h"

/* Far above any real model, and low enough that no product of two sizes passes 64 bits. */
enum {
    MODEL_MAX_LAYERS = 1024,
    MODEL_MAX_WIDTH = 1 << 20, /* hidden or MLP */
    MODEL_MAX_HEADS = 1024,
    MODEL_MAX_HEAD_SIZE = 2 * ROPE_MAX_PAIRS,
    MODEL_MAX_VOCABULARY = 1 << 22,
    MODEL_MAX_CONTEXT = 1 << 24,
    MODEL_MAX_EOS = 64,
    MODEL_MAX_ROPES = 2,
    MODEL_MAX_OTHER_STORAGE = 31,
};

typedef enum { POSITION_ROTARY, POSITION_ALIBI, POSITION_LEARNED, POSITION_NONE } PositionKind;

/* How a weight is held. A part is held alike in all of a layer's experts. */
typedef struct {
    Dtype dtype; /* DTYPE_AUTO where it is not known */
    /* If it is quantized, as in MatrixShape: */
    int scale_columns, scattered_groups;
    bool zero_points;
    FineForm fine;
    float levels[LEVELS];
} Storage;

/* What scores the earlier positions for a layer that attends to only the best of them. */
typedef struct {
    int heads, head_size;
    int chosen;    /* 0 if no layer chooses */
    NormKind norm; /* of its keys */
    RotaryPairing pairing;
} IndexerShape;

typedef struct Family Family; /* see families/family.h */

typedef struct {
    const Family *family;
    const char *wrapper; /* the multimodal model's type, of which this is the text model; or NULL */
    int hidden, vocabulary;
    int context;         /* that is served, unless the user or the memory says otherwise */
    int stated_context;  /* in its config, if it has a RoPE, whose scaling may change it */
    int longest_context; /* that the user may ask for, if that is more; or 0 */
    int layer_count;
    int most_experts; /* in any layer */
    Layer layers[MODEL_MAX_LAYERS];
    int prediction_layers; /* stored after the others, to guess further tokens. They are not run */
    Dtype stated_dtype;    /* the float type that its config says it was made in, or DTYPE_AUTO */

    PartSet parts;  /* a layer has those of them that belong to its blocks */
    PartSet biases; /* where `norm` is NORM_LAYER, every norm has one besides */
    NormKind norm;
    float norm_epsilon;
    float latent_epsilon; /* of the norms inside a mixer with latents */
    bool norms_add_one;   /* to their stored weights */
    bool norms_values;    /* attention scales each head's value to a mean square of 1 */
    PositionKind position;
    Rope ropes[MODEL_MAX_ROPES];
    Activation activation;
    float activation_limit; /* clamps a gate from above, and what it gates from both sides; 0 for none */
    Routing routing;
    IndexerShape indexer;
    Streams streams;
    bool parallel_residual; /* both blocks of a layer read the layer's input */
    bool tied;              /* the head is the embedding */

    /* In each of these, 0 leaves the values as they are. */
    float embedding_multiplier;
    float branch_multiplier; /* of what a layer adds to the residual */
    float logit_multiplier;
    float logit_cap; /* a logit x becomes cap × tanh(x / cap) */

    int32_t eos[MODEL_MAX_EOS];
    int eos_count;
    int group_size; /* of weights that are quantized while loading; 0 for the dtype's default */

    /* How the checkpoint holds each weight: see model_storage. */
    Storage storage[PART_COUNT]; /* in the first layer, and in all others that have no exception */
    Storage other_storage[MODEL_MAX_OTHER_STORAGE];
    uint8_t exceptions[MODEL_MAX_LAYERS][PART_COUNT]; /* 0, or a place in `other_storage`, counted from 1 */
} Model;

/* Gives the model `count` copies of a layer. */
void model_set_layers(Model *model, int count, Layer layer);

/* Gives a layer experts. It keeps its MLP. */
void model_set_experts(Model *model, int layer, int experts, int width);

/* Settles the frequencies of a RoPE that follows the context's length, given --max-context or 0. Returns
 * whether they are now those of a long context, which changes short answers too. */
bool model_extend_context(Model *model, int wanted);

/* Whether the layers from `layer` on begin by reading a choice that an earlier layer's indexer made. */
bool model_shares_choice(const Model *model, int layer);

bool storage_is_same(const Storage *a, const Storage *b);

Storage model_storage(const Model *model, TensorId tensor);

/* Layer 0 comes first. False if the model has too many different forms. */
bool model_set_storage(Model *model, TensorId tensor, const Storage *storage);

/* Whether two layers have the same shapes, and are stored in the same forms. */
bool model_layers_alike(const Model *model, int layer, int other);

/* The type that the layers' matrices are stored in: a quantized one, if any of them is. DTYPE_AUTO where it
 * is not known. */
Dtype model_stored_dtype(const Model *model);

/* A tied model has no PART_HEAD weight. */
bool model_has(const Model *model, TensorId tensor);

/* All the indices of an axis, in one layer. */
Range model_axis(const Model *model, int layer, Axis axis);

/* The whole of a tensor. */
Rect model_rect(const Model *model, TensorId tensor);

/* Numbers every TensorId from 0, layer by layer, whether or not the model has it. */
int model_tensor_slots(const Model *model);
int model_tensor_slot(const Model *model, TensorId tensor);
TensorId model_slot_tensor(const Model *model, int slot);

/* A tied head is counted once. */
uint64_t model_parameters(const Model *model);

/* The same, with only as many experts in each layer as a token chooses. */
uint64_t model_active_parameters(const Model *model);

bool model_is_eos(const Model *model, int32_t token);

/* An id outside the vocabulary can never be made, so it is left out. False past MODEL_MAX_EOS. */
bool model_add_eos(Model *model, int64_t token);
