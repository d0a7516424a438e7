/* The kernels that work on one row at a time. In each grid, x is the row. */
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/activations.cuh"
#include "kernels/cuda/gather_kernels.h"

enum { NORM_VECTORS = GPU_MAX_HIDDEN / 4 / MAX_THREADS }; /* that a thread keeps in registers */

/* ---- The residual and its norm ---- */

DEVICE float4 sum_residual(const StepView &step, const AddNorm &op, int row, int column) {
    float4 sum = op.overwrite ? float4{} : load_floats(op.residual, row, column);
    if (op.partial.data)
        sum = sum + load_four(op.partial, row, column) * splat(op.multiplier);
    UNROLLED(b, 2) {
        if (op.biases[b].data)
            sum = sum + load_floats(op.biases[b], 0, column) * splat(op.multiplier);
    }
    if (op.positions.data)
        sum = sum + load_floats(op.positions, step.rows[row].position, column);
    return sum;
}

/* A block holds a row in its registers, so the row is read once. */
static __global__ void __launch_bounds__(MAX_THREADS) add_norm(StepView step, const AddNorm op) {
    int row = blockIdx.x, count = op.residual.columns;
    auto column = [](int vector) { return int(vector * blockDim.x + threadIdx.x) * 4; };
#define OWN_VECTORS(v) UNROLLED(v, NORM_VECTORS) if (column(v) < count)

    float4 x[NORM_VECTORS] = {};
    OWN_VECTORS(v) x[v] = sum_residual(step, op, row, column(v));
    if (op.partial.data)
        OWN_VECTORS(v) store_four(op.residual, row, column(v), x[v]);
    if (!op.weight.data)
        return;

    if (op.kind == NORM_LAYER) {
        float sum = 0;
        OWN_VECTORS(v) sum += total(x[v]);
        float mean = block_reduce(sum, Sum()) / count;
        OWN_VECTORS(v) {
            int left = count - column(v);
            x[v] =
                x[v] + make_float4(-mean, left > 1 ? -mean : 0, left > 2 ? -mean : 0, left > 3 ? -mean : 0);
        }
    }
    float squares = 0;
    OWN_VECTORS(v) {
        squares += total(x[v] * x[v]);
        x[v] = x[v] * load_floats(op.weight, 0, column(v));
    }
    float4 scale = splat(inverse_root(block_reduce(squares, Sum()), count, op.epsilon));
    OWN_VECTORS(v) {
        float4 bias = op.bias.data ? load_floats(op.bias, 0, column(v)) : float4{};
        float4 normed = x[v] * scale + bias;
        store_four(op.output, row, column(v), normed);
        if (op.second_output.data)
            store_four(op.second_output, row, column(v), normed);
    }
#undef OWN_VECTORS
}

cudaError_t launch_add_norm(const Queue *queue, StepView step, int rows, const AddNorm *op) {
    int threads = threads_for(CEIL_DIV(op->residual.columns, 4), MAX_THREADS);
    add_norm<<<rows, threads, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}

/* An infinity gives NaN, so that a cap cannot hide an overflow. */
DEVICE float capped(float x, float cap) {
    float small = __expf(-2 * fabsf(x) / cap);
    return copysignf(cap * (1 - small) / (1 + small), x) + (x - x);
}

static __global__ void scale_rows(Rows values, float multiplier, Rows by, float cap) {
    int column = own_column(1);
    if (column >= values.columns)
        return;
    float *value = element<float>(values, blockIdx.x, column);
    float x = *value * (by.data ? multiplier * *element<float>(by, 0, 0) : multiplier);
    *value = cap != 0 ? capped(x, cap) : x;
}

cudaError_t launch_scale(const Queue *queue, int rows, Rows values, float multiplier, Rows by, float cap) {
    return launch_across(scale_rows, queue, rows, values.columns, 1, values, multiplier, by, cap);
}

/* ---- A norm across all heads ---- */

/* A warp takes one head of the whole layer, which the rank may not have. */
static __global__ void square_heads(const WideNorm op) {
    int row = blockIdx.x, lane = threadIdx.x % WARP, head = own_column(1) / WARP;
    if (head >= op.all_heads + op.all_kv_heads)
        return;
    bool is_query = head < op.all_heads;
    int index = is_query ? head - op.heads.begin : head - op.all_heads - op.kv_heads.begin;
    bool counts = is_query ? index >= 0 && index < op.heads.count
                           : index >= op.copies_first_kv_head && index < op.kv_heads.count;
    int first = (is_query ? index : op.heads.count + index) * op.head_size;
    float squares = 0;
    for (int c = lane; counts && c < op.head_size; c += WARP) {
        float x = load_activation(op.qkv, row, first + c);
        squares += x * x;
    }
    squares = lanes_reduce<WARP>(squares, Sum());
    if (lane == 0)
        *element<float>(op.squares, row, head) = squares;
}

cudaError_t launch_square_heads(const Queue *queue, int rows, const WideNorm *op) {
    return launch_across(square_heads, queue, rows, (op->all_heads + op->all_kv_heads) * WARP, 1, *op);
}

/* A warp takes one of the rank's heads. */
static __global__ void norm_heads(const WideNorm op) {
    int row = blockIdx.x, lane = threadIdx.x % WARP, index = own_column(1) / WARP;
    if (index >= op.heads.count + op.kv_heads.count)
        return;
    bool is_query = index < op.heads.count;
    int heads = is_query ? op.all_heads : op.all_kv_heads;
    float squares = 0;
    for (int head = lane; head < heads; head += WARP)
        squares += *element<float>(op.squares, row, (is_query ? 0 : op.all_heads) + head);
    float scale = inverse_root(lanes_reduce<WARP>(squares, Sum()), heads * op.head_size, op.epsilon);
    const float *weights = is_query ? element<float>(op.query_norm, 0, index * op.head_size)
                                    : element<float>(op.key_norm, 0, (index - op.heads.count) * op.head_size);
    for (int c = lane, column = index * op.head_size + lane; c < op.head_size; c += WARP, column += WARP)
        store_one(op.qkv, row, column, load_activation(op.qkv, row, column) * scale * weights[c]);
}

cudaError_t launch_norm_heads(const Queue *queue, int rows, const WideNorm *op) {
    return launch_across(norm_heads, queue, rows, (op->heads.count + op->kv_heads.count) * WARP, 1, *op);
}

/* ---- Rotation ---- */

static __global__ void tabulate_angles(StepView step, Rows frequencies, float magnitude, int group,
                                       Rows angles) {
    int row = blockIdx.x, pair = own_column(1), pairs = frequencies.columns;
    if (pair >= pairs)
        return;
    int position = step.rows[row].position / group * group;
    /* The angle is rounded to fp32, as models were trained. Its whole turns are dropped in fp64. */
    double turns = (double)(position * *element<float>(frequencies, 0, pair)) * (M_1_PI / 2);
    float sine, cosine;
    sincospif(2 * (float)(turns - rint(turns)), &sine, &cosine);
    *element<float>(angles, row, pair) = cosine * magnitude;
    *element<float>(angles, row, pairs + pair) = sine * magnitude;
}

cudaError_t launch_angles(const Queue *queue, StepView step, int rows, Rows frequencies, float magnitude,
                          int group, Rows angles) {
    return launch_across(tabulate_angles, queue, rows, frequencies.columns, 1, step, frequencies, magnitude,
                         group, angles);
}

/* ---- The rest ---- */

/* It clears all the padding, where a product that activates by itself may have left an earlier row's NaN. */
static __global__ void activate(Activation function, bool gated, float limit, Rows input, Rows output) {
    int row = blockIdx.x, column = own_column(8), left = output.columns - column;
    if (column >= output.stride)
        return;
    Eight x = load_activations(input, row, column, left);
    Eight factors = gated ? load_activations(input, row, output.columns + column, left) : Eight{};
    UNROLLED(i, 8) {
        x.of[i] = gated ? apply_gate(function, limit, x.of[i], factors.of[i]) : apply(function, x.of[i]);
    }
    *reinterpret_cast<uint4 *>(element<uint16_t>(output, row, column)) = pack_eight(output.dtype, x);
}

cudaError_t launch_activate(const Queue *queue, int rows, Activation function, bool gated, float limit,
                            Rows input, Rows output) {
    return launch_across(activate, queue, rows, output.stride, 8, function, gated, limit, input, output);
}

/* The padding stays zero even under a logit that is NaN, for nothing else would clear it. */
static __global__ void gate(Rows values, Rows logits) {
    int row = blockIdx.x, column = own_column(8), left = values.columns - column;
    if (left <= 0)
        return;
    Eight x = load_activations(values, row, column, left), own;
    if (logits.columns == values.columns)
        own = load_activations(logits, row, column, left);
    else
        UNROLLED(i, 8) own.of[i] = load_activation(logits, row, 0);
    UNROLLED(i, 8) x.of[i] = i < left ? x.of[i] * sigmoid(own.of[i]) : 0;
    *reinterpret_cast<uint4 *>(element<uint16_t>(values, row, column)) = pack_eight(values.dtype, x);
}

cudaError_t launch_gate(const Queue *queue, int rows, Rows values, Rows logits) {
    return launch_across(gate, queue, rows, values.columns, 8, values, logits);
}

/* Rows only move up, so a thread that takes its column from the top overwrites nothing that it needs. */
static __global__ void keep_outputs(StepView step, int outputs, uint4 *rows, int width) {
    enum { TOGETHER = 16 }; /* rows whose loads overlap. None comes from above its new place */
    int column = own_column(1);
    for (int first = 0; column < width && first < outputs; first += TOGETHER) {
        int from[TOGETHER];
        uint4 moved[TOGETHER];
        UNROLLED(i, TOGETHER) from[i] = first + i < outputs ? step.output_rows[first + i] : first + i;
        UNROLLED(i, TOGETHER) if (from[i] != first + i) moved[i] = rows[(size_t)from[i] * width + column];
        UNROLLED(i, TOGETHER) if (from[i] != first + i) rows[(size_t)(first + i) * width + column] = moved[i];
    }
}

cudaError_t launch_keep_outputs(const Queue *queue, StepView step, int outputs, Rows buffer) {
    int width = buffer.stride / (buffer.dtype == DTYPE_FP32 ? 4 : 8);
    return launch_across(keep_outputs, queue, 1, width, 1, step, outputs, static_cast<uint4 *>(buffer.data),
                         width);
}

static __global__ void copy_rows(Rows input, Rows output) {
    int column = own_column(4);
    if (column < input.columns)
        store_four(output, blockIdx.x, column, load_floats(input, blockIdx.x, column));
}

cudaError_t launch_copy(const Queue *queue, int rows, Rows input, Rows output) {
    return launch_across(copy_rows, queue, rows, input.columns, 4, input, output);
}

static __global__ void join_shares(Rows shares, Rows output) {
    int row = blockIdx.x, column = own_column(4);
    if (column >= output.columns)
        return;
    int member = column / shares.columns;
    store_four(output, row, column, load_floats(shares, member * gridDim.x + row, column % shares.columns));
}

cudaError_t launch_join_shares(const Queue *queue, int rows, Rows shares, Rows output) {
    return launch_across(join_shares, queue, rows, output.columns, 4, shares, output);
}

static __global__ void shift_rows(Rows input, int lead, Rows output) {
    int row = blockIdx.x, column = own_column(1), from = column - lead;
    if (column >= output.columns)
        return;
    store_one(output, row, column, from >= 0 && from < input.columns ? load_one(input, row, from) : 0);
}

cudaError_t launch_shift(const Queue *queue, int rows, Rows input, int lead, Rows output) {
    return launch_across(shift_rows, queue, rows, output.columns, 1, input, lead, output);
}
