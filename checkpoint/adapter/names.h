/* Finds a model's tensors in an adapter's file. A name there has PEFT's prefix, and then that of the class
 * that was trained, which need not be the class that saved the base model. */
#pragma once

#include "checkpoint/layouts/huggingface_names.h"
#include "checkpoint/store.h"

typedef struct {
    const Store *store;
    const Model *model;
    json_t *stored_names; /* by what follows their prefixes */
} AdapterNames;

/* Whatever the result, end with adapter_names_free. */
bool adapter_names_open(const Store *store, const Model *model, AdapterNames *out, Error *err);

void adapter_names_free(AdapterNames *names);

/* As huggingface_spell, but with no prefix. */
bool adapter_names_spell(const AdapterNames *names, TensorId tensor, const char *spellings, int number,
                         ModuleName *out);

/* The tensor that has such a name and then `suffix`, as store_find and store_take give it. */
const StoredTensor *adapter_names_find(const AdapterNames *names, const char *module, const char *suffix);
const StoredTensor *adapter_names_take(const AdapterNames *names, const char *module, const char *suffix);

/* PEFT's name for the module of a tensor that was taken with `suffix`. */
ModuleName adapter_names_module(const StoredTensor *stored, const char *suffix);

/* Whether a tensor belongs to the part of a multimodal model that sees or hears. */
bool adapter_names_is_tower(const StoredTensor *stored);
