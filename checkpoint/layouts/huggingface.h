/* The Hugging Face layout: model.safetensors, or the files that model.safetensors.index.json names. */
#pragma once

#include "checkpoint/index.h"

/* Unties the model's head if the files hold one that differs from the embedding, as transformers does. */
bool huggingface_index(const char *folder, Model *model, Index *index, Error *err);
