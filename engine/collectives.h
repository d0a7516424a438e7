/* What a rank's forward pass needs from the others. Every rank of a stage makes the same calls in the same
 * order. Each works on the top `rows` rows of a buffer, and follows the backend's queued operations. */
#pragma once

#include "kernels/backend.h"

typedef struct Collectives Collectives;

/* The float buffers that cross from one stage to the next: the residual, and perhaps an indexer's choice. */
enum { HANDOVER_BUFFERS = 2 };

typedef struct {
    Buffer *buffers[HANDOVER_BUFFERS];
    int count;
} Handover;

struct Collectives {
    /* Replaces a partial with its sum over the stage's ranks. */
    bool (*all_reduce)(Collectives *, Buffer *partial, int rows, Error *);
    /* A device has one of the next two. Each rank's buffer starts with its share of the vocabulary, and the
     * leader's has room for all, and gets it. */
    bool (*gather_logits)(Collectives *, Buffer *logits, int rows, Error *);
    /* Each rank's buffer starts with some bytes, and the leader's gets the others' after its own. */
    bool (*gather_shortlists)(Collectives *, Buffer *logits, size_t bytes, Error *);
    /* From the stage before, and to the stage after. */
    bool (*receive_residual)(Collectives *, Handover, int rows, Error *);
    bool (*send_residual)(Collectives *, Handover, int rows, Error *);
    /* Whether blocks may put their outputs in an activation buffer in place of a partial one, so that half
     * the bytes travel. The backend then takes either kind wherever an operation names that partial. */
    bool sums_activations;
};

/* Those of a rank that has its stage to itself. They pass no residual on. */
Collectives *collectives_alone(void);
