#include "worker/pipeline.h"

#include "worker/trace.h"

#include <stdlib.h>

typedef enum { TAG_STEP, TAG_RESIDUAL, TAG_LOGITS, TAG_RESULTS } Tag;

static int upstream_of(const Plan *plan, int rank) {
    const Shard *shard = &plan->shards[rank];
    if (shard->first)
        return 0;
    Range before = plan->shards[shard->peers.begin - 1].peers;
    return before.begin + (rank - shard->peers.begin) % before.count;
}

/* To those of a stage's ranks that hear from this one. */
static bool send_downstream(const Pipeline *pipeline, Range ranks, const Message *message, Error *err) {
    int self = pipeline->world->rank;
    for (int rank = ranks.begin; rank < ranks.begin + ranks.count; rank++)
        if (rank != self && upstream_of(pipeline->plan, rank) == self &&
            !delivery_send(pipeline->world, rank, message, err))
            return false;
    return true;
}

static Range next_stage(const Pipeline *pipeline) {
    Range peers = pipeline->shard->peers;
    return pipeline->shard->last ? (Range){0, 0} : pipeline->plan->shards[peers.begin + peers.count].peers;
}

static bool send_step(Pipeline *pipeline, Range ranks, bool awaited, Error *err) {
    if (ranks.count == 0)
        return true;
    BatchCounts count = pipeline->step->count;
    Message whole = {pipeline->step, (int)step_bytes(count),         MPI_BYTE,
                     TAG_STEP,       "another rank's call for work", awaited};
    Message brief = whole;
    brief.count = (int)step_bytes_without_sampling(count);
    Range leader = {ranks.begin, 1}, others = {ranks.begin + 1, ranks.count - 1};
    return send_downstream(pipeline, leader, &whole, err) && send_downstream(pipeline, others, &brief, err);
}

bool pipeline_announce(Pipeline *pipeline, Error *err) {
    return send_step(pipeline, pipeline->shard->peers, false, err);
}

bool pipeline_pass_step(Pipeline *pipeline, Error *err) {
    return send_step(pipeline, next_stage(pipeline), false, err);
}

bool pipeline_await_step(Pipeline *pipeline, Error *err) {
    Message message = {pipeline->step, (int)pipeline->step_room, MPI_BYTE,
                       TAG_STEP,       "the rest of a step",     false};
    return delivery_receive_when_sent(pipeline->world, upstream_of(pipeline->plan, pipeline->world->rank),
                                      &message, err);
}

int pipeline_sampling_rank(const Pipeline *pipeline) {
    return pipeline->plan->shards[pipeline->plan->ranks - 1].peers.begin;
}

static Message results_message(const Pipeline *pipeline, TokenLogprob *results, const char *what) {
    int bytes = pipeline->step->count.results * (int)sizeof *results;
    return (Message){results, bytes, MPI_BYTE, TAG_RESULTS, what, false};
}

bool pipeline_send_results(Pipeline *pipeline, TokenLogprob *results, Error *err) {
    Message message = results_message(pipeline, results, "rank 0's call for results");
    return delivery_send(pipeline->world, 0, &message, err);
}

Delivery pipeline_expect_results(Pipeline *pipeline, TokenLogprob *results) {
    Message message = results_message(pipeline, results, "the last stage's answer");
    return delivery_expect(pipeline->world, pipeline_sampling_rank(pipeline), &message);
}

/* ---- The engine's collectives ---- */

/* Some columns of a float buffer's top rows. The caller frees its type. */
static Message rows_message(const Buffer *buffer, int rows, Range columns, Tag tag, const char *what) {
    Message message = {(float *)buffer->data + columns.begin, 1, MPI_DATATYPE_NULL, (int)tag, what, false};
    MPI_Type_vector(rows, columns.count, buffer->stride, MPI_FLOAT, &message.type);
    MPI_Type_commit(&message.type);
    return message;
}

static bool all_reduce(Collectives *collectives, Buffer *partial, int rows, Error *err) {
    return reducer_sum(&((Pipeline *)collectives)->reducer, partial->data,
                       (size_t)rows * (size_t)partial->stride, err);
}

static bool gather_logits(Collectives *collectives, Buffer *logits, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    const Shard *shard = pipeline->shard;
    bool ok = true;
    if (!shard->leader) {
        Message message = rows_message(logits, rows, (Range){0, shard->vocabulary.count}, TAG_LOGITS,
                                       "the call for logits");
        ok = delivery_send(pipeline->world, shard->peers.begin, &message, err);
        MPI_Type_free(&message.type);
        return ok;
    }
    for (int rank = shard->peers.begin + 1; ok && rank < shard->peers.begin + shard->peers.count; rank++) {
        Range columns = pipeline->plan->shards[rank].vocabulary;
        Message message = rows_message(logits, rows, columns, TAG_LOGITS, "another rank's logits");
        ok = delivery_receive(pipeline->world, rank, &message, err);
        MPI_Type_free(&message.type);
    }
    return ok;
}

static bool receive_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    const Pipeline *pipeline = (Pipeline *)collectives;
    int upstream = upstream_of(pipeline->plan, pipeline->world->rank);
    bool ok = true;
    for (int i = 0; ok && i < handover.count; i++) {
        const Buffer *buffer = handover.buffers[i];
        Message message = rows_message(buffer, rows, (Range){0, buffer->stride}, TAG_RESIDUAL,
                                       "the previous stage's output");
        ok = delivery_receive(pipeline->world, upstream, &message, err);
        MPI_Type_free(&message.type);
    }
    return ok;
}

static bool send_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    Pipeline *pipeline = (Pipeline *)collectives;
    bool ok = pipeline_pass_step(pipeline, err);
    for (int i = 0; ok && i < handover.count; i++) {
        const Buffer *buffer = handover.buffers[i];
        Message message = rows_message(buffer, rows, (Range){0, buffer->stride}, TAG_RESIDUAL,
                                       "the next stage's call for work");
        ok = send_downstream(pipeline, next_stage(pipeline), &message, err);
        MPI_Type_free(&message.type);
    }
    return ok;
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
    return pipeline->shard->peers.count == 1 ||
           gpu->plugin->collectives->gather(gpu->backend, logits, rows, pipeline->vocabularies, err);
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

static bool use_gpus(Pipeline *pipeline, Error *err) {
    Range peers = pipeline->shard->peers;
    pipeline->collectives =
        (Collectives){gpu_all_reduce, gpu_gather_logits, gpu_receive_residual, gpu_send_residual};
    pipeline->vocabularies = calloc((size_t)peers.count, sizeof *pipeline->vocabularies);
    for (int i = 0; pipeline->vocabularies && i < peers.count; i++)
        pipeline->vocabularies[i] = pipeline->plan->shards[peers.begin + i].vocabulary;
    return pipeline->vocabularies || error_no_memory(err);
}

/* ---- Either, in a trace ---- */

#define TRACED(function, activity, Tensor)                                                         \
    static bool traced_##function(Collectives *collectives, Tensor buffer, int rows, Error *err) { \
        const Pipeline *pipeline = (Pipeline *)collectives;                                        \
        Activity before = trace_enter(pipeline->world->trace, activity);                           \
        bool ok = pipeline->untraced.function(collectives, buffer, rows, err);                     \
        trace_enter(pipeline->world->trace, before);                                               \
        return ok;                                                                                 \
    }
TRACED(all_reduce, ACTIVITY_ALL_REDUCE, Buffer *)
TRACED(gather_logits, ACTIVITY_GATHER, Buffer *)
TRACED(receive_residual, ACTIVITY_RECEIVE, Handover)
TRACED(send_residual, ACTIVITY_SEND, Handover)

static void use_trace(Pipeline *pipeline) {
    Collectives *table = &pipeline->collectives;
    pipeline->untraced = *table;
    table->receive_residual = traced_receive_residual;
    table->send_residual = traced_send_residual;
    if (pipeline->shard->peers.count > 1) {
        table->all_reduce = traced_all_reduce;
        table->gather_logits = traced_gather_logits;
    }
}

bool pipeline_open(Pipeline *pipeline, const World *world, const Plan *plan, const Limits *limits,
                   const RankGpu *gpu, Error *err) {
    *pipeline = (Pipeline){.collectives = {all_reduce, gather_logits, receive_residual, send_residual},
                           .world = world,
                           .plan = plan,
                           .gpu = gpu,
                           .shard = &plan->shards[world->rank],
                           .step_room = step_bytes(step_capacity(limits))};
    reducer_open(&pipeline->reducer, world, pipeline->shard->peers);
    pipeline->step = calloc(1, pipeline->step_room);
    bool ok = (pipeline->step || error_no_memory(err)) && (!gpu->backend || use_gpus(pipeline, err));
    if (world->trace)
        use_trace(pipeline);
    return ok;
}

void pipeline_close(Pipeline *pipeline) {
    reducer_close(&pipeline->reducer);
    free(pipeline->vocabularies);
    free(pipeline->step);
}
