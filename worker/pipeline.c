#include "worker/pipeline.h"

#include "engine/footprint.h"
#include "engine/step_share.h"
#include "worker/trace.h"

#include <limits.h>
#include <stdlib.h>

typedef enum { TAG_STEP, TAG_RESIDUAL, TAG_LOGITS, TAG_RESULTS } Tag;

static int upstream_of(const Plan *plan, int rank) {
    const Shard *shard = &plan->shards[rank];
    if (shard->first)
        return 0;
    Range before = plan->shards[shard->peers.begin - 1].peers;
    return before.begin + (rank - shard->peers.begin) % before.count;
}

static bool makes_shortlists(const Pipeline *pipeline, int rank) {
    return footprint_makes_shortlists(&pipeline->plan->shards[rank], pipeline->gpu->backend);
}

/* The rank from which this one hears of steps. */
static int announcer_of(const Pipeline *pipeline, int rank) {
    const Shard *shard = &pipeline->plan->shards[rank];
    return makes_shortlists(pipeline, rank) && !shard->leader ? shard->peers.begin
                                                              : upstream_of(pipeline->plan, rank);
}

static Range next_stage(const Pipeline *pipeline) {
    Range peers = pipeline->shard->peers;
    return pipeline->shard->last ? (Range){0, 0} : pipeline->plan->shards[peers.begin + peers.count].peers;
}

bool pipeline_samples(const Pipeline *pipeline) {
    return (pipeline->shard->last && pipeline->shard->leader) ||
           makes_shortlists(pipeline, pipeline->world->rank);
}

static bool announces_to(const Pipeline *pipeline, int rank) {
    return rank != pipeline->world->rank && announcer_of(pipeline, rank) == pipeline->world->rank;
}

static Message step_message(Step *step, bool with_sampling) {
    size_t bytes = with_sampling ? step_bytes(step->count) : step_bytes_without_sampling(step->count);
    return (Message){step, (int)bytes, MPI_BYTE, TAG_STEP, "another rank's call for work", false};
}

/* To those of a stage's ranks that hear from this one. */
static bool send_step(Pipeline *pipeline, Range ranks, bool awaited, Error *err) {
    for (int rank = ranks.begin; range_has(ranks, rank); rank++) {
        if (!announces_to(pipeline, rank))
            continue;
        const Shard *shard = &pipeline->plan->shards[rank];
        Message message = step_message(pipeline->step, shard->leader);
        if (pipeline->shared_step) {
            step_share(pipeline->step, pipeline->vocabulary, shard->vocabulary, pipeline->shared_step);
            message = step_message(pipeline->shared_step, true);
        }
        message.awaited = awaited;
        if (!delivery_send(pipeline->world, rank, &message, err))
            return false;
    }
    return true;
}

bool pipeline_announce(Pipeline *pipeline, Error *err) {
    if (pipeline->shard->peers.count == 1)
        return true;
    Activity before = trace_enter(pipeline->world->trace, ACTIVITY_ANNOUNCE);
    bool ok = send_step(pipeline, pipeline->shard->peers, false, err);
    trace_enter(pipeline->world->trace, before);
    return ok;
}

bool pipeline_pass_step(Pipeline *pipeline, Error *err) {
    return (!pipeline->courier || courier_await(pipeline->courier, err)) &&
           send_step(pipeline, next_stage(pipeline), false, err);
}

static bool receive_step(Pipeline *pipeline, bool idle, Error *err) {
    Message message = {
        pipeline->step, (int)pipeline->step_room, MPI_BYTE, TAG_STEP, idle ? "the rest of a step" : "a step",
        false};
    return delivery_receive_some(pipeline->world, announcer_of(pipeline, pipeline->world->rank), &message,
                                 idle, err) &&
           (!pipeline->shared_step || pipeline_announce(pipeline, err));
}

bool pipeline_await_step(Pipeline *pipeline, Error *err) {
    return receive_step(pipeline, true, err);
}

bool pipeline_await_due_step(Pipeline *pipeline, Error *err) {
    return receive_step(pipeline, false, err);
}

int pipeline_sampling_rank(const Pipeline *pipeline) {
    return pipeline->plan->shards[pipeline->plan->ranks - 1].peers.begin;
}

static Message results_message(const Pipeline *pipeline, TokenLogprob *results, const char *what) {
    int bytes = pipeline->step->count.results * (int)sizeof *results;
    return (Message){results, bytes, MPI_BYTE, TAG_RESULTS, what, false};
}

static bool send_results(Pipeline *pipeline, TokenLogprob *results, Error *err) {
    Message message = results_message(pipeline, results, "rank 0's call for results");
    Courier *courier = pipeline->courier;
    if (!courier || message.count == 0)
        return delivery_send(pipeline->world, 0, &message, err);
    if (!courier_begin(courier, (size_t)message.count, err))
        return false;
    message.data = courier_copy(courier, results, (size_t)message.count);
    courier_send(courier, 0, &message);
    courier_dispatch(courier);
    return true;
}

bool pipeline_send_results(Pipeline *pipeline, TokenLogprob *results, Error *err) {
    Activity before = trace_enter(pipeline->world->trace, ACTIVITY_RESULTS);
    bool ok = send_results(pipeline, results, err);
    trace_enter(pipeline->world->trace, before);
    return ok;
}

Delivery pipeline_expect_results(Pipeline *pipeline, TokenLogprob *results) {
    Message message = results_message(pipeline, results, "the last stage's answer");
    return delivery_expect(pipeline->world, pipeline_sampling_rank(pipeline), &message);
}

/* ---- The engine's collectives ---- */

static size_t rows_bytes(const Buffer *buffer, int rows) {
    return (size_t)rows * (size_t)buffer->stride * sizeof(float);
}

/* A float buffer's top rows. The caller frees its type, even while it is on its way. */
static Message rows_message(const Buffer *buffer, int rows, const char *what) {
    Message message = {buffer->data, rows, MPI_DATATYPE_NULL, TAG_RESIDUAL, what, false};
    MPI_Type_contiguous(buffer->stride, MPI_FLOAT, &message.type);
    MPI_Type_commit(&message.type);
    return message;
}

static bool all_reduce(Collectives *collectives, Buffer *partial, int rows, Error *err) {
    return reducer_sum(&((Pipeline *)collectives)->reducer, partial->data,
                       (size_t)rows * (size_t)partial->stride, err);
}

static bool gather_shortlists(Collectives *collectives, Buffer *logits, size_t bytes, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    Range peers = pipeline->shard->peers;
    if (!pipeline->shard->leader) {
        Message message = {logits->data, (int)bytes, MPI_BYTE, TAG_LOGITS, "the call for logits", false};
        return delivery_send(pipeline->world, peers.begin, &message, err);
    }
    for (int rank = peers.begin + 1; range_has(peers, rank); rank++) {
        int room = (int)MIN(rows_bytes(logits, logits->rows) - bytes, INT_MAX);
        Message message = {(char *)logits->data + bytes, room, MPI_BYTE, TAG_LOGITS,
                           "another rank's logits",      false};
        if (!delivery_receive_some(pipeline->world, rank, &message, false, err))
            return false;
        bytes += (size_t)message.count;
    }
    return true;
}

static bool receive_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    int upstream = upstream_of(pipeline->plan, pipeline->world->rank);
    bool ok = true;
    for (int i = 0; ok && i < handover.count; i++) {
        Message message = rows_message(handover.buffers[i], rows, "the previous stage's output");
        ok = delivery_receive(pipeline->world, upstream, &message, err);
        MPI_Type_free(&message.type);
    }
    return ok;
}

static bool send_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    Pipeline *pipeline = (Pipeline *)collectives;
    Courier *courier = pipeline->courier;
    if (!courier)
        return true;
    size_t step_size = (size_t)step_message(pipeline->step, pipeline->shard->leader).count, bytes = step_size;
    for (int i = 0; i < handover.count; i++)
        bytes += rows_bytes(handover.buffers[i], rows);
    if (!courier_begin(courier, bytes, err))
        return false;

    Range ranks = next_stage(pipeline);
    Step *step = courier_copy(courier, pipeline->step, step_size);
    for (int rank = ranks.begin; range_has(ranks, rank); rank++) {
        Message message = step_message(step, rank == ranks.begin);
        if (announces_to(pipeline, rank))
            courier_send(courier, rank, &message);
    }
    for (int i = 0; i < handover.count; i++) {
        Message message = rows_message(handover.buffers[i], rows, "the next stage's call for work");
        message.data = courier_copy(courier, message.data, rows_bytes(handover.buffers[i], rows));
        for (int rank = ranks.begin; range_has(ranks, rank); rank++)
            if (upstream_of(pipeline->plan, rank) == pipeline->world->rank)
                courier_send(courier, rank, &message);
        MPI_Type_free(&message.type);
    }
    courier_dispatch(courier);
    return true;
}

/* A stage may have more ranks than the next, and some then send nothing. */
static int messages_a_step(const Pipeline *pipeline) {
    const Shard *shard = pipeline->shard;
    int receivers = 0;
    for (int rank = next_stage(pipeline).begin; range_has(next_stage(pipeline), rank); rank++)
        receivers += upstream_of(pipeline->plan, rank) == pipeline->world->rank;
    bool sends_results = shard->last && shard->leader && !shard->first;
    return sends_results + receivers * (1 + HANDOVER_BUFFERS);
}

static bool use_cpus(Pipeline *pipeline, Error *err) {
    pipeline->collectives = (Collectives){.all_reduce = all_reduce,
                                          .gather_shortlists = gather_shortlists,
                                          .receive_residual = receive_residual,
                                          .send_residual = send_residual};
    if (makes_shortlists(pipeline, pipeline->world->rank) && pipeline->shard->leader) {
        pipeline->shared_step = calloc(1, pipeline->step_room);
        if (!pipeline->shared_step)
            return error_no_memory(err);
    }
    int messages = messages_a_step(pipeline);
    if (messages > 0)
        pipeline->courier = courier_create(pipeline->world, messages, err);
    return messages == 0 || pipeline->courier;
}

/* ---- The same between GPUs. A rank that is alone may have no NCCL ---- */

static bool gpu_all_reduce(Collectives *collectives, Buffer *partial, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    const RankGpu *gpu = pipeline->gpu;
    return pipeline->shard->peers.count == 1 ||
           gpu->plugin->collectives->all_reduce(gpu->backend, partial, rows, err);
}

static bool gpu_gather_logits(Collectives *collectives, Buffer *logits, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    const RankGpu *gpu = pipeline->gpu;
    return gpu->plugin->collectives->gather(gpu->backend, logits, rows, pipeline->vocabularies, err);
}

static bool gpu_receive_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    const RankGpu *gpu = pipeline->gpu;
    int upstream = upstream_of(pipeline->plan, pipeline->world->rank);
    bool ok = true;
    for (int i = 0; ok && i < handover.count; i++)
        ok = gpu->plugin->collectives->receive(gpu->backend, handover.buffers[i], rows, upstream, err);
    return ok;
}

/* The next stage takes the step only when it has finished its last, so the GPU starts first. That wait must
 * be in MPI and not in NCCL: the last stage may be sending results, which move only while rank 0 calls MPI.
 */
static bool gpu_send_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    Pipeline *pipeline = (Pipeline *)collectives;
    const RankGpu *gpu = pipeline->gpu;
    Range ranks = next_stage(pipeline);
    bool ok = gpu->plugin->launch(gpu->backend, err) && send_step(pipeline, ranks, true, err);
    for (int i = 0; i < handover.count; i++)
        for (int rank = ranks.begin; ok && rank < ranks.begin + ranks.count; rank++)
            ok = upstream_of(pipeline->plan, rank) != pipeline->world->rank ||
                 gpu->plugin->collectives->send(gpu->backend, handover.buffers[i], rows, rank, err);
    return ok;
}

/* Each of a stage's shares, for the caller to free. */
static Range *list_vocabularies(const Plan *plan, Range peers) {
    Range *shares = calloc((size_t)peers.count, sizeof *shares);
    for (int i = 0; shares && i < peers.count; i++)
        shares[i] = plan->shards[peers.begin + i].vocabulary;
    return shares;
}

static bool use_gpus(Pipeline *pipeline, Error *err) {
    Range peers = pipeline->shard->peers;
    pipeline->collectives = (Collectives){.all_reduce = gpu_all_reduce,
                                          .gather_logits = gpu_gather_logits,
                                          .receive_residual = gpu_receive_residual,
                                          .send_residual = gpu_send_residual,
                                          .sums_activations = peers.count > 1};
    pipeline->vocabularies = list_vocabularies(pipeline->plan, peers);
    return pipeline->vocabularies || error_no_memory(err);
}

bool pipeline_rehearse(RankGpu *gpu, const Plan *plan, int rank, int rows, int hidden, Error *err) {
    const Shard *shard = &plan->shards[rank];
    Range *shares = list_vocabularies(plan, shard->peers);
    int *targets = calloc((size_t)plan->ranks, sizeof *targets);
    CudaTraffic traffic = {.rows = rows,
                           .hidden = hidden,
                           .shares = shard->last ? shares : NULL,
                           .source = shard->first ? -1 : upstream_of(plan, rank),
                           .targets = targets};
    for (int other = 0; targets && other < plan->ranks; other++)
        if (!plan->shards[other].first && upstream_of(plan, other) == rank)
            targets[traffic.target_count++] = other;
    bool ok = ((shares && targets) || error_no_memory(err)) &&
              gpu->plugin->collectives->rehearse(gpu->backend, &traffic, &gpu->gpu.free_bytes, err);
    free(shares);
    free(targets);
    return ok;
}

/* ---- Either, in a trace ---- */

#define TRACED(function, activity, Tensor, Size)                                                    \
    static bool traced_##function(Collectives *collectives, Tensor buffer, Size size, Error *err) { \
        const Pipeline *pipeline = (Pipeline *)collectives;                                         \
        Activity before = trace_enter(pipeline->world->trace, activity);                            \
        bool ok = pipeline->untraced.function(collectives, buffer, size, err);                      \
        trace_enter(pipeline->world->trace, before);                                                \
        return ok;                                                                                  \
    }
TRACED(all_reduce, ACTIVITY_ALL_REDUCE, Buffer *, int)
TRACED(gather_logits, ACTIVITY_GATHER, Buffer *, int)
TRACED(gather_shortlists, ACTIVITY_GATHER, Buffer *, size_t)
TRACED(receive_residual, ACTIVITY_RECEIVE, Handover, int)
TRACED(send_residual, ACTIVITY_SEND, Handover, int)

static void use_trace(Pipeline *pipeline) {
    Collectives *table = &pipeline->collectives;
    pipeline->untraced = *table;
    table->receive_residual = traced_receive_residual;
    table->send_residual = traced_send_residual;
    if (pipeline->shard->peers.count > 1) {
        table->all_reduce = traced_all_reduce;
        table->gather_logits = traced_gather_logits;
        table->gather_shortlists = traced_gather_shortlists;
    }
}

bool pipeline_open(Pipeline *pipeline, const World *world, const Plan *plan, const Limits *limits,
                   const RankGpu *gpu, Error *err) {
    *pipeline = (Pipeline){.world = world,
                           .plan = plan,
                           .gpu = gpu,
                           .shard = &plan->shards[world->rank],
                           .vocabulary = limits->vocabulary,
                           .step_room = step_bytes(step_capacity(limits))};
    reducer_open(&pipeline->reducer, world, pipeline->shard->peers);
    pipeline->step = calloc(1, pipeline->step_room);
    bool ok = (pipeline->step || error_no_memory(err)) && (gpu->backend ? use_gpus : use_cpus)(pipeline, err);
    if (world->trace)
        use_trace(pipeline);
    return ok;
}

void pipeline_close(Pipeline *pipeline) {
    courier_free(pipeline->courier);
    free(pipeline->shared_step);
    reducer_close(&pipeline->reducer);
    free(pipeline->vocabularies);
    free(pipeline->step);
}
