/* The names of tensors in GGUF files. */
#pragma once

#include "checkpoint/layouts/gguf/architectures.h"

/* One of the names that a part may have, counted from 0. Past the last, its name is NULL. */
GgufName gguf_part_name(const GgufArchitecture *architecture, Part part, int number);

/* The whole name of a tensor whose part is called `name`. */
StoredText gguf_tensor_name(TensorId tensor, const char *name);

/* The first files of Mixtral have a tensor for each expert, such as "blk.0.ffn_up.7.weight". */
StoredText gguf_single_expert_name(TensorId tensor);
