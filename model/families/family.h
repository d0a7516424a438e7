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

/* The same for an MLP's gate and up, or for each expert's. */
typedef enum {
    GATE_UP_APART,
    GATE_UP_STACKED,     /* [gate, up][row] */
    GATE_UP_INTERLEAVED, /* [row][gate, up] */
} GateUpOrder;

/* Where all of a layer's experts are one tensor, [expert][rows][columns]. These are whole names within a
 * layer, and a bias has "_bias" after its matrix's. */
typedef struct {
    const char *gate_up, *down;
    GateUpOrder order; /* GATE_UP_APART where the experts have no gate */
    bool transposed;   /* each expert is [inputs][outputs] */
} StackedNames;

/* What the rows of a fused tensor are first divided by. */
typedef enum { FUSED_WHOLE, FUSED_BY_HEAD, FUSED_BY_KV_HEAD } FusedBy;

enum { MOST_FUSED_PARTS = 5, MOST_FUSIONS = 4 };

/* Parts that are stored as one tensor, whose name they all have. Its rows are [share][part][the part's rows
 * in that share]. */
typedef struct {
    FusedBy by;
    int count;
    Part parts[MOST_FUSED_PARTS];
} Fusion;

/* Hugging Face's names. A tensor is [base][layers N.]part.weight, or [base][layers N.]part if its name is
 * bare. Files may leave the base out, and the head never has it. The family has the parts that are named,
 * unless its config takes some away.
 *
 * A name may list several spellings, separated by spaces, with the published one first. A # in it stands for
 * an expert's number. */
typedef struct {
    const char *base, *layers;
    const char *other_base; /* that some writers use in its place; may be NULL */
    const char *parts[PART_COUNT];
    StackedNames stacked;
    Fusion fusions[MOST_FUSIONS]; /* other than those that a Family's `qkv` and `gate_up` describe */
    const char *activation;       /* the MLP's, where AWQ gives it scales */
    bool predicts_apart;          /* prediction layers are under "mtp", and not numbered after the others */
} TensorNames;

#define FUSED_QKV(name) [PART_QUERY] = (name), [PART_KEY] = (name), [PART_VALUE] = (name)
#define FUSED_RECURRENT_QKV(name) \
    [PART_RECURRENT_QUERY] = (name), [PART_RECURRENT_KEY] = (name), [PART_RECURRENT_VALUE] = (name)
#define FUSED_TAPS(name) [PART_QUERY_TAPS] = (name), [PART_KEY_TAPS] = (name), [PART_VALUE_TAPS] = (name)

#define JSON_TEXT(...) #__VA_ARGS__

struct Family {
    const char *model_type;
    const TensorNames *names;
    QkvOrder qkv;
    GateUpOrder gate_up;
    bool groups_queries; /* its config may give fewer KV heads than heads, and their size */
    bool transposed;     /* the layers' matrices are stored [inputs][outputs] */

    /* JSON: what transformers takes a key to be where a config leaves it out. May be NULL. */
    const char *defaults;

    /* A Model starts with these, and its config may change them: */
    NormKind norm;
    float norm_epsilon;
    PositionKind position;
    Activation activation;
    PartSet biases;
    bool parallel_residual, tied;
    int context;
    int head_size; /* 0: the hidden size over the heads */

    /* For a config that counts its layers in a way of its own. May be NULL. */
    int (*count_layers)(ConfigReader *);

    /* Reads the keys that are not common to all families. The model has its sizes by then, and layers that
     * are all alike. This refuses, by name, an option that would change the maths and is not built. */
    void (*read_config)(ConfigReader *, Model *);
};

/* The build lists the families: see CMakeLists.txt. */
#define FAMILY(NAME) extern const Family FAMILY_##NAME;
#include "model/families/list.h"
#undef FAMILY

/* The part of a multimodal model's config that describes its text model, or else all of `config`. */
const json_t *family_text_config(const json_t *config);

/* Fills `model` by the family that "model_type" names, but for its end tokens and its storage. */
void family_read_config(ConfigReader *reader, Model *model);
