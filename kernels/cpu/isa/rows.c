/* The kernels that work on one row at a time. */
#include "kernels/cpu/isa/isa.h"

static void add_floats(float *restrict sums, const float *restrict terms, int count) {
    for (int i = 0; i < count; i++)
        sums[i] += terms[i];
}

void KERNEL(add)(const AddOp *op, int row, int position) {
    int count = op->residual->columns;
    float *residual = buffer_floats(op->residual, row);
    const double *partial = buffer_doubles(op->partial, row);
    if (op->overwrite)
        memset(residual, 0, (size_t)count * sizeof *residual);
    for (int i = 0; i < count; i++)
        residual[i] += (float)partial[i];
    for (size_t b = 0; b < COUNT_OF(op->biases); b++)
        if (op->biases[b])
            add_floats(residual, buffer_floats(op->biases[b], 0), count);
    if (op->positions)
        add_floats(residual, buffer_floats(op->positions, position), count);
}

void KERNEL(rms_norm)(const float *in, const float *weight, int count, float epsilon, float *out) {
    Lanes squares = lanes_set(0);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_load_first(in + i, count - i);
        squares = lanes_fma(x, x, squares);
    }
    float mean_square = lanes_sum(squares) / (float)count;
    float scale = isfinite(mean_square) ? 1 / sqrtf(mean_square + epsilon) : NAN;
    for (int i = 0; i < count; i++)
        out[i] = in[i] * scale * weight[i];
}

void KERNEL(norm)(const NormOp *op, int row) {
    int count = op->input->columns;
    const float *in = buffer_floats(op->input, row);
    float *out = buffer_floats(op->output, row);
    if (op->kind == NORM_LAYER) {
        Lanes sum = lanes_set(0);
        for (int i = 0; i < count; i += LANES)
            sum = lanes_add(sum, lanes_load_first(in + i, count - i));
        float mean = lanes_sum(sum) / (float)count;
        for (int i = 0; i < count; i++)
            out[i] = in[i] - mean;
        in = out;
    }
    KERNEL(rms_norm)(in, buffer_floats(op->weight, 0), count, op->epsilon, out);
    if (op->bias)
        add_floats(out, buffer_floats(op->bias, 0), count);
}

INLINE Lanes sigmoid(Lanes x) {
    Lanes small = lanes_exp(lanes_negate(lanes_magnitude(x))), one = lanes_set(1);
    return lanes_divide(lanes_if_less(x, lanes_set(0), small, one), lanes_add(one, small));
}

/* The normal distribution's, within 1e-7, by Abramowitz and Stegun's formula 7.1.26 for erf. */
INLINE Lanes cumulative(Lanes x) {
    static const float SERIES[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0};
    Lanes z = lanes_multiply(lanes_magnitude(x), lanes_set((float)M_SQRT1_2)), one = lanes_set(1);
    Lanes t = lanes_divide(one, lanes_fma(z, lanes_set(0.3275911f), one));
    Lanes bell = lanes_multiply(lanes_exp(lanes_negate(lanes_multiply(z, z))), lanes_set(0.5f));
    Lanes tail = lanes_multiply(lanes_polynomial(t, SERIES, COUNT_OF(SERIES)), bell);
    return lanes_if_less(x, lanes_set(0), tail, lanes_subtract(one, tail));
}

INLINE Lanes apply(Activation function, Lanes x) {
    if (function == ACTIVATION_SILU)
        return lanes_multiply(x, sigmoid(x));
    if (function == ACTIVATION_GELU_ERF)
        return lanes_multiply(x, cumulative(x));
    if (function == ACTIVATION_RELU)
        return lanes_max(lanes_set(0), x);
    /* (1 + tanh u) / 2 is the sigmoid of 2u */
    Lanes cubic = lanes_fma(lanes_multiply(lanes_multiply(x, x), lanes_set(0.044715f)), x, x);
    return lanes_multiply(x, sigmoid(lanes_multiply(cubic, lanes_set((float)(M_2_SQRTPI * M_SQRT2)))));
}

void KERNEL(activate)(const ActivateOp *op, int row) {
    int count = op->output->columns;
    const float *in = buffer_floats(op->input, row);
    float *out = buffer_floats(op->output, row);
    for (int i = 0; i < count; i += LANES) {
        Lanes y = apply(op->function, lanes_load_first(in + i, count - i));
        if (op->gated)
            y = lanes_multiply(y, lanes_load_first(in + count + i, count - i));
        lanes_store(out + i, y);
    }
}

/* The 16 values at `at`, with `padding` in place of those from `count` on. */
INLINE Lanes load_padded(const float *values, int at, int count, Lanes padding) {
    return lanes_if_less(lanes_count_from(at - count), lanes_set(0), lanes_load(values + at), padding);
}

float KERNEL(maximum)(const float *values, int count) {
    Lanes first = lanes_set(values[0]), largest = first, zero_if_finite = lanes_set(0);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = load_padded(values, i, count, first);
        largest = lanes_max(largest, x);
        zero_if_finite = lanes_add(zero_if_finite, lanes_subtract(x, x));
    }
    return lanes_largest(largest) + lanes_sum(zero_if_finite);
}

double KERNEL(exponentials)(const float *values, int count, float shift, float scale, float *out) {
    double sums[LANES] = {0}, total = 0;
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_subtract(load_padded(values, i, count, lanes_set(-INFINITY)), lanes_set(shift));
        Lanes power = lanes_exp(lanes_multiply(x, lanes_set(scale)));
        lanes_store(out + i, power);
        lanes_add_to_doubles(sums, power);
    }
    for (int i = 0; i < LANES; i++)
        total += sums[i];
    return total;
}

float KERNEL(sum_below)(const float *values, int count, float limit) {
    Lanes sums = lanes_set(0);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_load(values + i);
        sums = lanes_add(sums, lanes_if_less(x, lanes_set(limit), x, lanes_set(0)));
    }
    return lanes_sum(sums);
}
