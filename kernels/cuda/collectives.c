/* NCCL. Its communicators never block, so that every wait for another rank is ours, and has a deadline. */
#include "kernels/cuda/state.h"

#include <nccl.h>
#include <string.h>

_Static_assert(sizeof(GroupId) == sizeof(ncclUniqueId), "a GroupId holds NCCL's");

typedef struct {
    ncclComm_t communicator;
    int member, size;
} Group;

struct Groups {
    Group of[GROUP_KINDS];
};

static bool nccl_ok(ncclResult_t status, const char *doing, Error *err) {
    if (status == ncclSuccess || status == ncclInProgress)
        return true;
    const char *detail = ncclGetLastError(NULL);
    bool remote = status == ncclRemoteError || status == ncclSystemError;
    return error_runtime(err, "NCCL failed while %s: %s%s%.*s. %sNCCL_DEBUG=WARN tells more", doing,
                         ncclGetErrorString(status), *detail ? ": " : "", (int)strcspn(detail, "\n"), detail,
                         remote ? "Another rank may be dead or cut off; " : "");
}

static Poll poll_group(const Group *group, const char *doing, Error *err) {
    ncclResult_t state = ncclSuccess;
    if (!nccl_ok(ncclCommGetAsyncError(group->communicator, &state), doing, err) ||
        !nccl_ok(state, doing, err))
        return POLL_FAILED;
    return state == ncclInProgress ? POLL_PENDING : POLL_DONE;
}

static bool check_groups(const Groups *groups, Error *err) {
    for (const Group *group = groups->of; group < groups->of + GROUP_KINDS; group++)
        if (group->communicator && poll_group(group, "waiting for other ranks", err) == POLL_FAILED)
            return false;
    return true;
}

/* Unlike ncclCommDestroy, this waits for no other rank, dead or alive. */
static void close_groups(Groups *groups) {
    for (const Group *group = groups->of; group < groups->of + GROUP_KINDS; group++)
        if (group->communicator)
            ncclCommAbort(group->communicator);
}

typedef struct {
    const Group *group;
    const char *doing;
} Call;

static Poll poll_call(const Cuda *cuda, void *context, Error *err) {
    (void)cuda;
    const Call *call = context;
    return poll_group(call->group, call->doing, err);
}

/* A call may return before it has reached the stream. Nothing else may be queued until it has. */
static bool settle(const Cuda *cuda, const Group *group, ncclResult_t status, const char *doing, Error *err) {
    return nccl_ok(status, doing, err) && cuda_poll(cuda, poll_call, &(Call){group, doing}, doing, err);
}

static bool make_id(GroupId *out, Error *err) {
    ncclUniqueId id;
    if (!nccl_ok(ncclGetUniqueId(&id), "starting", err))
        return false;
    memcpy(out, &id, sizeof id);
    return true;
}

static bool join(Backend *backend, GroupKind kind, const GroupId *id, int member, int size, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    if (!cuda->groups)
        cuda->groups = cuda_allocate(cuda, MEMORY_HOST, sizeof *cuda->groups, err);
    if (!cuda->groups)
        return false;
    cuda->check_groups = check_groups;
    cuda->close_groups = close_groups;
    Group *group = &cuda->groups->of[kind];
    *group = (Group){.member = member, .size = size};
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return settle(cuda, group, ncclCommInitRankConfig(&group->communicator, size, unique, member, &config),
                  "connecting the GPUs", err);
}

/* NULL where the rank is alone. */
static const Group *stage_of(const Cuda *cuda) {
    return cuda->groups && cuda->groups->of[GROUP_STAGE].size > 1 ? &cuda->groups->of[GROUP_STAGE] : NULL;
}

static size_t floats_in(int rows, int columns) {
    return (size_t)rows * (size_t)ROUND_UP(columns, PANEL_ROWS);
}

static bool send_floats(const Cuda *cuda, const Group *group, const Buffer *buffer, int rows, int member,
                        Error *err) {
    ncclResult_t status = ncclSend(buffer->data, floats_in(rows, buffer->columns), ncclFloat, member,
                                   group->communicator, cuda->queue.stream);
    return settle(cuda, group, status, "sending to another rank", err);
}

static bool sum_floats(const Cuda *cuda, const Group *group, Buffer *buffer, int rows, Error *err) {
    ncclResult_t status = ncclAllReduce(buffer->data, buffer->data, floats_in(rows, buffer->columns),
                                        ncclFloat, ncclSum, group->communicator, cuda->queue.stream);
    return settle(cuda, group, status, "adding up the ranks' sums", err);
}

static bool all_reduce(Backend *backend, Buffer *partial, int rows, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const Group *stage = stage_of(cuda);
    return !stage || rows == 0 || CUDA_QUEUE(cuda, sum_floats(cuda, stage, partial, rows, err), err);
}

/* Where a member's logits arrive. NCCL moves only adjacent elements, so several rows need the scratch. */
static Rows landing(const Cuda *cuda, Rows logits, int rows, Range share) {
    float *at = rows == 1 ? logits.data : cuda->queue.scratch;
    return (Rows){at + floats_in(rows, share.begin), DTYPE_FP32, share.count,
                  ROUND_UP(share.count, PANEL_ROWS)};
}

static bool receive_logits(const Cuda *cuda, const Group *stage, Rows logits, int rows, const Range *shares,
                           Error *err) {
    const char *doing = "gathering logits";
    if (!nccl_ok(ncclGroupStart(), doing, err))
        return false;
    bool ok = true;
    for (int member = 1; ok && member < stage->size; member++)
        ok = shares[member].count == 0 || nccl_ok(ncclRecv(landing(cuda, logits, rows, shares[member]).data,
                                                           floats_in(rows, shares[member].count), ncclFloat,
                                                           member, stage->communicator, cuda->queue.stream),
                                                  doing, err);
    ncclResult_t ended = ncclGroupEnd();
    ok = ok && settle(cuda, stage, ended, doing, err);
    for (int member = 1; ok && rows > 1 && member < stage->size; member++)
        ok = shares[member].count == 0 ||
             cuda_ok(cuda,
                     launch_copy(&cuda->queue, rows, landing(cuda, logits, rows, shares[member]),
                                 rows_skip(logits, 0, shares[member].begin)),
                     doing, err);
    return ok;
}

static bool gather(Backend *backend, Buffer *logits, int rows, const Range *shares, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const Group *stage = stage_of(cuda);
    if (!stage || rows == 0 || logits->columns == 0)
        return true;
    return CUDA_QUEUE(cuda,
                      stage->member == 0
                          ? receive_logits(cuda, stage, cuda_rows(cuda, logits), rows, shares, err)
                          : send_floats(cuda, stage, logits, rows, 0, err),
                      err);
}

/* This and `send_rows` stay outside the step's graph, so stages need not capture together. */
static bool receive_rows(Backend *backend, Buffer *buffer, int rows, int member, Error *err) {
    const Cuda *cuda = (Cuda *)backend;
    const Group *job = &cuda->groups->of[GROUP_JOB];
    ncclResult_t status = ncclRecv(buffer->data, floats_in(rows, buffer->columns), ncclFloat, member,
                                   job->communicator, cuda->queue.stream);
    return settle(cuda, job, status, "receiving from another rank", err);
}

static bool send_rows(Backend *backend, const Buffer *buffer, int rows, int member, Error *err) {
    const Cuda *cuda = (Cuda *)backend;
    return cuda_launch(backend, err) &&
           send_floats(cuda, &cuda->groups->of[GROUP_JOB], buffer, rows, member, err);
}

const CudaCollectives cuda_collectives = {make_id, join, all_reduce, gather, receive_rows, send_rows};
