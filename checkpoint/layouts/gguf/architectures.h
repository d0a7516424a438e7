/* What llama.cpp calls an architecture: how its converter writes one or a few of our families. To add one,
 * add a row to the table in architectures.c, and name any new part in names.c. */
#pragma once

#include "checkpoint/layouts/gguf/translation.h"
#include "checkpoint/layouts/slice.h"

/* A tensor's name without "blk.N.", and without ".weight" or ".bias" unless its part's name is bare. */
typedef struct {
    const char *name;
    RowOrder order;
} GgufName;

typedef struct {
    const char *name;       /* its general.architecture */
    const char *model_type; /* unless `translate` sets another */

    /* Adds to the config what is not common to all. A key that is not read here is refused. */
    void (*translate)(Translation *);

    bool reads_mlp_width;       /* `translate` does, since files have no one feed_forward_length */
    bool tiles_heads;           /* a recurrent mixer's value head h goes with key head h mod their count */
    bool pairs_rows;            /* Q and K are stored in ROWS_ADJACENT_PAIRS */
    bool norms_have_one;        /* the 1 that the family adds to its norms' weights has been added already */
    GgufName names[PART_COUNT]; /* where they are not the usual ones */
} GgufArchitecture;

/* Refuses a file that is no model, or one of an architecture that is not built. */
const GgufArchitecture *gguf_architecture(const GgufFile *file, Error *err);
