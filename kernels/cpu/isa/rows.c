/* The kernels that work on one row at a time. */
#include "kernels/cpu/isa/functions.h"
#include "kernels/cpu/isa/isa.h"

static void add_floats(float *restrict sums, const float *restrict terms, int count, float multiplier) {
    for (int i = 0; i < count; i++)
        sums[i] += terms[i] * multiplier;
}

void KERNEL(add)(const AddOp *op, int row, int position) {
    int count = op->residual->columns;
    float *residual = buffer_floats(op->residual, row), multiplier = multiplier_or_one(op->multiplier);
    if (op->overwrite)
        memset(residual, 0, (size_t)count * sizeof *residual);
    if (op->partial->kind == BUFFER_PARTIAL) {
        const double *partial = buffer_doubles(op->partial, row);
        for (int i = 0; i < count; i++)
            residual[i] += (float)partial[i] * multiplier;
    } else {
        add_floats(residual, buffer_floats(op->partial, row), count, multiplier);
    }
    for (size_t b = 0; b < COUNT_OF(op->biases); b++)
        if (op->biases[b])
            add_floats(residual, buffer_floats(op->biases[b], 0), count, multiplier);
    if (op->positions)
        add_floats(residual, buffer_floats(op->positions, position), count, 1);
}

/* An infinity gives NaN, so that a cap cannot hide an overflow. */
INLINE Lanes hyperbolic_tangent(Lanes x) {
    Lanes small = lanes_exp(lanes_multiply(lanes_magnitude(x), lanes_set(-2))), one = lanes_set(1);
    Lanes size = lanes_divide(lanes_subtract(one, small), lanes_add(one, small));
    return lanes_add(lanes_if_less(x, lanes_set(0), lanes_negate(size), size), lanes_subtract(x, x));
}

void KERNEL(scale)(const ScaleOp *op, int row) {
    float *values = buffer_floats(op->values, row);
    Lanes factor = lanes_set(multiplier_or_one(op->multiplier) * (op->by ? *buffer_floats(op->by, 0) : 1));
    Lanes cap = lanes_set(op->cap);
    for (int i = 0; i < op->values->columns; i += LANES) {
        Lanes x = lanes_multiply(lanes_load(values + i), factor);
        lanes_store(values + i,
                    op->cap != 0 ? lanes_multiply(hyperbolic_tangent(lanes_divide(x, cap)), cap) : x);
    }
}

static void scale_and_weigh(const float *in, float scale, const float *weight, int count, float *out) {
    for (int i = 0; weight && i < count; i++)
        out[i] = in[i] * scale * weight[i];
    for (int i = 0; !weight && i < count; i++)
        out[i] = in[i] * scale;
}

void KERNEL(rms_norm)(const float *in, const float *weight, int count, float epsilon, float *out) {
    scale_and_weigh(in, inverse_root(sum_of_squares(in, count), count, epsilon), weight, count, out);
}

void KERNEL(square_heads)(const WideNormOp *op, int row) {
    const float *queries = buffer_floats(op->qkv, row), *keys = queries + op->heads.count * op->head_size;
    double *squares = buffer_doubles(op->squares, row);
    memset(squares, 0, (size_t)op->squares->columns * sizeof *squares);
    for (int h = 0; h < op->heads.count; h++)
        squares[op->heads.begin + h] = sum_of_squares(queries + h * op->head_size, op->head_size);
    for (int h = op->copies_first_kv_head; h < op->kv_heads.count; h++)
        squares[op->all_heads + op->kv_heads.begin + h] =
            sum_of_squares(keys + h * op->head_size, op->head_size);
}

/* `values` are the rank's channels of `heads` heads, whose sums of squares are given. */
static void norm_across(const WideNormOp *op, const double *squares, int heads, const Buffer *weight,
                        float *values) {
    double total = 0;
    for (int h = 0; h < heads; h++)
        total += squares[h];
    float scale = inverse_root((float)total, heads * op->head_size, op->epsilon);
    scale_and_weigh(values, scale, buffer_floats(weight, 0), weight->columns, values);
}

void KERNEL(norm_heads)(const WideNormOp *op, int row) {
    float *queries = buffer_floats(op->qkv, row), *keys = queries + op->heads.count * op->head_size;
    const double *squares = buffer_doubles(op->squares, row);
    norm_across(op, squares, op->all_heads, op->query_norm, queries);
    norm_across(op, squares + op->all_heads, op->all_kv_heads, op->key_norm, keys);
}

void KERNEL(normalize)(NormKind kind, const float *in, const Buffer *weight, const Buffer *bias, int count,
                       float epsilon, float *out) {
    if (kind == NORM_LAYER) {
        Lanes sum = lanes_set(0);
        for (int i = 0; i < count; i += LANES)
            sum = lanes_add(sum, lanes_load_first(in + i, count - i));
        float mean = lanes_sum(sum) / (float)count;
        for (int i = 0; i < count; i++)
            out[i] = in[i] - mean;
        in = out;
    }
    KERNEL(rms_norm)(in, weight ? buffer_floats(weight, 0) : NULL, count, epsilon, out);
    if (bias)
        add_floats(out, buffer_floats(bias, 0), count, 1);
}

void KERNEL(norm)(const NormOp *op, int row) {
    const float *in = buffer_floats(op->input, row);
    float *out = buffer_floats(op->output, row);
    KERNEL(normalize)(op->kind, in, op->weight, op->bias, op->input->columns, op->epsilon, out);
}

void KERNEL(rotate)(float *head, const float *angles, int pairs, RotaryPairing pairing, float direction) {
    const float *cosines = angles, *sines = angles + pairs;
    if (pairing == ROTARY_ADJACENT) {
        for (int i = 0; i < pairs; i++) {
            float x = head[2 * i], y = head[2 * i + 1];
            head[2 * i] = x * cosines[i] - y * (sines[i] * direction);
            head[2 * i + 1] = y * cosines[i] + x * (sines[i] * direction);
        }
        return;
    }
    for (int i = 0; i < pairs; i++) {
        float x = head[i], y = head[pairs + i];
        head[i] = x * cosines[i] - y * (sines[i] * direction);
        head[pairs + i] = y * cosines[i] + x * (sines[i] * direction);
    }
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
        return silu(x);
    if (function == ACTIVATION_OSS)
        return lanes_multiply(x, sigmoid(lanes_multiply(x, lanes_set(OSS_SLOPE))));
    if (function == ACTIVATION_GELU_ERF)
        return lanes_multiply(x, cumulative(x));
    if (function == ACTIVATION_RELU)
        return lanes_max(lanes_set(0), x);
    if (function == ACTIVATION_RELU_SQUARED)
        return lanes_multiply(lanes_max(lanes_set(0), x), lanes_max(lanes_set(0), x));
    /* (1 + tanh u) / 2 is the sigmoid of 2u */
    Lanes cubic = lanes_fma(lanes_multiply(lanes_multiply(x, x), lanes_set(0.044715f)), x, x);
    return lanes_multiply(x, sigmoid(lanes_multiply(cubic, lanes_set((float)(M_2_SQRTPI * M_SQRT2)))));
}

/* Each of these keeps a NaN. */
INLINE Lanes at_most(Lanes x, Lanes limit) {
    return lanes_if_less(limit, x, limit, x);
}

INLINE Lanes at_least(Lanes x, Lanes limit) {
    return lanes_if_less(x, limit, limit, x);
}

INLINE Lanes apply_gate(const ActivateOp *op, Lanes gate, Lanes up) {
    if (op->limit != 0) {
        gate = at_most(gate, lanes_set(op->limit));
        up = at_least(at_most(up, lanes_set(op->limit)), lanes_set(-op->limit));
    }
    if (op->function == ACTIVATION_OSS)
        up = lanes_add(up, lanes_set(1));
    return lanes_multiply(apply(op->function, gate), up);
}

void KERNEL(activate)(const ActivateOp *op, int row) {
    int count = op->output->columns;
    const float *in = buffer_floats(op->input, row);
    float *out = buffer_floats(op->output, row);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_load_first(in + i, count - i);
        lanes_store(out + i, op->gated ? apply_gate(op, x, lanes_load_first(in + count + i, count - i))
                                       : apply(op->function, x));
    }
}

void KERNEL(gate)(const GateOp *op, int row) {
    float *values = buffer_floats(op->values, row);
    const float *logits = buffer_floats(op->logits, row);
    bool one_for_all = op->logits->columns == 1;
    for (int i = 0; i < op->values->columns; i += LANES) {
        Lanes logit = one_for_all ? lanes_set(logits[0]) : lanes_load(logits + i);
        lanes_store(values + i, lanes_multiply(lanes_load(values + i), sigmoid(logit)));
    }
}

void KERNEL(softpluses)(const float *values, int count, float scale, float *out) {
    for (int i = 0; i < count; i += LANES)
        lanes_store(out + i, softplus(lanes_multiply(lanes_load(values + i), lanes_set(scale))));
}

void KERNEL(sigmoids)(const float *values, int count, float scale, float *out) {
    for (int i = 0; i < count; i += LANES)
        lanes_store(out + i, sigmoid(lanes_multiply(lanes_load(values + i), lanes_set(scale))));
}

/* The 16 values at `at`, with `padding` in place of those from `count` on. */
INLINE Lanes load_padded(const float *values, int at, int count, Lanes padding) {
    Lanes x = lanes_load(values + at);
    return at + LANES <= count ? x : lanes_if_less(lanes_count_from(at - count), lanes_set(0), x, padding);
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

INLINE Lanes store_exponential(const float *values, int at, int count, float shift, float scale, float *out) {
    Lanes x = lanes_subtract(load_padded(values, at, count, lanes_set(-INFINITY)), lanes_set(shift));
    Lanes power = lanes_exp(lanes_multiply(x, lanes_set(scale)));
    lanes_store(out + at, power);
    return power;
}

double KERNEL(exponentials)(const float *values, int count, float shift, float scale, float *out) {
    double sums[LANES] = {0}, total = 0;
    for (int i = 0; i < count; i += LANES)
        lanes_add_to_doubles(sums, store_exponential(values, i, count, shift, scale, out));
    for (int i = 0; i < LANES; i++)
        total += sums[i];
    return total;
}

WeightSum KERNEL(weigh)(const float *values, int count, float shift, float scale, float *out) {
    /* Adding and subtracting these rounds to multiples of 2^-19, 2^-39 and 2^-59. Even floats add 32 such
     * pieces exactly. */
    static const float ROUNDERS[WEIGHT_PIECES] = {0x1.8p4f, 0x1.8p-16f, 0x1.8p-36f};
    enum { BLOCK = 32 * LANES };
    double sums[WEIGHT_PIECES][LANES] = {0};
    for (int begin = 0; begin < count; begin += BLOCK) {
        int end = MIN(begin + BLOCK, count);
        for (int i = begin; i < end; i += LANES)
            store_exponential(values, i, count, shift, scale, out);
        Lanes of_block[WEIGHT_PIECES] = {lanes_set(0), lanes_set(0), lanes_set(0)};
        for (int i = begin; i < end; i += LANES) {
            Lanes rest = lanes_load(out + i);
            UNROLLED for (int p = 0; p < WEIGHT_PIECES; p++) {
                Lanes piece = lanes_subtract(lanes_add(rest, lanes_set(ROUNDERS[p])), lanes_set(ROUNDERS[p]));
                of_block[p] = lanes_add(of_block[p], piece);
                rest = lanes_subtract(rest, piece);
            }
        }
        UNROLLED for (int p = 0; p < WEIGHT_PIECES; p++) lanes_add_to_doubles(sums[p], of_block[p]);
    }
    WeightSum sum = {0};
    for (int i = 0; i < WEIGHT_PIECES * LANES; i++)
        sum.pieces[i / LANES] += sums[i / LANES][i % LANES];
    return sum;
}

float KERNEL(sum_below)(const float *values, int count, float limit) {
    Lanes sums = lanes_set(0);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_load(values + i);
        sums = lanes_add(sums, lanes_if_less(x, lanes_set(limit), x, lanes_set(0)));
    }
    return lanes_sum(sums);
}
