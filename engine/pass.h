/* What all the blocks of a forward pass share, and the operations that they have in common.
 *
 * After an operation has failed, the later ones do nothing. So a block is a plain list of calls, and the
 * step's owner looks at `ok` once. */
#pragma once

#include "engine/collectives.h"
#include "engine/weights.h"

/* Sees the input of each of the layers' matrices just before it is multiplied. It hears of Q, K and V as
 * PART_QUERY, and of gate and up as PART_UP. */
typedef struct {
    void *context;
    void (*see)(void *context, Part matrix, const Buffer *input, int rows);
} Watcher;

typedef struct {
    const Model *model;
    Backend *backend;
    Collectives *collectives;
    Watcher watcher;

    Buffer *residual; /* [rows][hidden]: every rank of a stage has all of it */
    Buffer *normed;   /* [rows][hidden]: a block's input */
    Buffer *partial;  /* [rows][hidden]: this rank's share of a block's output */
    Buffer *branch,
        *side_branch; /* [rows][hidden] of floats: outputs that are normalized; NULL where none is */
    /* Each of the rest is NULL where the model has no use for it. */
    Buffer *frequencies[MODEL_MAX_ROPES];
    Buffer *angles[MODEL_MAX_ROPES]; /* [rows][rotating channels] */
    Buffer *chosen;                  /* [rows][entries]: the last indexer's choice */
    Buffer *streams;                 /* [rows][streams][hidden]: see streams.h */
    Buffer *stream_mix, *final_mix;  /* as in MergeOp: in a layer, and before the head */

    /* The step in hand: */
    const Batch *batch;
    int rows; /* the batch's, until pass_keep_outputs leaves fewer */
    bool ok;
    Error *err;
} Pass;

/* Calls the backend with an operation whose fields follow. */
#define PASS_RUN(pass, function, Op, ...) \
    ((pass)->ok = (pass)->ok && (pass)->backend->function((pass)->backend, &(Op){__VA_ARGS__}, (pass)->err))

/* output = norm(input), which is a float buffer. */
void pass_normalize(Pass *pass, const Buffer *input, const Weight *norm, Buffer *output);

/* Multiplies by the matrix `part` of a layer's weights. `op` needs only its input, its output and, for a
 * partial, the fields for that. A partial takes no bias: that waits for pass_add_partials. */
void pass_multiply(Pass *pass, const WeightSet *weights, Part part, MatmulOp op);

/* Multiplies the normed input by the matrix `part`, into `expanded`, and then activates that. `op` needs
 * neither its rows nor its input. */
void pass_expand(Pass *pass, const WeightSet *weights, Part part, Buffer *expanded, ActivateOp op);

/* values ×= sigmoid(the normed input × the matrix `part`). That product goes to `logits`. */
void pass_gate(Pass *pass, const WeightSet *weights, Part part, Buffer *logits, Buffer *values);

/* `op` needs neither its rows nor its epsilon, which is that of the latents' norms. */
void pass_place(Pass *pass, PlaceOp op);

/* Replaces a partial buffer with its sum over the stage's ranks. */
void pass_sum_over_ranks(Pass *pass, Buffer *partial);

/* Does that for the pass's partial, and adds it to the op's `residual` with whatever else the op names. */
void pass_add_partials(Pass *pass, AddOp op);

/* Keeps only the rows that give a token: of the residual, of the normed input and of `own`, which may be
 * NULL. */
void pass_keep_outputs(Pass *pass, Buffer *own);

/* Creates a float buffer of one row that holds these values. */
Buffer *pass_constants(const Pass *pass, const float *values, int count, Error *err);
