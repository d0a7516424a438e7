/* What ranks send each other through NCCL, and the rehearsal that opens the connections for it. */
#include "kernels/cuda/gather_kernels.h"
#include "kernels/cuda/groups.h"

/* ---- NCCL's calls ---- */

static ncclResult_t make_sum(NcclCall *call) {
    return ncclAllReduce(call->to, call->to, call->count, call->type, ncclSum, call->group.communicator,
                         call->stream);
}

static ncclResult_t make_gather(NcclCall *call) {
    return ncclAllGather(call->from, call->to, call->count, call->type, call->group.communicator,
                         call->stream);
}

static ncclResult_t make_send(NcclCall *call) {
    return ncclSend(call->from, call->count, call->type, call->peer, call->group.communicator, call->stream);
}

static ncclResult_t make_receive(NcclCall *call) {
    return ncclRecv(call->to, call->count, call->type, call->peer, call->group.communicator, call->stream);
}

static size_t elements_in(int rows, int columns) {
    return (size_t)rows * (size_t)ROUND_UP(columns, PANEL_ROWS);
}

/* A call on the top rows of `values`, which it reads, writes or both. */
static NcclCall call_on(const Cuda *cuda, GroupKind kind, Rows values, int rows) {
    return (NcclCall){.group = cuda->groups->of[kind],
                      .stream = cuda->queue.stream,
                      .from = values.data,
                      .to = values.data,
                      .count = elements_in(rows, values.columns),
                      .type = values.dtype == DTYPE_FP32   ? ncclFloat32
                              : values.dtype == DTYPE_BF16 ? ncclBfloat16
                                                           : ncclFloat16};
}

static NcclCall sum_of(const Cuda *cuda, Rows values, int rows) {
    NcclCall call = call_on(cuda, GROUP_STAGE, values, rows);
    call.make = make_sum;
    call.doing = "adding up the ranks' sums";
    return call;
}

/* `slots` has `rows` rows for each member, one after another. Each member fills its own, and gets all. */
static NcclCall gather_of(const Cuda *cuda, Rows slots, int rows) {
    NcclCall call = call_on(cuda, GROUP_STAGE, slots, rows);
    call.make = make_gather;
    call.doing = "gathering logits";
    call.from = rows_skip(slots, call.group.member * rows, 0).data;
    return call;
}

static NcclCall transfer_of(const Cuda *cuda, Rows values, int rows, int member, bool sends) {
    NcclCall call = call_on(cuda, GROUP_JOB, values, rows);
    call.make = sends ? make_send : make_receive;
    call.doing = sends ? "sending to another rank" : "receiving from another rank";
    call.peer = member;
    return call;
}

static bool queue_call(NcclCall call, Error *err) {
    return groups_call(&call, err);
}

/* ---- In a step ---- */

/* NULL where the rank is alone. */
static const NcclGroup *stage_of(const Cuda *cuda) {
    return cuda->groups && cuda->groups->of[GROUP_STAGE].size > 1 ? &cuda->groups->of[GROUP_STAGE] : NULL;
}

static bool all_reduce(Backend *backend, Buffer *partial, int rows, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return !stage_of(cuda) || rows == 0 ||
           CUDA_QUEUE(cuda, queue_call(sum_of(cuda, cuda_rows(cuda, partial), rows), err), err);
}

/* NCCL gathers as much from each member, so every slot has the width of the widest share. */
static Rows slots_at(void *data, const Range *shares, int members) {
    int widest = 0;
    for (int member = 0; member < members; member++)
        widest = MAX(widest, ROUND_UP(shares[member].count, PANEL_ROWS));
    return (Rows){data, DTYPE_FP32, widest, widest};
}

/* A run is some shares that are as wide as each other, and perhaps a narrower one after them. */
static int last_of_run(const Range *shares, int members, int first) {
    int width = shares[first].count, last = first;
    while (last + 1 < members && shares[last + 1].count == width)
        last++;
    int next = last + 1 < members ? shares[last + 1].count : 0;
    return next > 0 && next < width ? last + 1 : last;
}

/* One launch moves a run. Any shares that are empty come last. */
static bool join_shares(Cuda *cuda, Rows slots, int rows, const Range *shares, Rows logits, Error *err) {
    int members = stage_of(cuda)->size;
    for (int first = 1, last; first < members && shares[first].count > 0; first = last + 1) {
        int width = shares[first].count;
        last = last_of_run(shares, members, first);
        Rows from = rows_skip(slots, first * rows, 0), to = rows_skip(logits, 0, shares[first].begin);
        from.columns = ROUND_UP(width, PANEL_ROWS);
        to.columns = (last - first) * width + shares[last].count;
        if (!cuda_ok(cuda, launch_join_shares(&cuda->queue, rows, from, to), "gathering logits", err))
            return false;
    }
    return true;
}

/* Every member gets all the logits, though only the first needs them: that uses the sums' connections,
 * whereas sends would open one to each peer. The first's own share is in place already, so its slot holds
 * anything. */
static bool gather_logits(Cuda *cuda, Rows logits, int rows, const Range *shares, Error *err) {
    const NcclGroup *stage = stage_of(cuda);
    Rows slots = slots_at(cuda->queue.scratch, shares, stage->size);
    NcclCall call = gather_of(cuda, slots, rows);
    if (stage->member == 0)
        return groups_call(&call, err) && join_shares(cuda, slots, rows, shares, logits, err);
    if (logits.stride == slots.stride)
        call.from = logits.data;
    else if (logits.columns > 0 &&
             !cuda_ok(cuda,
                      launch_copy(&cuda->queue, rows, logits, rows_skip(slots, stage->member * rows, 0)),
                      call.doing, err))
        return false;
    return groups_call(&call, err);
}

static bool gather(Backend *backend, Buffer *logits, int rows, const Range *shares, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return !stage_of(cuda) || rows == 0 ||
           CUDA_QUEUE(cuda, gather_logits(cuda, cuda_rows(cuda, logits), rows, shares, err), err);
}

/* This and `send_rows` stay outside the step's graph, so stages need not capture together. */
static bool receive_rows(Backend *backend, Buffer *buffer, int rows, int member, Error *err) {
    const Cuda *cuda = (Cuda *)backend;
    return queue_call(transfer_of(cuda, cuda_rows(cuda, buffer), rows, member, false), err);
}

static bool send_rows(Backend *backend, const Buffer *buffer, int rows, int member, Error *err) {
    const Cuda *cuda = (Cuda *)backend;
    return cuda_launch(backend, err) &&
           queue_call(transfer_of(cuda, cuda_rows(cuda, buffer), rows, member, true), err);
}

/* ---- The rehearsal ---- */

/* With a wait after each call, no kernel is left spinning while a later call is stuck. */
static bool rehearse_call(Cuda *cuda, NcclCall call, Error *err) {
    return groups_run_errand(cuda, &call, err) && cuda_wait(cuda, call.doing, err);
}

/* NCCL chooses among rings, trees and the switch by a message's size, and each has its own buffers. One may
 * win only between the smallest size and the largest, so sizes grow by a half. This is 0 after the last. */
static int next_rows(int rows, int most) {
    return rows == most ? 0 : MIN(rows + CEIL_DIV(rows, 2), most);
}

static bool rehearse_sums(Cuda *cuda, Rows floats, int most, Error *err) {
    Rows narrow = floats, activations = floats;
    narrow.columns = PANEL_ROWS;
    activations.dtype = cuda_buffer_dtype(cuda, BUFFER_ACTIVATION);
    bool ok = rehearse_call(cuda, sum_of(cuda, narrow, 1), err);
    for (int rows = 1; ok && rows; rows = next_rows(rows, most))
        ok = rehearse_call(cuda, sum_of(cuda, activations, rows), err);
    return ok && rehearse_call(cuda, sum_of(cuda, floats, most), err);
}

static bool rehearse_gathers(Cuda *cuda, Rows slots, int most, Error *err) {
    bool ok = true;
    for (int rows = 1; ok && rows; rows = next_rows(rows, most))
        ok = rehearse_call(cuda, gather_of(cuda, slots, rows), err);
    return ok;
}

static bool rehearse_transfers(Cuda *cuda, const CudaTraffic *traffic, Rows floats, int rows, Error *err) {
    bool ok = traffic->source < 0 ||
              rehearse_call(cuda, transfer_of(cuda, floats, rows, traffic->source, false), err);
    for (int i = 0; ok && i < traffic->target_count; i++)
        ok = rehearse_call(cuda, transfer_of(cuda, floats, rows, traffic->targets[i], true), err);
    return ok;
}

static bool rehearse(Backend *backend, const CudaTraffic *traffic, uint64_t *free_bytes, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const NcclGroup *stage = stage_of(cuda);
    const char *doing = "connecting the GPUs";
    int members = stage && traffic->shares ? stage->size : 0, logit_rows = MIN(traffic->rows, LOGIT_ROWS);
    Rows slots = slots_at(NULL, traffic->shares, members);
    size_t gathered = elements_in(members * LOGIT_ROWS, slots.columns) * sizeof(float);
    size_t bytes = MAX(gathered, elements_in(traffic->rows, traffic->hidden) * sizeof(float)), total;
    cuda->scratch_bytes = MAX(cuda->scratch_bytes, gathered);

    void **memory = &cuda->groups->rehearsed;
    if (!cuda_ok(cuda, cudaMalloc(memory, bytes), doing, err) ||
        !cuda_ok(cuda, cudaMemsetAsync(*memory, 0, bytes, cuda->queue.stream), doing, err))
        return false;
    Rows floats = {*memory, DTYPE_FP32, traffic->hidden, ROUND_UP(traffic->hidden, PANEL_ROWS)};
    slots.data = *memory;
    if ((stage && !rehearse_sums(cuda, floats, traffic->rows, err)) ||
        (members && !rehearse_gathers(cuda, slots, logit_rows, err)) ||
        !rehearse_transfers(cuda, traffic, floats, 1, err) ||
        !rehearse_transfers(cuda, traffic, floats, traffic->rows, err))
        return false;
    *memory = NULL;
    return cuda_ok(cuda, cudaFree(floats.data), doing, err) &&
           cuda_ok(cuda, cudaMemGetInfo(free_bytes, &total), doing, err);
}

const CudaCollectives cuda_collectives = {.version = groups_version,
                                          .make_id = groups_make_id,
                                          .join = groups_join,
                                          .rehearse = rehearse,
                                          .all_reduce = all_reduce,
                                          .gather = gather,
                                          .receive = receive_rows,
                                          .send = send_rows};
