/* A LoRA adapter as PEFT saves it, laid over a base model's logical tensors. It replaces some tensors whole,
 * and adds a delta to others. The result is the model that PEFT runs with the adapter loaded. */
#pragma once

#include "checkpoint/index.h"

typedef struct Adapter Adapter;

/* Reads the config and the file's header, and proves that they fit the model. An adapter may change the size
 * of the model's vocabulary, and untie its head. `model` must outlive the result. */
Adapter *adapter_open(const char *folder, Model *model, Error *err);

/* Accepts NULL. */
void adapter_close(Adapter *adapter);

const Store *adapter_store(const Adapter *adapter);

/* Whether the tensor is anything but the base model's own. False if `adapter` is NULL. */
bool adapter_changes(const Adapter *adapter, TensorId tensor);

/* For such a tensor, one of the stored tensors that it is made of. */
const StoredTensor *adapter_origin(const Adapter *adapter, const Index *base, TensorId tensor);

/* As index_read, with the adapter merged. */
bool adapter_read(const Adapter *adapter, const Index *base, TensorId tensor, Rect rect, float *out,
                  Error *err);

/* Refuses any but a float type if the base model is stored quantized, since that would round its weights
 * twice. `dtype` is as --dtype gives it. */
bool adapter_check_dtype(const char *folder, const Model *model, Dtype dtype, Error *err);
