/* What a device must do. A backend knows tensors, not models.
 *
 * It owns whatever it creates, until it is destroyed. The operations of a step may only be queued: their
 * results exist once end_step returns. They take positions and page tables from the step's Batch, and any
 * of their sizes may be 0. */
#pragma once

#include "common/tensor/maths.h"
#include "kernels/batch.h"
#include "kernels/buffer.h"
#include "kernels/mixers.h"

typedef struct Backend Backend;
typedef struct KvCache KvCache; /* of one layer */

typedef struct {
    Dtype dtype; /* fp16 or fp32. A GPU takes the type of its activations instead */
    int pages, heads, head_size;
    StateKind kind; /* whose page tables it is read by */
} KvShape;

/* The most that any ExpertsOp will ask; all 0 where there is none. */
typedef struct {
    int chosen, hidden;
    int width; /* that the rank has of one expert */
} ExpertLimits;

/* A CPU's thread takes an expert's rows, and the columns that it has of it, at most so many at a time. */
enum { CPU_EXPERT_ROWS = 96, CPU_EXPERT_COLUMNS = 1024 };

/* The most that any step will ask. */
typedef struct {
    BatchCounts batch;
    int context;
    int vocabulary; /* tokens that the rank samples from, or makes a shortlist of */
    ExpertLimits experts;
    int widest_entry; /* that an AttendEntriesOp or a ChooseOp reads; 0 where there is neither */
} StepLimits;

/* About the most that a GPU's `prepare` allocates, for any model. */
#define GPU_SCRATCH_BYTES (128 * MIB)

/* output[row] = table[token - first_token], or zero where another rank has the token. */
typedef struct {
    const Matrix *table;
    int first_token;
    Buffer *output; /* partial */
} EmbedOp;

/* residual += partial, then each bias, all times the multiplier; and then positions[the row's position]. */
typedef struct {
    int rows;
    Buffer *residual;
    bool overwrite;                      /* take the residual to be zero */
    const Buffer *partial;               /* or a float buffer */
    const Buffer *biases[2], *positions; /* each may be NULL */
    float multiplier;                    /* 0 for none */
} AddOp;

/* Multiplies a float buffer in place. Then, unless the cap is 0, x becomes cap × tanh(x / cap). */
typedef struct {
    int rows;
    Buffer *values;
    float multiplier; /* 0 for none */
    const Buffer *by; /* a second multiplier, of one element; may be NULL */
    float cap;
} ScaleOp;

typedef struct {
    int rows;
    NormKind kind;
    float epsilon;
    const Buffer *input;         /* float */
    const Buffer *weight, *bias; /* the bias may be NULL */
    Buffer *output;              /* an activation or a float buffer, which may be the input */
} NormOp;

/* output = input × matrixᵀ + bias, for `rows` rows of the input from `first_row`, into the output's first.
 * A matrix with units gives a partial and takes no bias. A router, which is fp32 on any backend, takes and
 * gives floats. */
typedef struct {
    int first_row, rows;
    const Matrix *matrix;
    const Buffer *input; /* activation */
    const Buffer *bias;  /* may be NULL */
    Buffer *output;
    /* Unless it is a partial: where the product's columns begin, which may be anywhere. The matrices of a
     * stack thus fill one buffer, from left to right. Nothing is written past the output's stride. */
    int first_column;
    bool accumulate; /* add to the partial */
    int total_units; /* that all ranks add into the partial */
} MatmulOp;

/* angles[row] = the cosines, then the sines, of the row's position times each frequency. */
typedef struct {
    const Buffer *frequencies;
    Buffer *angles;  /* float, twice as wide */
    float magnitude; /* multiplies them all; 0 for none */
    int group;       /* unless it is 0, a position is first rounded down to a multiple of this */
} AnglesOp;

/* An RMS norm over all of a row's query heads together, and another over all its KV heads, though the rank
 * has only some. square_heads puts the sum of the squares of each of the rank's heads in its place in
 * `squares`, and 0 in the others. The ranks add those up, which is exact, and norm_heads then normalizes in
 * place. */
typedef struct {
    Buffer *qkv; /* as in StoreOp */
    int head_size;
    Range heads, kv_heads; /* the rank's, of: */
    int all_heads, all_kv_heads;
    bool copies_first_kv_head;           /* so another rank gives its sum */
    Buffer *squares;                     /* partial: [rows][all_heads + all_kv_heads] */
    const Buffer *query_norm, *key_norm; /* the weights of the rank's channels */
    float epsilon;
} WideNormOp;

/* A row of `qkv` is the rank's query heads, then its keys, then its values. This normalizes and rotates the
 * queries in place, and puts the keys, treated likewise, and the values in the cache. */
typedef struct {
    Buffer *qkv;
    int heads;
    const Buffer *query_norm, *key_norm; /* RMS weights for each head; may be NULL */
    float epsilon;
    const Buffer *angles; /* NULL for no rotation */
    RotaryPairing pairing;
    KvCache *cache;
    bool norms_values; /* with an RMS norm that has no weights */
} StoreOp;

/* Causal attention over the cache. Query head h uses KV head (group_offset + h) / group. */
typedef struct {
    const Buffer *qkv;
    int heads, group, group_offset;
    const KvCache *cache;
    float scale;
    int window;           /* positions that a query sees, its own included; 0 for all */
    const Buffer *slopes; /* ALiBi, for each head; may be NULL */
    Buffer *output;       /* activation: [rows][heads × head_size] */
    const Buffer *sinks;  /* for each head, a score that joins the softmax and has no value; may be NULL */
} AttendOp;

/* output = f(input), or where gated, f(the input's first half) × its second half. */
typedef struct {
    int rows;
    Activation function;
    bool gated;
    const Buffer *input;
    Buffer *output;
    float
        limit; /* where gated, clamps the first half from above and the second from both sides; 0 for none */
} ActivateOp;

/* values ×= sigmoid(logits). Both are activations. The logits have as many columns, or one for all. */
typedef struct {
    int rows;
    Buffer *values;
    const Buffer *logits;
} GateOp;

/* Each row chooses some experts by its logits. For each of them,
 *     output += weight × (down × activate(gate × input + gate's bias, up × input + up's bias) + down's bias).
 * Experts with no gate have activate(up × input + up's bias) there.
 * A rank holds some units of each expert, or none, and the one with an expert's first unit adds down's bias.
 * A row whose logits are not finite comes out as NaN. */
typedef struct {
    int rows;
    Routing routing;
    const Buffer *logits;     /* float: [rows][experts] */
    const Buffer *correction; /* added to the scores, for the choice alone; may be NULL */
    const Buffer *scales;     /* multiply the weights; may be NULL */

    /* Float: [chosen][vocabulary]; may be NULL. With it, a row takes the experts in its token's column, and
     * the rows are the batch's. An expert that is named twice counts twice. */
    const Buffer *table;

    const Buffer *input;                           /* activation */
    const MatrixGroup *gate, *up, *down;           /* the first may be NULL */
    const Buffer *gate_bias, *up_bias, *down_bias; /* a row for each expert; may be NULL */
    Activation function;
    float limit; /* as in ActivateOp */

    Buffer *output; /* partial; and as in MatmulOp: */
    bool accumulate;
    int total_units;
} ExpertsOp;

/* Blends the residual's n streams X into a branch's input. `mix` comes as a matrix times X, and holds a [n],
 * b [n] and M [n][n]. Each is divided by the root mean square of X, multiplied by its own of the `scales`,
 * and has its `biases` added. Then, with e for the streams' epsilon:
 *     merged = Σ (sigmoid(a[i]) + e) X[i]
 *     b = 2 sigmoid(b)
 *     M = the softmax of each row, + e. Each column is divided by its sum + e; and then, for each further
 *         iteration, each row and each column are, in turn.
 * b and M stay in `mix` for the SpreadOp. A `mix` of n columns has only a. All the buffers are float. */
typedef struct {
    int rows;
    Streams form;
    float norm_epsilon;
    const Buffer *streams; /* [rows][n][hidden] */
    Buffer *mix;
    const Buffer *scales, *biases;
    Buffer *merged;
} MergeOp;

/* X[j] = b[j] × branch + Σ M[i][j] X[i]. Without a `mix`, each stream becomes the branch. */
typedef struct {
    int rows, count;
    Buffer *streams;
    const Buffer *mix, *branch;
} SpreadOp;

/* Logits are gathered and sampled for this many rows at a time, which bounds the memory for that. */
enum { LOGIT_ROWS = 64 };

/* Chooses or scores a token for some of the batch's outputs. */
typedef struct {
    Range outputs;
    const Buffer *logits; /* float: a row for each of them */
} SampleOp;

/* The same, with the same results, where each of several ranks has a share of the vocabulary and sends little
 * of it.
 *
 * 1. find_peaks writes the rank's own columns of `peaks`, and 0 in the others. The ranks then add those up.
 * 2. shortlist overwrites the logits, from the buffer's start, with bytes that say what the leader needs of
 * them.
 * 3. Once each other rank's bytes follow the leader's own, it calls sample_shortlists. */
enum { SHORTLIST_PEAKS = 2, SHORTLIST_SPARE_COLUMNS = 2 * PANEL_ROWS };

typedef struct {
    Range outputs;
    int rank, ranks;
    Range tokens; /* the rank's share, from a multiple of PANEL_ROWS, of: */
    int vocabulary;
    /* Float: each row starts with the share's logits, and has SHORTLIST_SPARE_COLUMNS more. The leader's is
     * as wide as all the ranks' would be together. */
    Buffer *logits;
    Buffer *peaks; /* partial: [rows][ranks][SHORTLIST_PEAKS] */
} ShortlistOp;

/* Every function but `destroy` fails with false or NULL and an Error. */
struct Backend {
    char name[64];      /* for people: "cpu (avx2)" */
    bool replays_steps; /* as graphs: see graphs.h */

    Buffer *(*buffer_create)(Backend *, BufferKind, int rows, int columns, Error *);
    /* Sets `count` adjacent elements of a float buffer's row. */
    bool (*buffer_write)(Backend *, Buffer *, int row, Range columns, const float *values, Error *);
    Matrix *(*matrix_create)(Backend *, const MatrixShape *, Error *);
    /* The shapes differ at most in their rows, their columns and their first column. There may be none. */
    MatrixGroup *(*group_create)(Backend *, const MatrixShape *shapes, int count, Error *);
    /* Several threads may write different rows at once. */
    bool (*matrix_write)(Backend *, Matrix *, const WeightBlock *, Error *);
    KvCache *(*cache_create)(Backend *, const KvShape *, Error *);
    /* Call once, after the matrices are created and before the first step. */
    bool (*prepare)(Backend *, const StepLimits *, Error *);

    /* The batch must last until end_step. */
    bool (*begin_step)(Backend *, const Batch *, Error *);
    bool (*embed)(Backend *, const EmbedOp *, Error *);
    bool (*add)(Backend *, const AddOp *, Error *);
    bool (*scale)(Backend *, const ScaleOp *, Error *);
    bool (*norm)(Backend *, const NormOp *, Error *);
    bool (*matmul)(Backend *, const MatmulOp *, Error *);
    bool (*angles)(Backend *, const AnglesOp *, Error *);
    bool (*square_heads)(Backend *, const WideNormOp *, Error *);
    bool (*norm_heads)(Backend *, const WideNormOp *, Error *);
    bool (*store)(Backend *, const StoreOp *, Error *);
    bool (*attend)(Backend *, const AttendOp *, Error *);
    /* Both at once, on the same `qkv`, which it may leave in any state. NULL where that would gain nothing.
     */
    bool (*store_and_attend)(Backend *, const StoreOp *, const AttendOp *, Error *);
    bool (*activate)(Backend *, const ActivateOp *, Error *);
    /* Both at once, where one matrix gives all of the activation's input, which it may leave unwritten. NULL
     * where that would gain nothing. */
    bool (*matmul_and_activate)(Backend *, const MatmulOp *, const ActivateOp *, Error *);
    bool (*gate)(Backend *, const GateOp *, Error *);
    bool (*experts)(Backend *, const ExpertsOp *, Error *);
    bool (*recur)(Backend *, const RecurOp *, Error *);
    bool (*place)(Backend *, const PlaceOp *, Error *);
    bool (*matmul_heads)(Backend *, const HeadMatmulOp *, Error *);
    bool (*compress)(Backend *, const CompressOp *, Error *);
    bool (*choose)(Backend *, const ChooseOp *, Error *);
    bool (*attend_entries)(Backend *, const AttendEntriesOp *, Error *);
    bool (*merge)(Backend *, const MergeOp *, Error *);
    bool (*spread)(Backend *, const SpreadOp *, Error *);
    /* Moves the rows of the batch's outputs to the top of the buffer. */
    bool (*keep_outputs)(Backend *, Buffer *, Error *);
    bool (*sample)(Backend *, const SampleOp *, Error *);
    /* These three are NULL on a device whose ranks gather whole rows instead. */
    bool (*find_peaks)(Backend *, const ShortlistOp *, Error *);
    bool (*shortlist)(Backend *, const ShortlistOp *, size_t *bytes, Error *);
    bool (*sample_shortlists)(Backend *, const ShortlistOp *, Error *);
    /* Waits for the step. `results`, if not NULL, gets the batch's count.results. */
    bool (*end_step)(Backend *, TokenLogprob *results, Error *);

    void (*destroy)(Backend *);
};
