/* The names under which Hugging Face's files may hold a model's tensors. */
#pragma once

#include "model/families/family.h"

typedef struct {
    char text[160];
} ModuleName;

/* What one writer puts before the head's name, and before all the others. */
typedef struct {
    const char *head, *base;
} NamePrefix;

/* Gives each prefix that the model's files may use, from number 0, which is the usual one. False past the
 * last. */
bool huggingface_prefix(const Model *model, int number, NamePrefix *out);

/* The same for every way to write `names`, which is a member of the family's TensorNames or NULL, for this
 * tensor's layer and expert. The result has no ".weight" or ".bias" added. */
bool huggingface_spell(const Model *model, TensorId tensor, const char *names, int number, ModuleName *out);

/* The first of those. */
ModuleName huggingface_module(const Model *model, TensorId tensor, const char *names);
