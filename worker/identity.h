/* Which model a replica holds. Its ranks must agree on that, and so must the replicas of one coordinator. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "model/traits.h"
#include "text/tokenizer/tokenizer.h"
#include "worker/world.h"

/* Every rank calls it at the same time. It fails on those whose copy of the model is not rank 0's.
 * `host` is where the rank's copy lies. */
bool identity_check_copy(const World *world, const Checkpoint *checkpoint, const char *folder,
                         const char *host, Error *err);

/* For rank 0, which alone deals with the tokenizer. Reads the model's text files into `files`, which the
 * caller frees after a failure too, and adds the tokenizer's own end token to the model's. The caller also
 * frees the tokenizer that is returned. */
Tokenizer *identity_describe(const ModelPaths *paths, Model *model, TextFiles *files, Traits *out,
                             Error *err);
