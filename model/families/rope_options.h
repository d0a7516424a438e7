/* Reads a RoPE from a config, in the spellings of transformers 4 and 5. */
#pragma once

#include "model/families/family.h"

/* Where a config describes one RoPE, and what holds where it is silent. */
typedef struct {
    const json_t *scaling;    /* has the type and the factors; may be NULL */
    const json_t *parameters; /* has theta and the share; may be NULL, or the same */
    double theta;
    double share; /* of each head that rotates */
    int head_size;
} RopeSource;

/* Where most configs describe their RoPE. */
RopeSource rope_source(ConfigReader *reader, double usual_share, int head_size);

/* YaRN's growth of a channel with the RoPE's factor, for one of a config's "mscale" weights. */
double rope_yarn_magnitude(const Rope *rope, double weight);

/* Sets one of the model's RoPEs, but leaves its context. Returns the share of each head that rotates. */
double rope_read(ConfigReader *reader, const RopeSource *source, const Model *model, Rope *out);

/* Sets the model's contexts to what its RoPEs allow. A linear or YaRN factor extends the context. */
void rope_set_contexts(Model *model);

/* All of the above, for a model whose layers all rotate alike. */
double config_read_rope(ConfigReader *reader, double usual_share, Model *model);
