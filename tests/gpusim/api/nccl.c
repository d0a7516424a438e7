/* NCCL's communicators and groups. What NCCL does on the host, joining and connecting, is work on a stream of
 * the communicator's own, which a blocking call waits for and ncclCommGetAsyncError asks about. */
#include "tests/gpusim/api/collectives.h"
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTER_NCCL() ENTER_OR_RETURN(ncclUnhandledCudaError)

/* nccl.h leaves out their `void`. */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void); /* NOLINT(readability-redundant-declaration) */

static const char COMMUNICATOR[] = "communicator", ID_MARK[8] = "gpusim";

typedef struct {
    char mark[sizeof ID_MARK];
    unsigned host_clique, device_clique;
} Id;

struct ncclComm {
    Handle handle;
    int gpu;
    bool blocking;
    Member host, device;
    Connections connections;
    uint64_t bytes_taken;
    bool out_of_memory;
    atomic_bool shares_gpu;
    Stream *setup;
    Stream *stream;  /* of its operations; NULL before the first */
    Call unfinished; /* has a name until the program has seen that call end */
};

typedef struct {
    Work work;
    ncclComm_t comm;
} Joining;

/* This thread's open group. */
static _Thread_local struct {
    int depth;
    ncclComm_t comm;
    Operation *operations;
    size_t count;
    ncclComm_t *aborted; /* and not yet freed */
    size_t aborted_count;
} group;

static atomic_bool ran_out_of_memory; /* NCCL keeps one last error for the whole process */

static void run_joining(Work *work, int gpu) {
    (void)gpu;
    ncclComm_t comm = ((Joining *)work)->comm;
    while (machine_find()->settings.stall == STALL_IN_JOINING && comm->host.state != MEMBER_ABORTED)
        usleep(10000);
    Muster muster = MUSTER_WAITING;
    while (muster == MUSTER_WAITING && comm->host.state != MEMBER_ABORTED)
        muster = clique_muster(&comm->host);
    comm->shares_gpu = muster == MUSTER_SHARED_GPU;
}

static void finish_call(ncclComm_t comm) {
    comm->unfinished = (Call){0};
    if (comm->stream)
        stream_set_unsettled(comm->stream, comm->unfinished);
}

static ncclResult_t poll_state(ncclComm_t comm) {
    bool done = !comm->unfinished.name || mark_poll(stream_mark(comm->setup));
    if (done && comm->unfinished.name)
        finish_call(comm);
    if (comm->host.state == MEMBER_LOST_PEER || comm->device.state == MEMBER_LOST_PEER)
        return ncclRemoteError;
    if (!done)
        return ncclInProgress;
    return comm->shares_gpu ? ncclInvalidUsage : comm->out_of_memory ? ncclUnhandledCudaError : ncclSuccess;
}

/* A rank that has no room still meets its peers, so that its own failure is the only one. */
static void take_memory(ncclComm_t comm) {
    uint64_t bytes = connections_bytes(&comm->connections) - comm->bytes_taken;
    if (machine_take_memory(comm->gpu, bytes)) {
        comm->bytes_taken += bytes;
    } else {
        comm->out_of_memory = true;
        ran_out_of_memory = true;
    }
}

static ncclResult_t end_call(ncclComm_t comm) {
    comm->unfinished = report_call();
    if (comm->stream)
        stream_set_unsettled(comm->stream, comm->unfinished);
    ncclResult_t state = ncclInProgress;
    while (comm->blocking && state == ncclInProgress)
        state = poll_state(comm);
    return state;
}

static void check_ready(ncclComm_t comm) {
    handle_check(comm, COMMUNICATOR);
    if (comm->unfinished.name)
        report(FAULT_USAGE, "%s returned ncclInProgress; poll ncclCommGetAsyncError before the next call",
               call_describe(comm->unfinished).text);
}

/* ---- Communicators ---- */

/* As in NCCL, this does not start CUDA, so a process may fork afterwards. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    report_set_call(THIS_CALL);
    Id id = {.host_clique = clique_reserve(), .device_clique = clique_reserve()};
    memcpy(id.mark, ID_MARK, sizeof id.mark);
    *uniqueId = (ncclUniqueId){0};
    memcpy(uniqueId, &id, sizeof id);
    return ncclSuccess;
}

static ncclResult_t join(ncclComm_t *out, int size, const ncclUniqueId *unique, int rank, bool blocking) {
    Id id;
    memcpy(&id, unique, sizeof id);
    report_unless(memcmp(id.mark, ID_MARK, sizeof id.mark) == 0, FAULT_USAGE,
                  "ncclGetUniqueId made no such id");
    report_unless(rank >= 0 && rank < size, FAULT_USAGE, "there is no rank %d among %d", rank, size);
    report_unless(size <= MAX_GPUS && !group.depth, FAULT_UNMODELLED, "over %d ranks, or joining in a group",
                  MAX_GPUS);
    ncclComm_t comm = *out = handle_create(sizeof *comm, COMMUNICATOR);
    comm->gpu = runtime_gpu();
    comm->blocking = blocking;
    comm->host.rank = comm->device.rank = rank;
    comm->host.size = comm->device.size = size;
    clique_join(&comm->device, id.device_clique, comm->gpu);
    clique_join(&comm->host, id.host_clique, comm->gpu);
    take_memory(comm);
    comm->setup = stream_create(comm->gpu, false);
    Joining *joining = work_create(sizeof *joining, run_joining);
    joining->work.meets_peers = true;
    joining->comm = comm;
    stream_submit(comm->setup, &joining->work);
    return end_call(comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    ENTER_NCCL();
    return join(comm, nranks, &commId, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    ENTER_NCCL();
    static const ncclConfig_t USUAL = NCCL_CONFIG_INITIALIZER;
    if (config && config->magic != USUAL.magic)
        report(FAULT_USAGE, "the config does not come from NCCL_CONFIG_INITIALIZER");
    return join(comm, nranks, &commId, rank, !config || config->blocking != 0);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    ENTER_NCCL();
    handle_check(comm, COMMUNICATOR);
    *asyncError = poll_state(comm);
    return ncclSuccess;
}

/* The communicator's operations end, whether or not their peers have come. */
static void leave(ncclComm_t comm) {
    handle_destroy(comm, COMMUNICATOR);
    if (comm->stream) /* NCCL would wait for ever for the graph to be destroyed */
        capture_forbid_on(comm->stream);
    clique_leave(&comm->host);
    clique_leave(&comm->device);
}

/* NCCL waits for the GPU before it frees anything, and so for other communicators' operations too. */
static void reclaim(ncclComm_t comm) {
    stream_synchronize(comm->setup);
    stream_close(comm->setup);
    finish_call(comm);
    if (comm->stream)
        stream_synchronize(comm->stream);
    machine_return_memory(comm->gpu, comm->bytes_taken);
}

static void reclaim_aborted(void) {
    for (size_t i = 0; i < group.aborted_count; i++)
        reclaim(group.aborted[i]);
    free(group.aborted);
    group.aborted = NULL;
    group.aborted_count = 0;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    ENTER_NCCL();
    if (!comm)
        return ncclSuccess;
    leave(comm);
    APPEND(group.aborted, group.aborted_count, comm);
    if (!group.depth)
        reclaim_aborted();
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    ENTER_NCCL();
    if (!comm)
        return ncclSuccess;
    check_ready(comm);
    if (comm->stream)
        stream_synchronize(comm->stream);
    leave(comm);
    reclaim(comm);
    return ncclSuccess;
}

/* ---- Operations ---- */

typedef struct {
    Work work;
    const Member *member;
} Stalling;

static void run_stalling(Work *work, int gpu) {
    (void)gpu;
    while (((Stalling *)work)->member->state != MEMBER_ABORTED)
        usleep(10000);
}

/* On a broken fabric, the stream stays blocked until the program aborts the communicator. */
static void stall_if_broken(ncclComm_t comm) {
    Stall when = machine_find()->settings.stall;
    bool is_transfer = group.operations->peer >= 0;
    if (when == STALL_NEVER || (when == STALL_IN_GRAPHS && !stream_recording(comm->stream)) ||
        (when == STALL_IN_TRANSFERS && !is_transfer))
        return;
    Stalling *stalling = work_create(sizeof *stalling, run_stalling);
    stalling->work.meets_peers = true;
    stalling->member = &comm->device;
    stream_submit(comm->stream, &stalling->work);
}

static ncclResult_t submit_group(void) {
    ncclComm_t comm = group.comm;
    Work *connections = connections_work(&comm->host, &comm->connections, group.operations, group.count);
    if (connections) {
        take_memory(comm);
        stream_submit(comm->setup, connections);
    }
    if (connections && !stream_recording(comm->stream))
        stream_await(comm->stream, stream_mark(comm->setup));
    stall_if_broken(comm);
    stream_submit(comm->stream, operations_work(&comm->device, group.operations, group.count));
    free(group.operations);
    memset(&group, 0, sizeof group);
    return end_call(comm);
}

static ncclResult_t add_operation(ncclComm_t comm, cudaStream_t handle, Operation operation) {
    check_ready(comm);
    Stream *stream = stream_on(handle, comm->gpu);
    if ((comm->stream && comm->stream != stream) || (group.comm && group.comm != comm))
        report(FAULT_UNMODELLED, "a communicator on several streams, or a group with several communicators");
    operation.call = report_call();
    operation_check(&operation, &comm->device, comm->gpu);
    comm->stream = stream;
    group.comm = comm;
    APPEND(group.operations, group.count, operation);
    return group.depth ? ncclSuccess : submit_group();
}

ncclResult_t ncclGroupStart(void) {
    ENTER_NCCL();
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    ENTER_NCCL();
    report_unless(group.depth > 0, FAULT_USAGE, "no group is open");
    if (--group.depth > 0)
        return ncclSuccess;
    reclaim_aborted();
    return group.count ? submit_group() : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    ENTER_NCCL();
    report_unless(op == ncclSum, FAULT_UNMODELLED, "reduction %d", op);
    return add_operation(comm, stream,
                         (Operation){OPERATION_SUM, sendbuff, recvbuff, count, datatype, .peer = -1});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    ENTER_NCCL();
    return add_operation(comm, stream,
                         (Operation){OPERATION_GATHER, sendbuff, recvbuff, sendcount, datatype, .peer = -1});
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    ENTER_NCCL();
    return add_operation(comm, stream,
                         (Operation){OPERATION_SEND, sendbuff, NULL, count, datatype, .peer = peer});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    ENTER_NCCL();
    return add_operation(comm, stream,
                         (Operation){OPERATION_RECEIVE, NULL, recvbuff, count, datatype, .peer = peer});
}

/* ---- Words ---- */

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
    case ncclInvalidUsage: return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError: return "remote process exited or there was a network error";
    case ncclInProgress: return "NCCL operation in progress";
    default: return "unknown result code";
    }
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return ran_out_of_memory ? "Cuda failure 2 'out of memory'" : "";
}
