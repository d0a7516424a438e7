/* Activation-aware weight quantization (AWQ; Lin and others, 2023) into AutoAWQ's GEMM layout, a layer at a
 * time. The files depend neither on the threads nor on how often the work was stopped. */
#pragma once

#include "checkpoint/checkpoint.h"

typedef struct {
    const Checkpoint *checkpoint;
    const char *from;      /* the checkpoint's folder */
    const char *to;        /* new, empty, or left unfinished by the same job, which then goes on */
    int group_size;        /* from quantizer_choose_group_size */
    const int32_t *tokens; /* all in the model's vocabulary */
    int token_count;
    int window; /* tokens that run as one prompt */
    Pool *pool;
    Progress progress; /* first hears the share of the layers that were done before */
} Quantizing;

/* Replaces 0 with the largest size that the layout can hold for this model, or checks another. */
bool quantizer_choose_group_size(const Model *model, int *group_size, Error *err);

/* A failure keeps the layers that are done, if there are any. */
bool quantizer_run(const Quantizing *job, Error *err);

/* For the quantizer's own parts: `share` is of one layer's work. */
static inline bool quantizer_report(const Quantizing *job, int layer, double share, Error *err) {
    int layers = checkpoint_model(job->checkpoint)->layer_count;
    return !job->progress.hear || job->progress.hear(job->progress.context, (layer + share) / layers, err);
}

/* About where each phase of a layer's work begins. */
#define SHARE_SCALING 0.6
#define SHARE_CLIPPING 0.85
