/* What a checkpoint's files hold beyond what the model takes. Inside the text model such a tensor is part of
 * some maths that we would leave out, so it is refused. Anything else is passed over, and `inspect` lists it.
 */
#pragma once

#include "checkpoint/store.h"

/* Refuses the tensor in the name of `config`, the file that describes the model. Is false. */
bool surplus_refuse(const StoredTensor *stored, const char *config, Error *err);

/* The tensors in some shards whose names start with `prefix`. */
typedef struct {
    Range shards;
    const char *prefix;
    Range spared_layers; /* but not those in which one of these numbers follows it */
} SurplusScope;

/* Refuses the first of them that is neither taken nor harmless. */
bool surplus_check(const Store *store, SurplusScope scope, const char *config, Error *err);
