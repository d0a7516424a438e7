/* Finds the two factors that an adapter has for each matrix, and checks them against its config. */
#pragma once

#include "checkpoint/adapter/delta.h"
#include "checkpoint/adapter/lora_config.h"
#include "checkpoint/adapter/names.h"

typedef struct {
    Delta delta;       /* of rank 0 if the adapter has none for the matrix */
    ModuleName module; /* PEFT's name for it, if the factors are a module's and not a parameter's */
} Factors;

/* `spellings` are the matrix's, as in TensorNames. An expert's may also lie in those of all its layer's. */
bool factors_find(const LoraConfig *config, const AdapterNames *names, TensorId tensor, const char *spellings,
                  Factors *out, Error *err);
