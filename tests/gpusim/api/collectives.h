/* What NCCL's operations do once their stream reaches them. */
#pragma once

#include "tests/gpusim/device/clique.h"
#include "tests/gpusim/device/stream.h"

#include <nccl.h>

typedef enum { OPERATION_SEND, OPERATION_RECEIVE, OPERATION_SUM, OPERATION_GATHER } OperationKind;

typedef struct {
    OperationKind kind;
    const void *from; /* NULL for a receive */
    void *to;         /* NULL for a send */
    size_t count;     /* from each rank */
    ncclDataType_t type;
    int peer; /* of a send or a receive */
    Call call;
} Operation;

/* Reports an operation that is wrong in itself, or not modelled. */
void operation_check(const Operation *operation, const Member *member, int gpu);

/* Work that does the operations together, as a group does. */
Work *operations_work(Member *member, const Operation *operations, size_t count);

/* What a rank has been connected to. Sums and gathers share a ring, and large sums also use the switch. */
typedef struct {
    unsigned peers[OPERATION_RECEIVE + 1]; /* a bit for each, by kind of operation */
    bool has_ring, has_switch;
} Connections;

/* What they and their communicator take of the GPU's memory. */
uint64_t connections_bytes(const Connections *made);

/* NCCL connects two ranks when they first need it, in the host's call, which lasts until the peer has made
 * its own. This is the work that meets the peers that are new to `made`; or NULL if there are none. */
Work *connections_work(Member *member, Connections *made, const Operation *operations, size_t count);
