/* Random matrices and models, made quickly enough to fill a GPU. */
#pragma once

#include "engine/forward.h"
#include "tests/gpu_check/rig.h"
#include "tests/shapes.h"

/* A thread for each core. */
Pool *synthetic_pool(void);

/* Its products are about as large as its inputs. Levels are filled in. */
Matrix *synthetic_matrix(Rig *rig, MatrixShape shape);
MatrixGroup *synthetic_group(Rig *rig, Part part, MatrixShape *shapes, int count);

typedef struct {
    const char *name;
    const Maths *maths;
    int layers, hidden, mlp, vocabulary, heads, kv_heads;
    int ranks; /* that share it. Only the first is run */
} ModelSizes;

typedef struct {
    Model model;
    Plan plan;
    Weights weights;
    Forward *forward;
} SyntheticModel;

SyntheticModel *synthetic_plan(const ModelSizes *sizes);

/* Loads it into a rig that has reserved room and is not yet prepared. */
void synthetic_load(SyntheticModel *model, Rig *rig);
void synthetic_free(SyntheticModel *model);
