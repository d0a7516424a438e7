/* The form in which a replica holds each matrix, given --dtype and what the checkpoint stores. */
#pragma once

#include "common/error.h"
#include "model/model.h"

/* Settles `dtype` if it is DTYPE_AUTO, and gives the model the `group_size`, which is 0 for the default. One
 * that would have no effect is an input error. */
bool precision_choose(Model *model, Dtype *dtype, int group_size, Error *err);

/* For a tensor that is a matrix. A quantized form is the stored one, if the dtypes are the same. */
Storage precision_form(const Model *model, TensorId tensor, Dtype dtype);

/* bf16 if the model's values may pass fp16's range, and otherwise fp16. They may if its config or any of its
 * tensors says bf16, and also if it is stored quantized with no word of what from, as a GGUF file is. */
Dtype precision_native(const Model *model);

/* The type of a GPU's activations and caches, given the replica's dtype and the model's native one. */
Dtype precision_activations(Dtype dtype, Dtype native);

/* What to tell the user if `dtype` rounds weights that are quantized already; or else an empty text. */
typedef struct {
    char text[192];
} PrecisionWarning;
PrecisionWarning precision_warning(const Model *model, Dtype dtype);

/* Tells apart all that may answer differently: "int4", or "int4-g32" if the groups are not the default. */
typedef struct {
    char text[24];
} PrecisionName;
PrecisionName precision_name(const Model *model, Dtype dtype);
