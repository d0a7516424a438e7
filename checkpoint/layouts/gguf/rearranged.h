/* Adds a tensor's pieces, and undoes what the converter did to its shape and to the order of its heads. */
#pragma once

#include "checkpoint/layouts/gguf/architectures.h"

/* In place of slice_add. It may change the shape of the stored tensor. */
bool gguf_add_slice(Index *index, const Model *model, const GgufArchitecture *architecture, TensorId tensor,
                    const Slice *slice, Error *err);
