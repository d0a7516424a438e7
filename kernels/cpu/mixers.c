/* Cuts the operations of kernels/mixers.h into tasks for the pool. None can fail. */
#include "kernels/cpu/selection.h"
#include "kernels/cpu/state.h"

#include <string.h>

enum {
    CONVOLVED_CHANNELS = 512,       /* in a task */
    SCORED_KEYS = 16 * ENTRY_BLOCK, /* in a task, where a row's are shared out */
};

/* What a task sees of its operation. */
typedef struct {
    Cpu *cpu;
    const void *op;
    int parts; /* that each sequence, run or matrix is cut into */
    int row;   /* of a ChooseOp, whose keys are shared out */
} MixerJob;

static const RowRun *run_of(const Cpu *cpu, int row) {
    return &cpu->runs[cpu->run_of_row[row]];
}

static Range part_of(int total, int size, int number) {
    return (Range){number * size, MIN(size, total - number * size)};
}

/* ---- Recurrent state ---- */

static RecurrentRun recurrent_run(const Cpu *cpu, int number) {
    const BatchSequence *sequence = &cpu->batch->sequences[number];
    return (RecurrentRun){
        {sequence->row, sequence->count}, sequence->position ? sequence->slot : NO_SLOT, cpu->batch->saves};
}

static void convolve_task(void *context, int task, int thread) {
    (void)thread;
    const MixerJob *job = context;
    const RecurOp *op = job->op;
    RecurrentRun run = recurrent_run(job->cpu, task / job->parts);
    job->cpu->kernels->convolve(op, &run, part_of(op->work->columns, CONVOLVED_CHANNELS, task % job->parts));
}

/* The heads go round slowest, so that threads which take adjacent tasks each get their share of a long
 * prompt. */
static void scan_task(void *context, int task, int thread) {
    (void)thread;
    const MixerJob *job = context;
    int sequences = job->cpu->batch->count.sequences;
    RecurrentRun run = recurrent_run(job->cpu, task % sequences);
    job->cpu->kernels->scan(job->op, &run, task / sequences);
}

static void gate_and_norm_task(void *context, int row, int thread) {
    (void)thread;
    const MixerJob *job = context;
    job->cpu->kernels->gate_and_norm(job->op, row);
}

static bool recur(Backend *backend, const RecurOp *op, Error *err) {
    (void)err;
    Cpu *cpu = (Cpu *)backend;
    BatchCounts count = cpu->batch->count;
    if (op->value_heads == 0)
        return true;
    MixerJob job = {.cpu = cpu, .op = op, .parts = CEIL_DIV(op->work->columns, CONVOLVED_CHANNELS)};
    pool_run(cpu->pool, count.sequences * job.parts, convolve_task, &job);
    pool_run(cpu->pool, count.sequences * op->value_heads, scan_task, &job);
    pool_run(cpu->pool, count.rows, gate_and_norm_task, &job);
    return true;
}

/* ---- Making entries ---- */

static void place_task(void *context, int row, int thread) {
    (void)thread;
    const MixerJob *job = context;
    job->cpu->kernels->place(job->op, row, run_of(job->cpu, row));
}

static bool place(Backend *backend, const PlaceOp *op, Error *err) {
    (void)err;
    MixerJob job = {.cpu = (Cpu *)backend, .op = op};
    pool_run(job.cpu->pool, op->rows, place_task, &job);
    return true;
}

static void compress_task(void *context, int row, int thread) {
    (void)thread;
    const MixerJob *job = context;
    job->cpu->kernels->compress(job->op, row, run_of(job->cpu, row));
}

static bool compress(Backend *backend, const CompressOp *op, Error *err) {
    (void)err;
    MixerJob job = {.cpu = (Cpu *)backend, .op = op};
    pool_run(job.cpu->pool, job.cpu->batch->count.rows, compress_task, &job);
    return true;
}

/* ---- A matrix for each head ---- */

/* A kernel writes whole panels, which could reach into the next head. So the products pass through the
 * thread's room. */
static void multiply_band(const Cpu *cpu, const ThreadScratch *room, const Matrix *matrix,
                          const Buffer *input, const Buffer *output, int rows) {
    Buffer products = {BUFFER_ACTIVATION, room->head_products, HEAD_BAND_ROWS,
                       HEAD_SPAN,         HEAD_SPAN,           sizeof(float)};
    MatmulOp op = {.rows = rows, .matrix = matrix, .input = input, .output = &products};
    MatmulJob job = {.op = &op, .groups = room->head_groups, .widened = room->widened};
    int tiles = matrix_quantizes_input(matrix) ? CEIL_DIV(rows, cpu->kernels->integer_tile_rows) : 0;
    for (int tile = 0; tile < tiles; tile++)
        cpu->kernels->quantize(&job, tile);
    cpu->kernels->matmul[matrix->kernel](&job, (Range){0, matrix_run(matrix)});
    for (int row = 0; row < rows; row++)
        memcpy(buffer_floats(output, row), buffer_floats(&products, row),
               (size_t)matrix->shape.rows * sizeof(float));
}

static void matmul_heads_task(void *context, int task, int thread) {
    const MixerJob *job = context;
    const HeadMatmulOp *op = job->op;
    int bands = CEIL_DIV(op->rows, HEAD_BAND_ROWS), head = task / bands / job->parts;
    const Matrix *whole = op->matrices->members[head];
    Range band = part_of(op->rows, HEAD_BAND_ROWS, task % bands);
    Range span = part_of(whole->shape.rows, HEAD_SPAN, task / bands % job->parts);
    Matrix matrix = matrix_rows(whole, span);
    Buffer input = buffer_from(op->input.buffer, band.begin, op->input.first + head * op->input.step);
    Buffer output =
        buffer_from(op->output.buffer, band.begin, op->output.first + head * op->output.step + span.begin);
    multiply_band(job->cpu, &job->cpu->scratch[thread], &matrix, &input, &output, band.count);
}

static bool matmul_heads(Backend *backend, const HeadMatmulOp *op, Error *err) {
    (void)err;
    if (op->matrices->count == 0)
        return true;
    MixerJob job = {
        .cpu = (Cpu *)backend, .op = op, .parts = CEIL_DIV(op->matrices->members[0]->shape.rows, HEAD_SPAN)};
    pool_run(job.cpu->pool, op->matrices->count * job.parts * CEIL_DIV(op->rows, HEAD_BAND_ROWS),
             matmul_heads_task, &job);
    return true;
}

/* ---- Choosing entries ---- */

/* The keys that a row must score, which are none if it takes them all. */
static int keys_to_score(const Cpu *cpu, const ChooseOp *op, int row) {
    int keys = entries_at(&op->keys, cpu->positions[row]);
    return keys > op->chosen->columns ? keys : 0;
}

static void choose_task(void *context, int row, int thread) {
    const MixerJob *job = context;
    const ChooseOp *op = job->op;
    const ThreadScratch *room = &job->cpu->scratch[thread];
    int keys = keys_to_score(job->cpu, op, row);
    if (keys == 0)
        return;
    job->cpu->kernels->score_keys(op, row, run_of(job->cpu, row), (Range){0, keys}, room->entries,
                                  room->scores);
    select_largest(room->scores, keys, op->chosen->columns, buffer_floats(op->chosen, row));
}

static void score_task(void *context, int task, int thread) {
    const MixerJob *job = context;
    const Cpu *cpu = job->cpu;
    Range keys = part_of(keys_to_score(cpu, job->op, job->row), SCORED_KEYS, task);
    cpu->kernels->score_keys(job->op, job->row, run_of(cpu, job->row), keys, cpu->scratch[thread].entries,
                             cpu->scratch[0].scores);
}

/* With fewer rows than threads, all the threads score each row's keys. */
static bool choose(Backend *backend, const ChooseOp *op, Error *err) {
    (void)err;
    Cpu *cpu = (Cpu *)backend;
    MixerJob job = {.cpu = cpu, .op = op};
    int rows = cpu->batch->count.rows;
    if (rows >= pool_threads(cpu->pool)) {
        pool_run(cpu->pool, rows, choose_task, &job);
        return true;
    }
    for (; job.row < rows; job.row++) {
        int keys = keys_to_score(cpu, op, job.row);
        if (keys == 0)
            continue;
        pool_run(cpu->pool, CEIL_DIV(keys, SCORED_KEYS), score_task, &job);
        select_largest(cpu->scratch[0].scores, keys, op->chosen->columns, buffer_floats(op->chosen, job.row));
    }
    return true;
}

/* ---- Attending to entries ---- */

static int task_queries(const Cpu *cpu, const AttendEntriesOp *op) {
    int full_tasks = cpu->batch->count.rows * CEIL_DIV(op->heads, ENTRY_QUERIES);
    return full_tasks >= pool_threads(cpu->pool) ? ENTRY_QUERIES : LANES;
}

/* A task is given some heads of one row. Those might not fill the lanes, so unless the rows have their own
 * choices, it takes as many of its run's queries instead, and some tasks have none left. The latest rows,
 * which are the longest, go first. */
static void attend_task(void *context, int task, int thread) {
    const MixerJob *job = context;
    const Cpu *cpu = job->cpu;
    const AttendEntriesOp *op = job->op;
    int rows = cpu->batch->count.rows, row = rows - 1 - task / job->parts, part = task % job->parts;
    int size = task_queries(cpu, op);
    const RowRun *run = run_of(cpu, row);
    int place = row - run->rows.begin;
    Range queries;
    if (has_choice(op, run->position + run->rows.count - 1)) {
        queries = part_of(op->heads, size, part);
        queries.begin += place * op->heads;
    } else {
        queries = part_of(run->rows.count * op->heads, size, place * job->parts + part);
    }
    if (queries.count > 0)
        cpu->kernels->attend_entries(op, run, queries, cpu->scratch[thread].entries);
}

static bool attend_entries(Backend *backend, const AttendEntriesOp *op, Error *err) {
    (void)err;
    Cpu *cpu = (Cpu *)backend;
    MixerJob job = {.cpu = cpu, .op = op, .parts = CEIL_DIV(op->heads, task_queries(cpu, op))};
    pool_run(cpu->pool, cpu->batch->count.rows * job.parts, attend_task, &job);
    return true;
}

void cpu_set_mixer_operations(Backend *table) {
    table->recur = recur;
    table->place = place;
    table->matmul_heads = matmul_heads;
    table->compress = compress;
    table->choose = choose;
    table->attend_entries = attend_entries;
}
