/* Activation-aware weight quantization (AWQ; Lin and others, 2023) into AutoAWQ's GEMM layout, a layer at a
 * time. The files depend neither on the threads nor on how often the work was stopped. */
#pragma once

#include "quantizer/job.h"

/* Replaces 0 with the largest size that the layout can hold for this model, or checks another. */
bool quantizer_choose_group_size(const Model *model, int *group_size, Error *err);

/* A failure keeps the layers that are done, if there are any. */
bool quantizer_run(const Quantizing *job, Error *err);
