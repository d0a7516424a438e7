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

/* `adapt` may be NULL. It changes the dense model that the sizes describe, before that is shared out. */
SyntheticModel *synthetic_plan_adapted(const ModelSizes *sizes, void (*adapt)(Model *));

/* Initializers of ModelSizes, and what adapts the last. */
#define LLAMA_3_8B(layers) LLAMA_LIKE, layers, 4096, 14336, 128256, 32, 8, 1
#define LLAMA_3_70B_ON_8(layers) LLAMA_LIKE, layers, 8192, 28672, 128256, 64, 8, 8
#define QWEN3_30B_A3B(layers) LLAMA_LIKE, layers, 2048, 768, 151936, 32, 4, 1

/* Gives it norms in its heads of 128, and in place of each MLP 128 experts as wide, of which 8 are chosen. */
void adapt_to_qwen3_moe(Model *model);

/* Loads it into a rig that has reserved room and is not yet prepared. */
void synthetic_load(SyntheticModel *model, Rig *rig);
void synthetic_free(SyntheticModel *model);
