/* What a checkpoint's files hold beyond what the model takes. Inside the text model such a tensor is part of
 * some maths that we would leave out, so it is refused. Anything else is passed over, and `inspect` lists it.
 */
#pragma once

#include "checkpoint/store.h"

/* Refuses the tensor in the name of `config`, the file that describes the model. Is false. */
bool surplus_refuse(const StoredTensor *stored, const char *config, Error *err);

/* Refuses the first tensor in `shards` whose name starts with `prefix`, unless it is taken or harmless. */
bool surplus_check(const Store *store, Range shards, const char *prefix, const char *config, Error *err);
