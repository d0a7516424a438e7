/* The two kernels of a residual with several streams. */
#include "kernels/cpu/isa/functions.h"
#include "kernels/cpu/isa/isa.h"

_Static_assert((int)MAX_STREAMS <= (int)LANES, "a number for each stream fits in a vector");

/* Divides each of the n lines of a square matrix by its sum + epsilon. */
static void divide_lines(float *matrix, int n, int line_step, int step, float epsilon) {
    for (int line = 0; line < n; line++) {
        float *first = matrix + line * line_step, sum = 0;
        for (int i = 0; i < n; i++)
            sum += first[i * step];
        for (int i = 0; i < n; i++)
            first[i * step] /= sum + epsilon;
    }
}

/* Sinkhorn's method. */
static void make_doubly_stochastic(float *matrix, Streams form) {
    int n = form.count;
    for (float *row = matrix; row < matrix + n * n; row += n) {
        float largest = row[0];
        for (int i = 1; i < n; i++)
            largest = MAX(largest, row[i]);
        lanes_store_first(row, lanes_exp(lanes_subtract(lanes_load_first(row, n), lanes_set(largest))), n);
    }
    divide_lines(matrix, n, n, 1, 0);
    for (int i = 0; i < n * n; i++)
        matrix[i] += form.epsilon;
    for (int iteration = 0; iteration < form.iterations; iteration++) {
        if (iteration > 0)
            divide_lines(matrix, n, n, 1, form.epsilon);
        divide_lines(matrix, n, 1, n, form.epsilon);
    }
}

void KERNEL(merge)(const MergeOp *op, int row) {
    int n = op->form.count, hidden = op->merged->columns;
    const float *streams = buffer_floats(op->streams, row), *biases = buffer_floats(op->biases, 0);
    float *mix = buffer_floats(op->mix, row), *merged = buffer_floats(op->merged, row);
    float inverse = inverse_root(sum_of_squares(streams, n * hidden), n * hidden, op->norm_epsilon);
    /* The n weights for reading share a scale, as do the n for writing, and the whole matrix after those. */
    for (int i = 0; i < op->mix->columns; i++)
        mix[i] = mix[i] * inverse * buffer_floats(op->scales, 0)[MIN(i / n, 2)] + biases[i];

    lanes_store_first(mix, lanes_add(sigmoid(lanes_load_first(mix, n)), lanes_set(op->form.epsilon)), n);
    if (op->mix->columns > n) {
        lanes_store_first(mix + n, lanes_multiply(sigmoid(lanes_load_first(mix + n, n)), lanes_set(2)), n);
        make_doubly_stochastic(mix + 2 * n, op->form);
    }
    for (int at = 0; at < hidden; at += LANES) {
        Lanes sum = lanes_set(0);
        for (int i = 0; i < n; i++)
            sum = lanes_fma(lanes_load_first(streams + i * hidden + at, hidden - at), lanes_set(mix[i]), sum);
        lanes_store(merged + at, sum);
    }
}

void KERNEL(spread)(const SpreadOp *op, int row) {
    int n = op->count, hidden = op->branch->columns;
    const float *branch = buffer_floats(op->branch, row);
    float *streams = buffer_floats(op->streams, row);
    if (!op->mix) {
        for (int i = 0; i < n; i++)
            memcpy(streams + i * hidden, branch, (size_t)hidden * sizeof *branch);
        return;
    }
    const float *weights = buffer_floats(op->mix, row) + n, *matrix = weights + n;
    for (int at = 0; at < hidden; at += LANES) {
        Lanes before[MAX_STREAMS];
        for (int i = 0; i < n; i++)
            before[i] = lanes_load_first(streams + i * hidden + at, hidden - at);
        for (int j = 0; j < n; j++) {
            Lanes sum = lanes_multiply(lanes_load(branch + at), lanes_set(weights[j]));
            for (int i = 0; i < n; i++)
                sum = lanes_fma(before[i], lanes_set(matrix[i * n + j]), sum);
            lanes_store_first(streams + j * hidden + at, sum, hidden - at);
        }
    }
}
