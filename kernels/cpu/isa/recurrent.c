/* The three rounds of a RecurOp. A prompt is stepped through token by token, as an answer is: the chunked
 * scans that other engines use for prompts round differently, and this is only a few percent of a layer's
 * work. */
#include "kernels/cpu/isa/functions.h"
#include "kernels/cpu/isa/isa.h"

/* Where each kind begins in a row of `projected`. The first three are in the same places in `work`. */
typedef struct {
    int keys, values, gates, strengths, steps;
} Sections;

static Sections sections_of(const RecurOp *op) {
    int keys = op->key_heads * op->key_size, values = op->value_heads * op->value_size;
    int strengths = 2 * keys + 2 * values;
    return (Sections){keys, 2 * keys, 2 * keys + values, strengths,
                      strengths + (op->rule == RULE_DELTA ? op->value_heads : 0)};
}

/* ---- The convolution. A slot of `recent` is [taps - 1][channels], oldest first ---- */

/* A channel's input `age` positions before a row, which may be from an earlier step. */
INLINE Lanes input_before(const RecurOp *op, const RecurrentRun *run, const Lanes *earlier, int row, int age,
                          int channel) {
    int place = row - run->rows.begin - age;
    return place >= 0 ? lanes_load(buffer_floats(op->projected, row - age) + channel)
                      : earlier[op->taps->rows - 1 + place];
}

enum { CONVOLVED_VECTORS = 16 }; /* that go through the rows together, so that memory is read in long runs */

static void convolve_vectors(const RecurOp *op, const RecurrentRun *run, int first, int end) {
    int kept = op->taps->rows - 1, all = op->work->columns;
    Lanes earlier[CONVOLVED_VECTORS][MAX_TAPS - 1];
    for (int at = first; at < end; at += LANES)
        for (int i = 0; i < kept; i++)
            earlier[(at - first) / LANES][i] =
                run->slot == NO_SLOT
                    ? lanes_set(0)
                    : lanes_load_first(buffer_floats(op->recent, run->slot) + i * all + at, all - at);

    for (int row = run->rows.begin; range_has(run->rows, row); row++) {
        for (int at = first; at < end; at += LANES) {
            const Lanes *own = earlier[(at - first) / LANES];
            Lanes sum = op->tap_biases ? lanes_load(buffer_floats(op->tap_biases, 0) + at) : lanes_set(0);
            for (int tap = 0; tap <= kept; tap++)
                sum = lanes_fma(input_before(op, run, own, row, kept - tap, at),
                                lanes_load(buffer_floats(op->taps, tap) + at), sum);
            lanes_store(buffer_floats(op->work, row) + at, silu(sum));
            for (int i = 0; run->saves[row] != NO_SLOT && i < kept; i++)
                lanes_store_first(buffer_floats(op->recent, run->saves[row]) + i * all + at,
                                  input_before(op, run, own, row, kept - 1 - i, at), all - at);
        }
    }
}

void KERNEL(convolve)(const RecurOp *op, const RecurrentRun *run, Range channels) {
    int end = channels.begin + channels.count, step = CONVOLVED_VECTORS * LANES;
    for (int first = channels.begin; first < end; first += step)
        convolve_vectors(op, run, first, MIN(first + step, end));
}

/* ---- The scan. A head's state is [strip of 16 value channels][key channel][16] ---- */

/* What one token does to one head. */
typedef struct {
    float query[MAX_RECURRENT_SIZE], key[MAX_RECURRENT_SIZE];
    float *value; /* which the output replaces */
    float decay, strength, skip;
} Update;

static void scale_to_length(const float *in, int count, float length, float *out) {
    float squares = sum_of_squares(in, count);
    float scale = isfinite(squares) ? length / sqrtf(squares + DELTA_EPSILON) : NAN;
    for (int i = 0; i < count; i++)
        out[i] = in[i] * scale;
}

static void describe_update(const RecurOp *op, int row, int head, float rate, Update *out) {
    Sections at = sections_of(op);
    int size = op->key_size, key_head = head / (op->value_heads / op->key_heads);
    const float *projected = buffer_floats(op->projected, row);
    float *work = buffer_floats(op->work, row);
    const float *query = work + key_head * size, *key = query + at.keys;
    Lanes step = softplus(lanes_set(projected[at.steps + head] + buffer_floats(op->step_biases, 0)[head]));
    out->value = work + at.values + head * op->value_size;
    out->decay = first_lane(lanes_exp(lanes_multiply(step, lanes_set(-rate))));
    if (op->rule == RULE_DELTA) {
        scale_to_length(query, size, 1 / sqrtf((float)size), out->query);
        scale_to_length(key, size, 1, out->key);
        out->strength = first_lane(sigmoid(lanes_set(projected[at.strengths + head])));
        out->skip = 0;
    } else {
        memcpy(out->query, query, (size_t)size * sizeof *query);
        memcpy(out->key, key, (size_t)size * sizeof *key);
        out->strength = first_lane(step);
        out->skip = buffer_floats(op->skips, 0)[head];
    }
}

#define FOR_STRIPS(s) UNROLLED for (int s = 0; s < strips; s++) /* NOLINT(bugprone-macro-parentheses) */

/* A channel of the value meets no other, so the strips that go together change no bit. */
enum { MOST_STRIPS = 2 };

/* Updates `strips` strips from value channel `first` on. `to` may be `from`. */
INLINE void update_strips(const RecurOp *op, const Update *update, int first, const float *from, float *to,
                          int strips) {
    int size = op->key_size;
    size_t strip = (size_t)size * LANES;
    Lanes decay = lanes_set(update->decay), written[MOST_STRIPS], sums[MOST_STRIPS], values[MOST_STRIPS];
    FOR_STRIPS(s) {
        values[s] = lanes_load_first(update->value + first + s * LANES, op->value_size - first - s * LANES);
        sums[s] = lanes_set(0);
    }
    /* The delta rule writes only what the decayed state does not already recall for the key. */
    for (int i = 0; op->rule == RULE_DELTA && i < size; i++) {
        Lanes key = lanes_set(update->key[i]);
        FOR_STRIPS(s) {
            sums[s] = lanes_fma(lanes_load(from + (size_t)s * strip + i * LANES), key, sums[s]);
        }
    }
    FOR_STRIPS(s) {
        written[s] = lanes_multiply(lanes_subtract(values[s], lanes_multiply(sums[s], decay)),
                                    lanes_set(update->strength));
        sums[s] = lanes_multiply(values[s], lanes_set(update->skip));
    }
    for (int i = 0; i < size; i++) {
        Lanes key = lanes_set(update->key[i]), query = lanes_set(update->query[i]);
        FOR_STRIPS(s) {
            size_t at = (size_t)s * strip + (size_t)i * LANES;
            Lanes state = lanes_fma(key, written[s], lanes_multiply(lanes_load(from + at), decay));
            lanes_store(to + at, state);
            sums[s] = lanes_fma(state, query, sums[s]);
        }
    }
    FOR_STRIPS(s) {
        lanes_store_first(update->value + first + s * LANES, sums[s], op->value_size - first - s * LANES);
    }
}

static void update_head(const RecurOp *op, const Update *update, const float *from, float *to) {
    for (int first = 0; first < op->value_size; first += MOST_STRIPS * LANES) {
        size_t at = (size_t)first * (size_t)op->key_size;
        if (op->value_size - first > LANES)
            update_strips(op, update, first, from + at, to + at, MOST_STRIPS);
        else
            update_strips(op, update, first, from + at, to + at, 1);
    }
}

static float *state_of(const RecurOp *op, int slot, int head) {
    return buffer_floats(op->states, slot) + head * recurrent_head_floats(op->key_size, op->value_size);
}

/* The state lives in the next slot that it will be saved to, so saving it costs no copy. */
void KERNEL(scan)(const RecurOp *op, const RecurrentRun *run, int head) {
    enum { LARGEST_EXPONENT = 88 };
    float log_rate = MIN(buffer_floats(op->log_rates, 0)[head], LARGEST_EXPONENT);
    float rate = first_lane(lanes_exp(lanes_set(log_rate)));
    int slot = run->slot; /* that has the state before the row */
    for (int row = run->rows.begin, saved_row = row; range_has(run->rows, row); row++) {
        while (saved_row < row || run->saves[saved_row] == NO_SLOT)
            saved_row++;
        float *to = state_of(op, run->saves[saved_row], head);
        if (slot == NO_SLOT)
            memset(to, 0, (size_t)recurrent_head_floats(op->key_size, op->value_size) * sizeof *to);
        Update update;
        describe_update(op, row, head, rate, &update);
        update_head(op, &update, slot == NO_SLOT ? to : state_of(op, slot, head), to);
        slot = run->saves[saved_row];
    }
}

/* ---- The output ---- */

static void multiply_by_silu(const float *in, const float *gates, int count, float *out) {
    for (int i = 0; i < count; i += LANES) {
        Lanes gate = silu(lanes_load_first(gates + i, count - i));
        lanes_store_first(out + i, lanes_multiply(lanes_load_first(in + i, count - i), gate), count - i);
    }
}

void KERNEL(gate_and_norm)(const RecurOp *op, int row) {
    Sections at = sections_of(op);
    const float *scanned = buffer_floats(op->work, row) + at.values, *weights = buffer_floats(op->norm, 0);
    const float *gates = buffer_floats(op->projected, row) + at.gates;
    float *out = buffer_floats(op->output, row);
    int all = op->output->columns, size = op->rule == RULE_DELTA ? op->value_size : all / op->key_heads;
    if (op->rule == RULE_DELTA) {
        for (int i = 0; i < all; i += size)
            KERNEL(rms_norm)(scanned + i, weights, size, op->epsilon, out + i);
        multiply_by_silu(out, gates, all, out);
        return;
    }
    multiply_by_silu(scanned, gates, all, out);
    for (int i = 0; i < all; i += size)
        KERNEL(rms_norm)(out + i, weights + i, size, op->epsilon, out + i);
}
