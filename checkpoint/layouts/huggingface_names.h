/* The names under which Hugging Face's files may hold a model's tensors. */
#pragma once

#include "checkpoint/store.h"
#include "model/families/family.h"

typedef struct {
    char text[160];
} ModuleName;

/* When transformers saves Kimi K2.5, it gives the text model's layers the name of the vision model's. */
#define RENAMED_LAYERS "blocks."

/* Gives each way to write `names` for this tensor's layer and expert, from number 0, which is the usual one.
 * `names` is a member of the family's TensorNames, or NULL. The result has no ".weight" or ".bias" added.
 * False past the last. */
bool huggingface_spell(const Model *model, TensorId tensor, const char *names, int number, ModuleName *out);

/* The first of those. */
ModuleName huggingface_module(const Model *model, TensorId tensor, const char *names);

/* False if `module`, one of those ways, is how the family spells the part in another kind of layer. */
bool huggingface_fits_layer(const Layer *layer, const char *names, const char *module);

/* The name that a tensor would have among these files' others, for a message that it is missing. */
ModuleName huggingface_missing(const Model *model, TensorId tensor, const char *names, const Store *store);
