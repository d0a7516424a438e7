/* A layer's experts, in three rounds of tasks however many experts there are:
 *   1. Each row chooses its experts. Then one thread sorts the pairs by expert, and cuts them into chunks.
 *   2. A task takes a chunk's rows through some columns of its expert's gate and up, and activates them.
 *   3. A task takes some columns of the output through every chunk's down, so it alone adds to them.
 * The matmuls are those of a dense MLP, whose bits do not depend on the other rows. */
#include "kernels/cpu/state.h"

#include <math.h>
#include <string.h>

enum {
    UNIT_PANELS = SEGMENT_COLUMNS / LANES,
    EXPAND_TASKS_A_THREAD = 8,
    CONTRACT_TASKS_A_THREAD = 2,
    PREFETCHED_BYTES = 512, /* of each stream, as the one before it begins */
};

typedef struct {
    Cpu *cpu;
    const ExpertsOp *op;
    int up_input;    /* FOR_GATE if the ups can take the gates' */
    int splits;      /* of each chunk's columns, in round 2 */
    int task_panels; /* of each run, in round 3 */
} ExpertsJob;

static Buffer row_of(const Buffer *biases, int expert, int column) {
    return biases ? buffer_from(biases, expert, column) : (Buffer){0};
}

/* Where there are no gates, the ups are read first and take their place. */
static const MatrixGroup *matrices_of(const ExpertsOp *op, int side) {
    return side == FOR_GATE && op->gate ? op->gate : op->up;
}

static bool take_the_same_input(const MatrixShape *a, const MatrixShape *b) {
    return a->dtype == b->dtype && a->scale_columns == b->scale_columns &&
           a->scattered_groups == b->scattered_groups && a->fine.type == b->fine.type &&
           a->fine.minimums == b->fine.minimums;
}

static char *quantized_row(const Cpu *cpu, int side, const Matrix *matrix, int row) {
    return cpu->experts.inputs[side] + (size_t)row * (size_t)matrix->group_count * cpu->kernels->group_bytes;
}

/* ---- Round 1 ---- */

static void add_bias_as_unit(const ExpertsOp *op, ExpertChoice choice, double *restrict out) {
    const float *restrict bias = buffer_floats(op->down_bias, choice.expert);
    float up = (float)(1 << UNIT_FRACTION_BITS), guard = unit_guard(op->total_units);
    double down = 1 / ((double)guard * up);
    for (int i = 0; i < op->output->columns; i++)
        out[i] += (rintf(bias[i] * choice.weight * up) * guard) * down;
}

static void route_task(void *context, int row, int thread) {
    (void)thread;
    const ExpertsJob *job = context;
    const ExpertsOp *op = job->op;
    const CpuKernels *kernels = job->cpu->kernels;
    ExpertChoice *choices = job->cpu->experts.choices + row * op->routing.chosen;
    route_row(kernels, op, row, op->table ? job->cpu->batch->tokens : NULL, choices);

    double *out = buffer_doubles(op->output, row);
    if (!op->accumulate)
        memset(out, 0, (size_t)op->output->stride * sizeof *out);
    for (int i = 0; op->down_bias && i < op->routing.chosen; i++) {
        const MatrixShape *down = &op->down->members[choices[i].expert]->shape;
        if (down->columns > 0 && down->first_column == 0)
            add_bias_as_unit(op, choices[i], out);
    }

    /* All the gates have the same form, so the row is quantized once for them all. So have the ups. */
    for (int side = FOR_GATE; side <= job->up_input; side++) {
        const Matrix *matrix = matrices_of(op, side)->members[0];
        if (!matrix_quantizes_input(matrix))
            continue;
        MatmulOp alone = {.first_row = row, .rows = 1, .matrix = matrix, .input = op->input};
        kernels->quantize(&(MatmulJob){.op = &alone, .groups = quantized_row(job->cpu, side, matrix, row)},
                          0);
    }
}

/* Cuts an expert's pairs into even chunks of whole tiles. */
static void add_chunks(ExpertScratch *scratch, int expert, Range pairs) {
    int size = ROUND_UP(CEIL_DIV(pairs.count, CEIL_DIV(pairs.count, CPU_EXPERT_ROWS)), MAX_TILE_ROWS);
    for (int done = 0; done < pairs.count; done += size) {
        ExpertChunk *chunk = &scratch->chunks[scratch->chunk_count++];
        chunk->expert = expert;
        chunk->pairs = (Range){pairs.begin + done, MIN(size, pairs.count - done)};
    }
}

static void sort_pairs(ExpertScratch *scratch, const ExpertsOp *op) {
    int experts = op->down->count, pairs = op->rows * op->routing.chosen, counts[MAX_EXPERTS],
        next[MAX_EXPERTS];
    memset(counts, 0, (size_t)experts * sizeof *counts);
    for (int pair = 0; pair < pairs; pair++)
        counts[scratch->choices[pair].expert]++;

    scratch->chunk_count = 0;
    for (int expert = 0, placed = 0; expert < experts; expert++) {
        bool runs_here = counts[expert] > 0 && op->down->members[expert]->shape.columns > 0;
        next[expert] = runs_here ? placed : -1;
        if (runs_here) {
            add_chunks(scratch, expert, (Range){placed, counts[expert]});
            placed += counts[expert];
        }
    }
    for (int pair = 0; pair < pairs; pair++) {
        ExpertChoice choice = scratch->choices[pair];
        if (next[choice.expert] < 0)
            continue;
        int place = next[choice.expert]++;
        scratch->rows[place] = pair / op->routing.chosen;
        scratch->weights[place] = choice.weight;
    }
}

/* ---- Round 2 ---- */

/* With few rows, a kernel prefetches only within the runs that it reads. This has the next ones under way. */
static void prefetch_runs(const Matrix *matrix, int first_panel) {
    for (int panel = first_panel; panel < matrix->panels; panel += matrix_run(matrix))
        for (size_t at = 0; at < PREFETCHED_BYTES; at += CACHE_LINE)
            __builtin_prefetch(matrix->data + (size_t)panel * matrix->panel_bytes + at, 0, 2);
}

/* Returns the chunk's rows of the input in the form that the gate's or the up's kernel takes. */
static void *gather_input(const ExpertsJob *job, const ExpertChunk *chunk, int side, const Buffer *room) {
    const Cpu *cpu = job->cpu;
    const Matrix *matrix = matrices_of(job->op, side)->members[chunk->expert];
    const int32_t *rows = cpu->experts.rows + chunk->pairs.begin;
    if (!matrix_quantizes_input(matrix)) {
        for (int i = 0; i < chunk->pairs.count; i++)
            memcpy(buffer_floats(room, i), buffer_floats(job->op->input, rows[i]),
                   (size_t)matrix->shape.columns * sizeof(float));
    } else if (chunk->pairs.count == 1) {
        return quantized_row(cpu, side, matrix, rows[0]);
    } else {
        cpu->kernels->gather(cpu->experts.inputs[side], matrix->group_count, rows, chunk->pairs.count,
                             room->data);
    }
    return room->data;
}

/* One task of round 2. */
typedef struct {
    const ExpertsJob *job;
    const ExpertChunk *chunk;
    ThreadScratch *room;
    void *inputs[EXPERT_INPUTS];
} Expansion;

/* Writes the product with `matrix` to the thread's room, from that column on. `next` is what it will multiply
 * next. */
static void expand(const Expansion *task, int side, const Matrix *matrix, const Buffer *bias, int column,
                   const Matrix *next) {
    Buffer output = buffer_from(&task->room->expanded, 0, column);
    MatmulOp op = {.rows = task->chunk->pairs.count,
                   .matrix = matrix,
                   .input = &task->room->gathered[side],
                   .bias = bias->data ? bias : NULL,
                   .output = &output};
    MatmulJob matmul = {.op = &op,
                        .groups = task->inputs[side],
                        .widened = task->room->widened,
                        .next_weights = next->data - matrix->data};
    prefetch_runs(next, 0);
    task->job->cpu->kernels->matmul[matrix->kernel](&matmul, (Range){0, matrix_run(matrix)});
}

/* The routing weight goes in here, so that it is inside each unit's sum before that is rounded. */
static void activate_and_weigh(const Expansion *task, Range columns) {
    const ExpertsOp *op = task->job->op;
    const ExpertScratch *scratch = &task->job->cpu->experts;
    Range pairs = task->chunk->pairs;
    Buffer output = buffer_from(&scratch->activated, pairs.begin, columns.begin);
    output.columns = columns.count;
    ActivateOp activate = {pairs.count,           op->function, .gated = op->gate,
                           &task->room->expanded, &output,      op->limit};
    for (int i = 0; i < pairs.count; i++) {
        task->job->cpu->kernels->activate(&activate, i);
        float *values = buffer_floats(&output, i), weight = scratch->weights[pairs.begin + i];
        for (int column = 0; column < columns.count; column++)
            values[column] *= weight;
    }
}

/* How many columns to take at a time. Many rows pass over the weights many times, so those must stay in
 * cache. */
static int choose_span(const Matrix *gate, int rows) {
    size_t cached_units = TASK_WEIGHT_BYTES / (UNIT_PANELS * gate->panel_bytes);
    return rows <= MAX_TILE_ROWS ? CPU_EXPERT_COLUMNS
                                 : (int)MIN(MAX(cached_units, 1) * SEGMENT_COLUMNS, CPU_EXPERT_COLUMNS);
}

/* The gate that this thread is likely to read after it has done the task's columns up to `end`. */
static Matrix next_gate(const Expansion *task, int end, int span) {
    const ExpertScratch *scratch = &task->job->cpu->experts;
    const MatrixGroup *gates = matrices_of(task->job->op, FOR_GATE);
    const Matrix *gate = gates->members[task->chunk->expert];
    if (end == gate->shape.rows) {
        bool is_last = task->chunk + 1 == scratch->chunks + scratch->chunk_count;
        gate = gates->members[task->chunk[!is_last].expert];
        end = 0;
    }
    return matrix_rows(gate, (Range){end, MIN(span, gate->shape.rows - end)});
}

static void expand_columns(const Expansion *task, Range all) {
    const ExpertsOp *op = task->job->op;
    int expert = task->chunk->expert, end = all.begin + all.count;
    int span =
        MIN(choose_span(matrices_of(op, FOR_GATE)->members[expert], task->chunk->pairs.count), all.count);
    for (int begin = all.begin; begin < end; begin += span) {
        Range columns = {begin, MIN(span, end - begin)};
        Matrix up = matrix_rows(op->up->members[expert], columns);
        Matrix next = next_gate(task, begin + columns.count, span);
        Buffer gate_bias = row_of(op->gate_bias, expert, begin), up_bias = row_of(op->up_bias, expert, begin);
        if (op->gate) {
            Matrix gate = matrix_rows(op->gate->members[expert], columns);
            expand(task, FOR_GATE, &gate, &gate_bias, 0, &up);
        }
        expand(task, task->job->up_input, &up, &up_bias, op->gate ? columns.count : 0, &next);
        activate_and_weigh(task, columns);
    }
}

static MatmulOp contraction_of(const ExpertsJob *job, const ExpertChunk *chunk) {
    return (MatmulOp){.first_row = chunk->pairs.begin,
                      .rows = chunk->pairs.count,
                      .matrix = job->op->down->members[chunk->expert],
                      .input = &job->cpu->experts.activated,
                      .output = job->op->output,
                      .accumulate = true,
                      .total_units = job->op->total_units};
}

static void *groups_of(const Cpu *cpu, const ExpertChunk *chunk) {
    return cpu->experts.groups +
           (size_t)chunk->pairs.begin * (size_t)cpu->experts.most_groups * cpu->kernels->group_bytes;
}

static void expand_task(void *context, int number, int thread) {
    const ExpertsJob *job = context;
    const Cpu *cpu = job->cpu;
    ExpertChunk *chunk = &cpu->experts.chunks[number / job->splits];
    MatmulOp down = contraction_of(job, chunk);
    int width = down.matrix->shape.columns, units = CEIL_DIV(width, SEGMENT_COLUMNS),
        split = number % job->splits;
    int begin = units * split / job->splits * SEGMENT_COLUMNS;
    int end = MIN(units * (split + 1) / job->splits * SEGMENT_COLUMNS, width);
    if (begin < end) {
        ThreadScratch *room = &cpu->scratch[thread];
        Expansion task = {.job = job, .chunk = chunk, .room = room};
        for (int side = FOR_GATE; side <= job->up_input; side++)
            task.inputs[side] = gather_input(job, chunk, side, &room->gathered[side]);
        expand_columns(&task, (Range){begin, end - begin});
    }
    /* Whichever task finishes the chunk quantizes it, which saves a round. */
    if (atomic_fetch_sub(&chunk->unfinished, 1) > 1 || !matrix_quantizes_input(down.matrix))
        return;
    for (int tile = 0; tile < CEIL_DIV(down.rows, cpu->kernels->integer_tile_rows); tile++)
        cpu->kernels->quantize(&(MatmulJob){.op = &down, .groups = groups_of(cpu, chunk)}, tile);
}

/* ---- Round 3 ---- */

static void contract_task(void *context, int number, int thread) {
    const ExpertsJob *job = context;
    const Cpu *cpu = job->cpu;
    const ExpertChunk *end = cpu->experts.chunks + cpu->experts.chunk_count;
    int first = number * job->task_panels;
    Range panels = {first, MIN(job->task_panels, matrix_run(job->op->down->members[0]) - first)};
    for (const ExpertChunk *chunk = cpu->experts.chunks; chunk < end; chunk++) {
        MatmulOp op = contraction_of(job, chunk);
        MatmulJob matmul = {.op = &op,
                            .groups = groups_of(cpu, chunk),
                            .widened = cpu->scratch[thread].widened,
                            .partial_rows = cpu->experts.rows + chunk->pairs.begin};
        if (chunk + 1 < end) {
            const Matrix *next = job->op->down->members[chunk[1].expert];
            matmul.next_weights = (next->data + (size_t)first * next->panel_bytes) -
                                  (op.matrix->data + (size_t)first * op.matrix->panel_bytes);
            prefetch_runs(next, first);
        }
        cpu->kernels->matmul[op.matrix->kernel](&matmul, panels);
    }
}

/* A task's weights for one expert, and its columns of the output for all the rows, should each stay in cache.
 */
static int choose_task_panels(const Cpu *cpu, const ExpertsOp *op) {
    const Matrix *down = op->down->members[cpu->experts.chunks->expert];
    size_t output_bytes = (size_t)op->rows * LANES * sizeof(double);
    int cached = (int)(2 * TASK_WEIGHT_BYTES / (MAX_TILE_PANELS * MAX(2 * down->panel_bytes, output_bytes)));
    int shared = CEIL_DIV(matrix_run(down), pool_threads(cpu->pool) * CONTRACT_TASKS_A_THREAD);
    return MAX(op->rows <= MAX_TILE_ROWS ? shared : MIN(cached, shared), 1);
}

void cpu_run_experts(Cpu *cpu, const ExpertsOp *op) {
    ExpertScratch *scratch = &cpu->experts;
    bool alike =
        take_the_same_input(&matrices_of(op, FOR_GATE)->members[0]->shape, &op->up->members[0]->shape);
    ExpertsJob job = {.cpu = cpu, .op = op, .up_input = alike ? FOR_GATE : FOR_UP};
    pool_run(cpu->pool, op->rows, route_task, &job);
    sort_pairs(scratch, op);
    if (scratch->chunk_count == 0)
        return;

    int threads = pool_threads(cpu->pool), most_units = CEIL_DIV(scratch->activated.columns, SEGMENT_COLUMNS);
    job.splits =
        threads == 1 ? 1 : MIN(CEIL_DIV(threads * EXPAND_TASKS_A_THREAD, scratch->chunk_count), most_units);
    for (int i = 0; i < scratch->chunk_count; i++)
        atomic_store_explicit(&scratch->chunks[i].unfinished, job.splits, memory_order_relaxed);
    pool_run(cpu->pool, scratch->chunk_count * job.splits, expand_task, &job);

    job.task_panels = choose_task_panels(cpu, op);
    pool_run(cpu->pool, CEIL_DIV(matrix_run(op->down->members[0]), job.task_panels), contract_task, &job);
}
