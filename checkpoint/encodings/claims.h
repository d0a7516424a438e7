/* How a quantization's config says that each matrix is stored. It matters only to a plan that is made with no
 * weights at hand, since the files have the last word. */
#pragma once

#include "common/error.h"
#include "model/model.h"

/* Sets the storage of the model's matrices, which until then have the plain type that its config states. */
bool claims_apply(const char *folder, Model *model, Error *err);
