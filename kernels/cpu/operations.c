/* Cuts each operation into tasks for the pool. Operations run at once, and none can fail. */
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/shortlist.h"
#include "kernels/cpu/state.h"

#include <math.h>
#include <string.h>

enum { LEAST_TASKS_A_THREAD = 16, ATTENTION_TASKS_A_THREAD = 4, BAND_ROWS = 4 * MAX_TILE_ROWS };

/* What a task sees of its operation. */
typedef struct {
    Cpu *cpu;
    const void *op;
    int task_panels; /* of each run; matmul only */
    int parts;       /* that a run's queries of one KV head are cut into; attention only */
} OperationJob;

static bool run(Backend *backend, const void *op, int tasks, PoolTask *task, Error *err) {
    (void)err;
    OperationJob job = {.cpu = (Cpu *)backend, .op = op};
    pool_run(job.cpu->pool, tasks, task, &job);
    return true;
}

static bool begin_step(Backend *backend, const Batch *batch, Error *err) {
    (void)err;
    Cpu *cpu = (Cpu *)backend;
    cpu->batch = batch;
    cpu->run_count = 0;
    for (int s = 0; s < batch->count.sequences; s++) {
        const BatchSequence *sequence = &batch->sequences[s];
        for (int i = 0; i < sequence->count; i++) {
            cpu->positions[sequence->row + i] = sequence->position + i;
            cpu->run_of_row[sequence->row + i] = cpu->run_count + i / MAX_TILE_ROWS;
        }
        for (int i = 0; i < sequence->count; i += MAX_TILE_ROWS)
            cpu->runs[cpu->run_count++] =
                (RowRun){{sequence->row + i, MIN(MAX_TILE_ROWS, sequence->count - i)},
                         sequence->position + i,
                         {batch->page_tables + sequence->pages[STATE_PAGED],
                          batch->page_tables + sequence->pages[STATE_WINDOWED]}};
    }
    return true;
}

static void embed_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    const EmbedOp *op = job->op;
    int index = job->cpu->batch->tokens[row] - op->first_token;
    double *out = buffer_doubles(op->output, row);
    if (index >= 0 && index < op->table->shape.rows)
        matrix_unpack_row(op->table, index, out);
    else
        memset(out, 0, (size_t)op->output->columns * sizeof *out);
}

static bool embed(Backend *backend, const EmbedOp *op, Error *err) {
    return run(backend, op, ((Cpu *)backend)->batch->count.rows, embed_task, err);
}

static void add_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->add(job->op, row, job->cpu->positions[row]);
}

static bool add(Backend *backend, const AddOp *op, Error *err) {
    return run(backend, op, op->rows, add_task, err);
}

static void scale_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->scale(job->op, row);
}

static bool scale(Backend *backend, const ScaleOp *op, Error *err) {
    return run(backend, op, op->rows, scale_task, err);
}

static void norm_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->norm(job->op, row);
}

static bool norm(Backend *backend, const NormOp *op, Error *err) {
    return run(backend, op, op->rows, norm_task, err);
}

static void quantize_task(void *context, int tile, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->quantize(&(MatmulJob){.op = job->op, .groups = job->cpu->groups}, tile);
}

static void matmul_task(void *context, int task, int thread) {
    const OperationJob *job = context;
    MatmulJob matmul = {
        .op = job->op, .groups = job->cpu->groups, .widened = job->cpu->scratch[thread].widened};
    const Matrix *matrix = matmul.op->matrix;
    int first = task * job->task_panels;
    Range panels = {first, MIN(job->task_panels, matrix_run(matrix) - first)};
    job->cpu->kernels->matmul[matrix->kernel](&matmul, panels);
}

/* A router has too few panels to share out, so each task takes all of them through a band of the rows. */
static void band_task(void *context, int band, int thread) {
    const OperationJob *job = context;
    MatmulOp op = *(const MatmulOp *)job->op;
    Buffer output = buffer_from(op.output, band * BAND_ROWS, 0);
    op.first_row += band * BAND_ROWS;
    op.rows = MIN(op.rows - band * BAND_ROWS, BAND_ROWS);
    op.output = &output;
    MatmulJob matmul = {.op = &op, .widened = job->cpu->scratch[thread].widened};
    job->cpu->kernels->matmul[MATMUL_FLOAT](&matmul, (Range){0, matrix_run(op.matrix)});
}

static bool matmul(Backend *backend, const MatmulOp *op, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    const Matrix *matrix = op->matrix;
    if (op->rows == 0 || matrix->panels == 0)
        return true;
    int bands = CEIL_DIV(op->rows, BAND_ROWS);
    if (matrix->shape.dtype == DTYPE_FP32 && bands > matrix_run(matrix))
        return run(backend, op, bands, band_task, err);
    if (matrix_quantizes_input(matrix))
        run(backend, op, CEIL_DIV(op->rows, cpu->kernels->integer_tile_rows), quantize_task, err);
    int cached = (int)(TASK_WEIGHT_BYTES / MAX(MAX_TILE_PANELS * matrix->panel_bytes, 1));
    int shared = matrix_run(matrix) / (pool_threads(cpu->pool) * LEAST_TASKS_A_THREAD);
    OperationJob job = {cpu, op, .task_panels = MAX(MIN(cached, shared), 1)};
    pool_run(cpu->pool, CEIL_DIV(matrix_run(matrix), job.task_panels), matmul_task, &job);
    return true;
}

static void angles_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    const AnglesOp *op = job->op;
    int pairs = op->frequencies->columns;
    float *out = buffer_floats(op->angles, row), magnitude = multiplier_or_one(op->magnitude);
    int position = job->cpu->positions[row];
    if (op->group)
        position -= position % op->group;
    for (int i = 0; i < pairs; i++) {
        double angle = (float)position * buffer_floats(op->frequencies, 0)[i];
        out[i] = (float)cos(angle) * magnitude;
        out[pairs + i] = (float)sin(angle) * magnitude;
    }
}

static bool angles(Backend *backend, const AnglesOp *op, Error *err) {
    return run(backend, op, ((Cpu *)backend)->batch->count.rows, angles_task, err);
}

static void square_heads_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->square_heads(job->op, row);
}

static bool square_heads(Backend *backend, const WideNormOp *op, Error *err) {
    return run(backend, op, ((Cpu *)backend)->batch->count.rows, square_heads_task, err);
}

static void norm_heads_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->norm_heads(job->op, row);
}

static bool norm_heads(Backend *backend, const WideNormOp *op, Error *err) {
    return run(backend, op, ((Cpu *)backend)->batch->count.rows, norm_heads_task, err);
}

static void store_task(void *context, int task, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->store(job->op, &job->cpu->runs[task]);
}

static bool store(Backend *backend, const StoreOp *op, Error *err) {
    return run(backend, op, ((Cpu *)backend)->run_count, store_task, err);
}

/* One head's tasks are adjacent, to share its keys in cache, and the latest rows, the longest, go first. */
static void attend_task(void *context, int task, int thread) {
    const OperationJob *job = context;
    const Cpu *cpu = job->cpu;
    int whole = task / job->parts;
    const RowRun *rows = &cpu->runs[cpu->run_count - 1 - whole % cpu->run_count];
    cpu->kernels->attend(job->op, rows, whole / cpu->run_count, task % job->parts, job->parts,
                         cpu->scratch[thread].scores);
}

/* One sequence with a few drafts has too few runs for many threads, so each is cut, as far as single tiles.
 */
static bool attend(Backend *backend, const AttendOp *op, Error *err) {
    (void)err;
    Cpu *cpu = (Cpu *)backend;
    int wholes = cpu->run_count * op->cache->shape.heads, longest_run = 0;
    if (wholes == 0 || op->heads == 0)
        return true;
    for (int i = 0; i < cpu->run_count; i++)
        longest_run = MAX(longest_run, cpu->runs[i].rows.count);
    int tiles = CEIL_DIV(longest_run * MIN(op->group, op->heads), MAX_TILE_ROWS);
    int wanted = CEIL_DIV(pool_threads(cpu->pool) * ATTENTION_TASKS_A_THREAD, wholes);
    OperationJob job = {cpu, op, .parts = MIN(tiles, wanted)};
    pool_run(cpu->pool, wholes * job.parts, attend_task, &job);
    return true;
}

static void activate_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->activate(job->op, row);
}

static bool activate(Backend *backend, const ActivateOp *op, Error *err) {
    return run(backend, op, op->rows, activate_task, err);
}

static void gate_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->gate(job->op, row);
}

static bool gate(Backend *backend, const GateOp *op, Error *err) {
    return run(backend, op, op->rows, gate_task, err);
}

static void merge_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->merge(job->op, row);
}

static bool merge(Backend *backend, const MergeOp *op, Error *err) {
    return run(backend, op, op->rows, merge_task, err);
}

static void spread_task(void *context, int row, int thread) {
    (void)thread;
    const OperationJob *job = context;
    job->cpu->kernels->spread(job->op, row);
}

static bool spread(Backend *backend, const SpreadOp *op, Error *err) {
    return run(backend, op, op->rows, spread_task, err);
}

static bool experts(Backend *backend, const ExpertsOp *op, Error *err) {
    (void)err;
    cpu_run_experts((Cpu *)backend, op);
    return true;
}

static bool keep_outputs(Backend *backend, Buffer *buffer, Error *err) {
    (void)err;
    const Batch *batch = ((Cpu *)backend)->batch;
    for (int i = 0; i < batch->count.outputs; i++)
        if (batch->output_rows[i] != i)
            memcpy(buffer_floats(buffer, i), buffer_floats(buffer, batch->output_rows[i]),
                   (size_t)buffer->columns * sizeof(float));
    return true;
}

static RowSampler sampler_for(const Cpu *cpu, int output, int thread, int vocabulary, bool sees_all) {
    return (RowSampler){cpu->kernels, &cpu->scratch[thread].sample,
                        cpu->batch,   &cpu->batch->outputs[output],
                        vocabulary,   sees_all};
}

static void sample_task(void *context, int row, int thread) {
    const OperationJob *job = context;
    const SampleOp *op = job->op;
    RowSampler sampler = sampler_for(job->cpu, op->outputs.begin + row, thread, op->logits->columns, true);
    sample_row(&sampler, buffer_floats(op->logits, row), job->cpu->results + sampler.output->result);
}

static bool sample(Backend *backend, const SampleOp *op, Error *err) {
    return run(backend, op, op->outputs.count, sample_task, err);
}

static RowSampler share_sampler(const OperationJob *job, int row, int thread) {
    const ShortlistOp *op = job->op;
    return sampler_for(job->cpu, op->outputs.begin + row, thread, op->vocabulary, false);
}

static void find_peaks_task(void *context, int row, int thread) {
    const OperationJob *job = context;
    RowSampler sampler = share_sampler(job, row, thread);
    shortlist_find_peaks(&sampler, job->op, row);
}

static bool find_peaks(Backend *backend, const ShortlistOp *op, Error *err) {
    return run(backend, op, op->outputs.count, find_peaks_task, err);
}

static void shortlist_task(void *context, int row, int thread) {
    const OperationJob *job = context;
    RowSampler sampler = share_sampler(job, row, thread);
    shortlist_make(&sampler, job->op, row);
}

static bool shortlist(Backend *backend, const ShortlistOp *op, size_t *bytes, Error *err) {
    run(backend, op, op->outputs.count, shortlist_task, err);
    *bytes = shortlist_pack(op);
    return true;
}

static void sample_shortlists_task(void *context, int row, int thread) {
    const OperationJob *job = context;
    RowSampler sampler = share_sampler(job, row, thread);
    shortlist_sample(&sampler, job->op, row, job->cpu->results + sampler.output->result);
}

static bool sample_shortlists(Backend *backend, const ShortlistOp *op, Error *err) {
    return run(backend, op, op->outputs.count, sample_shortlists_task, err);
}

static bool end_step(Backend *backend, TokenLogprob *results, Error *err) {
    (void)err;
    const Cpu *cpu = (Cpu *)backend;
    if (results)
        memcpy(results, cpu->results, (size_t)cpu->batch->count.results * sizeof *results);
    return true;
}

void cpu_set_operations(Backend *table) {
    table->begin_step = begin_step;
    table->embed = embed;
    table->add = add;
    table->scale = scale;
    table->norm = norm;
    table->matmul = matmul;
    table->angles = angles;
    table->square_heads = square_heads;
    table->norm_heads = norm_heads;
    table->store = store;
    table->attend = attend;
    table->activate = activate;
    table->gate = gate;
    table->merge = merge;
    table->spread = spread;
    table->experts = experts;
    table->keep_outputs = keep_outputs;
    table->sample = sample;
    table->find_peaks = find_peaks;
    table->shortlist = shortlist;
    table->sample_shortlists = sample_shortlists;
    table->end_step = end_step;
}
