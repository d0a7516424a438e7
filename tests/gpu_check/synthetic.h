/* Random matrices and models, made quickly enough to fill a GPU. */
#pragma once

#include "engine/forward.h"
#include "tests/gpu_check/rig.h"
#include "tests/shapes.h"

/* A thread for each core. */
Pool *synthetic_pool(void);

/* Initializers of a MatrixShape, for the forms with fine scales. They have GGUF's names. */
#define FORM_Q8_0 .dtype = DTYPE_INT8, .fine = {FINE_FP16}
#define FORM_Q4_0 .dtype = DTYPE_INT4, .fine = {FINE_FP16}
#define FORM_Q4_1 .dtype = DTYPE_INT4, .fine = {FINE_FP16, true}
#define FORM_Q5_0 .dtype = DTYPE_INT5, .fine = {FINE_FP16}
#define FORM_Q5_1 .dtype = DTYPE_INT5, .fine = {FINE_FP16, true}
#define FORM_Q2_K .dtype = DTYPE_INT2, .fine = {FINE_INT8, true}
#define FORM_Q3_K .dtype = DTYPE_INT3, .fine = {FINE_INT8}
#define FORM_Q4_K .dtype = DTYPE_INT4, .fine = {FINE_INT8, true}
#define FORM_Q5_K .dtype = DTYPE_INT5, .fine = {FINE_INT8, true}
#define FORM_Q6_K .dtype = DTYPE_INT6, .fine = {FINE_INT8}
#define FORM_IQ4_NL .dtype = DTYPE_IQ4, .fine = {FINE_FP16}
#define FORM_IQ4_XS .dtype = DTYPE_IQ4, .fine = {FINE_INT8}
#define FORM_MXFP4 .dtype = DTYPE_MXFP4, .fine = {FINE_E8M0}
#define FORM_NVFP4 .dtype = DTYPE_NVFP4, .fine = {FINE_E4M3}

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
