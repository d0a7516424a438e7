#include "kernels/cuda/groups.h"

#include "common/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(GroupId) == sizeof(ncclUniqueId), "a GroupId holds NCCL's");

static bool nccl_ok(ncclResult_t status, const char *doing, Error *err) {
    if (status == ncclSuccess)
        return true;
    const char *detail = ncclGetLastError(NULL);
    bool remote = status == ncclRemoteError || status == ncclSystemError;
    return error_runtime(err, "NCCL failed while %s: %s%s%.*s. %sNCCL_DEBUG=WARN tells more", doing,
                         ncclGetErrorString(status), *detail ? ": " : "", (int)strcspn(detail, "\n"), detail,
                         remote ? "Another rank may be dead or cut off; " : "");
}

bool groups_call(NcclCall *call, Error *err) {
    return nccl_ok(call->make(call), call->doing, err);
}

/* ---- Errands ---- */

struct Errand {
    pthread_t thread;
    int gpu;
    NcclCall call;
    ncclResult_t status;
    atomic_bool done;
};

static void *run_errand(void *argument) {
    Errand *errand = argument;
    errand->status =
        cudaSetDevice(errand->gpu) == cudaSuccess ? errand->call.make(&errand->call) : ncclUnhandledCudaError;
    errand->done = true;
    return NULL;
}

static Poll poll_errand(const Cuda *cuda, void *context, Error *err) {
    (void)context, (void)err;
    return cuda->groups->errand->done ? POLL_DONE : POLL_PENDING;
}

static void end_errand(Groups *groups) {
    pthread_join(groups->errand->thread, NULL);
    free(groups->errand);
    groups->errand = NULL;
}

bool groups_run_errand(Cuda *cuda, NcclCall *call, Error *err) {
    Errand *errand = calloc(1, sizeof *errand);
    if (!errand)
        return error_no_memory(err);
    errand->gpu = cuda->options.index;
    errand->call = *call;
    if (!thread_start(&errand->thread, run_errand, errand, err)) {
        free(errand);
        return false;
    }
    cuda->groups->errand = errand;
    if (!cuda_poll(cuda, poll_errand, NULL, call->doing, err))
        return false;
    *call = errand->call;
    ncclResult_t status = errand->status;
    end_errand(cuda->groups);
    return nccl_ok(status, call->doing, err);
}

/* ---- Communicators ---- */

static bool check_groups(const Groups *groups, Error *err) {
    const char *doing = "waiting for other ranks";
    for (const NcclGroup *group = groups->of; group < groups->of + GROUP_KINDS; group++) {
        ncclResult_t state = ncclSuccess;
        if (group->communicator &&
            !(nccl_ok(ncclCommGetAsyncError(group->communicator, &state), doing, err) &&
              nccl_ok(state, doing, err)))
            return false;
    }
    return true;
}

/* Unlike ncclCommDestroy, this waits for no other rank, dead or alive. An abort does wait for the GPU, where
 * the other communicator's kernel may be spinning. In a group, both kernels are told to stop first. */
static bool close_groups(Groups *groups) {
    if (groups->errand && !groups->errand->done)
        return false;
    if (groups->errand)
        end_errand(groups);
    ncclGroupStart();
    for (const NcclGroup *group = groups->of; group < groups->of + GROUP_KINDS; group++)
        if (group->communicator)
            ncclCommAbort(group->communicator);
    ncclGroupEnd();
    if (groups->rehearsed)
        cudaFree(groups->rehearsed);
    return true;
}

/* The user's own values stand. Mixing orders graphs with calls that overlap them, at the cost of a node for
 * each call, but every step ends with a wait. Registering a graph's buffers would make a capture wait for
 * other ranks, and for nothing: it takes memory of NCCL's own allocator. */
static bool set_defaults(Error *err) {
    return (setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", false) == 0 &&
            setenv("NCCL_GRAPH_REGISTER", "0", false) == 0) ||
           error_no_memory(err);
}

int groups_version(void) {
    int version = 0;
    return ncclGetVersion(&version) == ncclSuccess ? version : 0;
}

bool groups_make_id(GroupId *out, Error *err) {
    ncclUniqueId id;
    if (!set_defaults(err) || !nccl_ok(ncclGetUniqueId(&id), "starting", err))
        return false;
    memcpy(out, &id, sizeof id);
    return true;
}

static ncclResult_t make_communicator(NcclCall *call) {
    NcclGroup *group = &call->group;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    return ncclCommInitRankConfig(&group->communicator, group->size, call->id, group->member, &config);
}

bool groups_join(Backend *backend, GroupKind kind, const GroupId *id, int member, int size, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const char *blocking = getenv("NCCL_COMM_BLOCKING"); /* which overrides the config */
    if (blocking && strcmp(blocking, "0") == 0)
        return error_input(err, "NCCL_COMM_BLOCKING=0 is set, and NCCL's calls must block. Unset it");
    if (!cuda->groups)
        cuda->groups = cuda_allocate(cuda, MEMORY_HOST, sizeof *cuda->groups, err);
    if (!cuda->groups)
        return false;
    cuda->check_groups = check_groups;
    cuda->close_groups = close_groups;
    NcclCall call = {make_communicator, "connecting the GPUs", .group = {.member = member, .size = size}};
    memcpy(&call.id, id, sizeof call.id);
    if (!set_defaults(err) || !groups_run_errand(cuda, &call, err))
        return false;
    cuda->groups->of[kind] = call.group;
    return true;
}
