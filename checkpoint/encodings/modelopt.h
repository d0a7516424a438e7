/* What NVIDIA's Model Optimizer says of single modules. */
#pragma once

#include "model/model.h"
#include "json/reader.h"

/* The form that an entry of "quantized_layers" stands for. DTYPE_AUTO if it is none that is supported. */
Storage modelopt_storage(const json_t *entry);
