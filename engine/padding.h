/* Brings a decode step to the size of a graph (kernels/graphs.h). The rows that it adds are ordinary ones to
 * the kernels, and keep their keys and values in spare pages, which follow those that the limits count. */
#pragma once

#include "engine/request.h"
#include "kernels/graphs.h"

typedef struct Padding Padding;

/* The rows of the largest graph that a step under these limits can need. */
int padding_largest_graph(const Limits *limits);

/* The most that a padded step can hold. */
BatchCounts padding_capacity(const Limits *limits);

Padding *padding_create(const Limits *limits, Error *err);

/* Accepts NULL. */
void padding_free(Padding *padding);

/* The batch itself if it needs none. Else a copy that lasts until the next call, and has the same results. */
const Batch *padding_apply(Padding *padding, const Batch *batch);
