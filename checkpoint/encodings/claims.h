/* How a quantization's config says that each matrix is stored. It matters only to a plan that is made with no
 * weights at hand, since the files have the last word. */
#pragma once

#include "checkpoint/encodings/quantization.h"
#include "json/reader.h"

/* `quantization` has been read from `settings`. The model holds its config's plain type until then. */
bool claims_apply(const json_t *settings, const Quantization *quantization, Model *model, Error *err);
