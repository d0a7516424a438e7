/* What NCCL's operations do once their stream reaches them. */
#pragma once

#include "tests/gpusim/device/clique.h"
#include "tests/gpusim/device/stream.h"

#include <nccl.h>

typedef enum { OPERATION_SEND, OPERATION_RECEIVE, OPERATION_SUM } OperationKind;

typedef struct {
    OperationKind kind;
    const void *from; /* NULL for a receive */
    void *to;         /* NULL for a send */
    size_t count;
    ncclDataType_t type;
    int peer; /* unless it is a sum */
    Call call;
} Operation;

/* Reports an operation that is wrong in itself, or not modelled. */
void operation_check(const Operation *operation, const Member *member, int gpu);

/* Work that does the operations together, as a group does. */
Work *operations_work(Member *member, const Operation *operations, size_t count);

/* The peers that a rank has been connected to, a bit for each, by kind of operation. */
typedef struct {
    unsigned peers[OPERATION_SUM + 1];
} Connections;

/* NCCL connects two ranks when they first need it, in the host's call, which lasts until the peer has made
 * its own. This is the work that meets the peers that are new to `made`; or NULL if there are none. */
Work *connections_work(Member *member, Connections *made, const Operation *operations, size_t count);
