/* NCCL's communicators, which groups.c opens, watches and closes for collectives.c.
 *
 * They are of the blocking kind, because the other starts a thread for every call. A call waits for other
 * ranks only while it connects to them, so those calls are made at start-up, as errands. */
#pragma once

#include "kernels/cuda/state.h"

#include <nccl.h>

typedef struct {
    ncclComm_t communicator;
    int member, size;
} NcclGroup;

/* All that one call needs, by value: it may outlast whoever asked for it. */
typedef struct NcclCall NcclCall;
struct NcclCall {
    ncclResult_t (*make)(NcclCall *);
    const char *doing; /* completes "NCCL failed while ..." */
    NcclGroup group;
    cudaStream_t stream;
    void *from, *to;
    size_t count;
    ncclDataType_t type;
    int peer;
    ncclUniqueId id;
};

typedef struct Errand Errand;

struct Groups {
    NcclGroup of[GROUP_KINDS];
    Errand *errand;  /* that has not been seen to end */
    void *rehearsed; /* the GPU's memory for a rehearsal, until that has succeeded */
};

bool groups_call(NcclCall *, Error *err);

/* The same on another thread, so that the wait can end at the options' timeout. */
bool groups_run_errand(Cuda *, NcclCall *, Error *err);

/* As in CudaCollectives. */
int groups_version(void);
bool groups_make_id(GroupId *out, Error *err);
bool groups_join(Backend *, GroupKind, const GroupId *, int member, int size, Error *err);
