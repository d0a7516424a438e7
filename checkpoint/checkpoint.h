/* A model folder, opened: its config, and a way to read any rectangle of any tensor. */
#pragma once

#include "common/error.h"
#include "common/weights.h"
#include "model/model.h"

typedef struct Checkpoint Checkpoint;

/* Reads the config and the files' headers, and proves that they agree. */
Checkpoint *checkpoint_open(const char *folder, Error *err);

/* Accepts NULL. */
void checkpoint_close(Checkpoint *checkpoint);

const Model *checkpoint_model(const Checkpoint *checkpoint);

/* What --dtype auto means: the type that the matrices are stored in, but fp16 for fp32. */
Dtype checkpoint_natural_dtype(const Checkpoint *checkpoint);

/* A hash of the model's sizes and of a few weights: it tells models apart, but does not detect damage. */
uint64_t checkpoint_fingerprint(const Checkpoint *checkpoint);

/* Reads `rect`, which is `out->rows.count` rows of a matrix of this shape, in the shape's dtype. A weight
 * that is not finite, or that the dtype cannot hold, is an input error. Several threads may call it. */
bool checkpoint_read(const Checkpoint *checkpoint, TensorId tensor, Rect rect, const MatrixShape *shape,
                     WeightBlock *out, Error *err);
