/* The output folder: Hugging Face's names, a file for the tensors outside the layers, and one for each layer.
 * All that is not a layer's matrix is fp16. */
#pragma once

#include "checkpoint/layouts/huggingface.h"
#include "checkpoint/saved/destination.h"
#include "quantizer/packing.h"

#define AWQ_FILES "model-+([0-9])-of-+([0-9]).safetensors"

/* Whether those of the ends and of the first `layers` are there, at their full sizes. */
bool awq_files_exist(const Quantizing *job, const Destination *destination, int layers);

bool awq_files_write_ends(const Quantizing *job, const Destination *destination, Error *err);

bool awq_files_write_layer(const FloatLayer *layer, const Destination *destination, Error *err);

/* And the tokenizer. */
bool awq_files_write_config(const Quantizing *job, const Destination *destination, Error *err);

/* Writes the index, which completes the folder. */
bool awq_files_finish(const Quantizing *job, Destination *destination, Error *err);
