/* What is to be quantized, and how far that has come. */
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

/* `share` is of one layer's work. */
static inline bool quantizer_report(const Quantizing *job, int layer, double share, Error *err) {
    int layers = checkpoint_model(job->checkpoint)->layer_count;
    return !job->progress.hear || job->progress.hear(job->progress.context, (layer + share) / layers, err);
}

/* About where each phase of a layer's work begins. */
#define SHARE_SCALING 0.6
#define SHARE_CLIPPING 0.85
