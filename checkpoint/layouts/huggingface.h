/* The two halves of Hugging Face's layout: its files, and its tensors' names. */
#pragma once

#include "checkpoint/index.h"
#include "checkpoint/layouts/huggingface_names.h"

#define HUGGINGFACE_UNFINISHED "quantize.unfinished" /* marks a folder that we are still writing */

/* Whether the folder has any of the files that hold weights. An index alone does not count. */
bool huggingface_detect(const char *folder);

/* Takes the safetensors files if there are any, and otherwise torch's. */
bool huggingface_scan(const char *folder, Store *store, Error *err);

/* Adds the pieces, once the store is filled. Unties the model's head if the files hold one that differs from
 * the embedding, as transformers does. */
bool huggingface_add_tensors(const char *folder, Model *model, Index *index, Error *err);
