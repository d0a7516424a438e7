/* A model folder, opened: its config, and a way to read any rectangle of any tensor. */
#pragma once

#include "checkpoint/paths.h"
#include "checkpoint/store.h"
#include "model/families/family.h"
#include "model/model.h"
#include "model/stream.h"

typedef struct Checkpoint Checkpoint;

/* Reads the model from the config alone, wherever the layout keeps one apart from the weights. Its storage is
 * then what the config claims. */
bool checkpoint_read_config(const char *folder, Model *out, Error *err);

/* Reads the config and the files' headers, and proves that they agree. Every later read fails if its file has
 * changed since. */
Checkpoint *checkpoint_open(const char *folder, Error *err);

/* The same with the adapter, if there is one, merged into every read. */
Checkpoint *checkpoint_open_adapted(const ModelPaths *paths, Error *err);

/* Refuses a --dtype in which the adapter cannot be merged: see adapter_check_dtype. */
bool checkpoint_check_dtype(const Checkpoint *checkpoint, Dtype dtype, Error *err);

/* Accepts NULL. */
void checkpoint_close(Checkpoint *checkpoint);

const Model *checkpoint_model(const Checkpoint *checkpoint);

/* The folder of the adapter that is merged, or NULL. */
const char *checkpoint_adapter(const Checkpoint *checkpoint);

/* How the weights lie on disk. The model says which are stored in which type. */
typedef struct {
    const char *name; /* such as "huggingface" */
    int tp, pp;       /* that the files were written for */
    int files;        /* that hold weights */
} StoredLayout;

StoredLayout checkpoint_layout(const Checkpoint *checkpoint);

/* A tensor that the files hold and the model does not use. */
typedef struct {
    StoredText name;
    size_t next;
} PassedOver;

/* Moves `cursor`, which starts as {0}, to the next of them. False after the last. */
bool checkpoint_next_passed_over(const Checkpoint *checkpoint, PassedOver *cursor);

/* Reads all of every torch zip archive to compare its checksums, which loading does only for small tensors.
 */
bool checkpoint_verify_torch(const Checkpoint *checkpoint, Error *err);

/* A hash of the model's sizes and of a few weights of each tensor: it tells most models apart before they
 * load. digest.h takes in every weight. Replicas of other versions compare it, so its recipe must stay. */
uint64_t checkpoint_fingerprint(const Checkpoint *checkpoint);

/* Copies `rect` of a logical tensor into `out` as row-major floats. Safe to call from several threads. */
bool checkpoint_read(const Checkpoint *checkpoint, TensorId tensor, Rect rect, float *out, Error *err);

/* Reads rectangles in the dtype of the shape that is asked for. Stored codes and scales stay exactly as they
 * are, given a shape from shard_shape. A weight that is not finite, or that the dtype cannot hold, is an
 * input error. */
WeightSource checkpoint_source(const Checkpoint *checkpoint);
