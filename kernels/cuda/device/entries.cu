/* The kernels that move heads and make cached entries. In each grid, x is the row. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/entries.cuh"
#include "kernels/cuda/device/functions.cuh"

enum { THREADS = 256 };

/* As rows of which it is the first. */
DEVICE Rows head_of(const Rows &rows, int row, int column) {
    size_t bytes = ((size_t)row * rows.stride + column) * (rows.dtype == DTYPE_FP32 ? 4 : 2);
    return {rows.data ? static_cast<char *>(rows.data) + bytes : nullptr, rows.dtype};
}

struct Moments {
    float mean, scale;
};

DEVICE Moments measure(const HeadPlacing &op, const Rows &head) {
    float mean = 0, squares = 0;
    if (op.norm == NORM_LAYER) {
        for (int c = threadIdx.x; c < op.normed; c += blockDim.x)
            mean += load_one(head, 0, c);
        mean = block_reduce(mean, Sum()) / op.normed;
    }
    for (int c = threadIdx.x; c < op.normed; c += blockDim.x) {
        float x = load_one(head, 0, c) - mean;
        squares += x * x;
    }
    return {mean, inverse_root(block_reduce(squares, Sum()), op.normed, op.epsilon)};
}

/* A block takes a head. One thread has both channels of a rotated pair, so a head can stay in its place. */
static __global__ void place(StepView step, const HeadPlacing op) {
    int row = blockIdx.x, pairs = op.angles.columns / 2;
    Rows input = head_of(op.input.rows, row, blockIdx.y * op.input.step), entry = {};
    Rows output = head_of(op.output.rows, row, blockIdx.y * op.output.step);
    if (op.cache.rows.data) {
        StepRow where = step.rows[row];
        if ((where.position + 1) % op.cache.group != 0)
            return;
        const int32_t *pages = page_table(step, where, op.cache.kind);
        entry = head_of(op.cache.rows, find_entry(op.cache, pages, where.position / op.cache.group), 0);
    }
    bool stays = !output.data && !entry.data;
    if (stays)
        output = input;
    Moments moments = op.normed ? measure(op, input) : Moments{};

    auto normalized = [&](int c) {
        float x = load_one(input, 0, c);
        if (c >= op.normed)
            return x;
        x = (x - moments.mean) * moments.scale * (op.weight.data ? *element<float>(op.weight, 0, c) : 1);
        return op.bias.data ? x + *element<float>(op.bias, 0, c) : x;
    };
    auto put = [&](int c, float x) {
        if (output.data)
            store_one(output, 0, c, x);
        if (entry.data)
            store_one(entry, 0, c, x);
    };
    for (int c = threadIdx.x; c < (stays ? op.normed : op.size); c += blockDim.x)
        if (c < op.first_rotated || c >= op.first_rotated + 2 * pairs)
            put(c, normalized(c));
    bool adjacent = op.pairing == ROTARY_ADJACENT;
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        int first = op.first_rotated + (adjacent ? 2 * pair : pair), second = first + (adjacent ? 1 : pairs);
        const float *angle = element<float>(op.angles, row, pair);
        float cosine = angle[0], sine = op.backwards ? -angle[pairs] : angle[pairs];
        float x = normalized(first), y = normalized(second);
        put(first, x * cosine - y * sine);
        put(second, y * cosine + x * sine);
    }
}

cudaError_t launch_place(const Queue *queue, StepView step, int rows, const HeadPlacing *op) {
    place<<<dim3(rows, op->heads), threads_for(CEIL_DIV(op->size, 4), THREADS), 0, queue->stream>>>(step,
                                                                                                    *op);
    return cudaGetLastError();
}

static __global__ void align_heads(int size, Heads input, Heads output) {
    const uint16_t *from = element<uint16_t>(input.rows, blockIdx.x, blockIdx.y * input.step);
    uint16_t *to = element<uint16_t>(output.rows, blockIdx.x, blockIdx.y * output.step);
    for (int c = threadIdx.x; c < output.step; c += blockDim.x)
        to[c] = c < size ? from[c] : 0;
}

cudaError_t launch_align_heads(const Queue *queue, int rows, int heads, int size, Heads input, Heads output) {
    align_heads<<<dim3(rows, heads), threads_for(size, THREADS), 0, queue->stream>>>(size, input, output);
    return cudaGetLastError();
}

/* A thread takes one channel through the positions, several at a time so that their loads overlap. */
static __global__ void compress(StepView step, const Compression op) {
    enum { TOGETHER = 8 };
    StepRow where = step.rows[blockIdx.x];
    int channel = blockIdx.y * blockDim.x + threadIdx.x, size = op.output.columns;
    int end = where.position + 1, own_begin = end - op.group;
    if (end % op.group != 0 || channel >= size)
        return;
    const int32_t *pages = page_table(step, where, op.tail.kind);
    float largest = NO_SCORE, total = 0, sum = 0;
    for (int first = op.overlaps ? max(own_begin - op.group, 0) : own_begin; first < end; first += TOGETHER) {
        float values[TOGETHER], gates[TOGETHER], before = largest;
        UNROLLED(i, TOGETHER) {
            int position = min(first + i, end - 1), row = find_entry(op.tail, pages, position);
            bool is_own = position >= own_begin;
            int column = channel + (op.overlaps && is_own ? size : 0);
            values[i] = load_one(op.tail.rows, row, column);
            gates[i] = load_one(op.tail.rows, row, op.tail.rows.columns / 2 + column) +
                       *element<float>(op.biases, position - own_begin + (is_own ? 0 : op.group), column);
            largest = fmaxf(largest, gates[i]);
        }
        float shrink = __expf(before - largest);
        total *= shrink, sum *= shrink;
        UNROLLED(i, TOGETHER) {
            float weight = first + i < end ? __expf(gates[i] - largest) : 0;
            total += weight, sum += weight * values[i];
        }
    }
    *element<float>(op.output, blockIdx.x, channel) = sum / total;
}

cudaError_t launch_compress(const Queue *queue, StepView step, int rows, const Compression *op) {
    int threads = threads_for(op->output.columns, THREADS);
    compress<<<dim3(rows, CEIL_DIV(op->output.columns, threads)), threads, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}
