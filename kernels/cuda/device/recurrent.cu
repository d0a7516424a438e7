/* What comes before and after a RecurOp's scan: the convolution, and the gated norm. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/sections.cuh"

enum { THREADS = 128, NORM_THREADS = 256 };

/* ---- The convolution. A slot of `recent` is [taps - 1][channels], oldest first ---- */

/* A thread takes one channel through one stretch of a run; the grid is [run][channels][stretch]. The first
 * stretch of a sequence reads the slot that it starts from, so it also makes any save to that slot, even one
 * that belongs to a later row. A sequence with drafts has a run for each row, and the first takes them all.
 */
enum { STRETCH_ROWS = LONG_PROMPT_ROWS };
static_assert((int)MAX_TAPS <= (int)STRETCH_ROWS,
              "only a sequence's first stretch reaches into an earlier step");
static_assert(RUN_ROWS % STRETCH_ROWS == 0);

static __global__ void __launch_bounds__(THREADS, 2) convolve(StepView step, const Recurrence op) {
    int channel = blockIdx.y * THREADS + threadIdx.x, channels = op.work.columns, kept = op.tap_count - 1;
    Range run = step.runs[blockIdx.x];
    int skipped = blockIdx.z * STRETCH_ROWS;
    Range stretch = {run.begin + skipped, min(run.count - skipped, STRETCH_ROWS)};
    if (channel >= channels || stretch.count <= 0)
        return;
    StepSequence sequence = step.sequences[step.rows[run.begin].sequence];
    bool is_first = stretch.begin == sequence.rows.begin;
    if (sequence.rows.count <= STRETCH_ROWS) {
        if (!is_first)
            return;
        stretch = sequence.rows;
    }
    auto remembered = [&](int slot, int age) {
        return element<float>(op.recent, slot, (kept - age) * channels + channel);
    };

    /* Both go by age, so index 0 is the present token's. */
    float taps[MAX_TAPS], inputs[MAX_TAPS] = {};
    UNROLLED(age, MAX_TAPS) {
        taps[age] = age <= kept ? *element<float>(op.taps, kept - age, channel) : 0;
        if (age == 0 || age > kept)
            continue;
        if (!is_first)
            inputs[age] = *element<float>(op.projected, stretch.begin - age, channel);
        else if (sequence.slot != NO_SLOT)
            inputs[age] = *remembered(sequence.slot, age);
    }
    float bias = op.tap_biases.data ? *element<float>(op.tap_biases, 0, channel) : 0;

    enum { AHEAD = 4 }; /* rows that are loaded together */
    for (int first = stretch.begin, end = stretch.begin + stretch.count; first < end; first += AHEAD) {
        float coming[AHEAD];
        int saves[AHEAD];
        UNROLLED(i, AHEAD) {
            int row = min(first + i, end - 1);
            coming[i] = *element<float>(op.projected, row, channel);
            saves[i] = step.rows[row].save;
        }
        UNROLLED(i, AHEAD) {
            if (first + i >= end)
                break;
            inputs[0] = coming[i];
            float sum = bias;
            UNROLLED(age, MAX_TAPS) sum += age <= kept ? inputs[age] * taps[age] : 0;
            *element<float>(op.work, first + i, channel) = silu(sum);
            UNROLLED(newer, MAX_TAPS - 1) inputs[MAX_TAPS - 1 - newer] = inputs[MAX_TAPS - 2 - newer];
            if (saves[i] != NO_SLOT && (is_first || saves[i] != sequence.slot))
                UNROLLED(age, MAX_TAPS) if (age > 0 && age <= kept) * remembered(saves[i], age) = inputs[age];
        }
    }
    if (is_first && sequence.overwriting_row >= stretch.begin + stretch.count)
        for (int age = 1; age <= kept; age++)
            *remembered(sequence.slot, age) =
                *element<float>(op.projected, sequence.overwriting_row + 1 - age, channel);
}

cudaError_t launch_convolve(const Queue *queue, StepView step, int runs, LongPrompts prompts,
                            const Recurrence *op) {
    dim3 grid(runs, CEIL_DIV(op->work.columns, THREADS), prompts.count ? RUN_ROWS / STRETCH_ROWS : 1);
    convolve<<<grid, THREADS, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}

/* ---- The output ---- */

/* A block takes the `size` channels of a row that share a norm. */
static __global__ void gate_and_norm(const Recurrence op, int size) {
    Sections at = sections_of(op);
    int row = blockIdx.x, first = blockIdx.y * size;
    bool gates_first = op.rule == RULE_MAMBA;
    const float *scanned = element<float>(op.work, row, at.values + first);
    const float *weights = element<float>(op.norm, 0, gates_first ? first : 0);
    auto gate = [&](int i) { return silu(*element<float>(op.projected, row, at.gates + first + i)); };
    float squares = 0;
    for (int i = threadIdx.x; i < size; i += blockDim.x) {
        float x = gates_first ? scanned[i] * gate(i) : scanned[i];
        squares += x * x;
    }
    float scale = inverse_root(block_reduce(squares, Sum()), size, op.epsilon);
    for (int i = threadIdx.x; i < size; i += blockDim.x)
        store_one(op.output, row, first + i, scanned[i] * gate(i) * scale * weights[i]);
}

cudaError_t launch_gate_and_norm(const Queue *queue, int rows, const Recurrence *op) {
    int norms = op->rule == RULE_DELTA ? op->value_heads : op->key_heads, size = op->output.columns / norms;
    gate_and_norm<<<dim3(rows, norms), threads_for(CEIL_DIV(size, 2), NORM_THREADS), 0, queue->stream>>>(
        *op, size);
    return cudaGetLastError();
}
