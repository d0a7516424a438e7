/* The three rounds of a RecurOp: the convolution, the scan, and the gated norm. Only the scan goes through a
 * prompt token by token, and it keeps the state in registers meanwhile. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/mixer_kernels.h"

enum { THREADS = 128, WARPS = THREADS / WARP, NORM_THREADS = 256 };

/* Where each kind begins in a row of `projected`. The first two are in the same places in `work`. */
struct Sections {
    int keys, values, gates, strengths, steps;
};

DEVICE Sections sections_of(const Recurrence &op) {
    int keys = op.key_heads * op.key_size, values = op.value_heads * op.value_size;
    int strengths = 2 * keys + 2 * values;
    return {keys, 2 * keys, 2 * keys + values, strengths,
            strengths + (op.rule == RULE_DELTA ? op.value_heads : 0)};
}

/* ---- The convolution. A slot of `recent` is [taps - 1][channels], oldest first ---- */

/* A thread takes one channel through one run. The first run of a sequence reads the slot that it starts from,
 * so that run also makes any save to that slot, even one that belongs to a later run's row. A sequence with
 * drafts has a run for each row, and the first takes them all. */
static __global__ void __launch_bounds__(THREADS) convolve(StepView step, const Recurrence op) {
    static_assert((int)MAX_TAPS <= (int)RUN_ROWS, "only a sequence's first run reaches into an earlier step");
    int channel = blockIdx.y * THREADS + threadIdx.x, channels = op.work.columns, kept = op.tap_count - 1;
    if (channel >= channels)
        return;
    Range run = step.runs[blockIdx.x];
    StepSequence sequence = step.sequences[step.rows[run.begin].sequence];
    bool is_first = run.begin == sequence.rows.begin;
    if (sequence.rows.count <= RUN_ROWS) {
        if (!is_first)
            return;
        run = sequence.rows;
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
            inputs[age] = load_activation(op.projected, run.begin - age, channel);
        else if (sequence.slot != NO_SLOT)
            inputs[age] = *remembered(sequence.slot, age);
    }
    float bias = op.tap_biases.data ? *element<float>(op.tap_biases, 0, channel) : 0;

    enum { AHEAD = 4 }; /* rows that are loaded together */
    for (int first = run.begin, end = run.begin + run.count; first < end; first += AHEAD) {
        float coming[AHEAD];
        int saves[AHEAD];
        UNROLLED(i, AHEAD) {
            int row = min(first + i, end - 1);
            coming[i] = load_activation(op.projected, row, channel);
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
    if (is_first && sequence.overwriting_row >= run.begin + run.count)
        for (int age = 1; age <= kept; age++)
            *remembered(sequence.slot, age) =
                load_activation(op.projected, sequence.overwriting_row + 1 - age, channel);
}

cudaError_t launch_convolve(const Queue *queue, StepView step, int runs, const Recurrence *op) {
    convolve<<<dim3(runs, CEIL_DIV(op->work.columns, THREADS)), THREADS, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}

/* ---- The scan ----
 *
 * No channel of a value meets another, so a head's state is [strip of 8 value channels][key channel][8], and
 * a warp owns a strip. A lane has two of its channels, for every eighth channel of the key. */

enum {
    STRIP = 8,
    KEY_LANES = 8,
    BLOCK_CHANNELS = WARPS * STRIP,
    WARP_TOKENS = 4,
    TILE_TOKENS = WARPS * WARP_TOKENS,
};
static_assert((int)BLOCK_CHANNELS == (int)WARP && PANEL_ROWS % STRIP == 0);

struct Scalars {
    float decay, strength;
    int save;
};

/* What some tokens do to a block's part of a head, whose keys have up to SIZE channels. In each 32 of those,
 * a lane's four are neighbours. */
template <int SIZE> struct Updates {
    alignas(16) float queries[TILE_TOKENS][SIZE], keys[TILE_TOKENS][SIZE];
    float values[TILE_TOKENS][BLOCK_CHANNELS];
    Scalars scalars[TILE_TOKENS];
};

/* A warp's share of those on their way, in registers. Lane t has the scalars of its token t. */
template <int SIZE> struct Fetched {
    float queries[WARP_TOKENS][SIZE / WARP], keys[WARP_TOKENS][SIZE / WARP], values[WARP_TOKENS];
    uint16_t step, strength;
    int save;
};

template <int SIZE>
DEVICE void fetch(Fetched<SIZE> &out, const StepView &step, const Recurrence &op, int head, int first,
                  int end) {
    Sections at = sections_of(op);
    int lane = threadIdx.x % WARP, channel = blockIdx.z * BLOCK_CHANNELS + lane;
    int query = head / (op.value_heads / op.key_heads) * op.key_size;
    first += threadIdx.x / WARP * WARP_TOKENS;
    UNROLLED(t, WARP_TOKENS) {
        if (first + t >= end)
            break;
        const float *work = element<float>(op.work, first + t, 0);
        UNROLLED(i, SIZE / WARP) {
            int own = i * WARP + lane;
            out.queries[t][i] = own < op.key_size ? work[query + own] : 0;
            out.keys[t][i] = own < op.key_size ? work[at.keys + query + own] : 0;
        }
        out.values[t] = channel < op.value_size ? work[at.values + head * op.value_size + channel] : 0;
    }
    if (lane < WARP_TOKENS && first + lane < end) {
        out.step = *element<uint16_t>(op.projected, first + lane, at.steps + head);
        out.strength = *element<uint16_t>(op.projected, first + lane, at.strengths + head);
        out.save = step.rows[first + lane].save;
    }
}

template <int COUNT> DEVICE float inverse_length(const float (&own)[COUNT]) {
    float squares = 0;
    UNROLLED(i, COUNT) squares += own[i] * own[i];
    return inverse_root(lanes_reduce<WARP>(squares, Sum()), 1, DELTA_EPSILON);
}

template <int SIZE>
DEVICE void stage(Updates<SIZE> &out, const Fetched<SIZE> &in, const Recurrence &op, float rate,
                  float step_bias, int tokens) {
    int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * WARP_TOKENS;
    int place = lane % KEY_LANES * 4 + lane / KEY_LANES;
    bool delta = op.rule == RULE_DELTA;
    UNROLLED(t, WARP_TOKENS) {
        if (first + t >= tokens)
            break;
        float of_query = delta ? inverse_length(in.queries[t]) * rsqrtf(op.key_size) : 1;
        float of_key = delta ? inverse_length(in.keys[t]) : 1;
        UNROLLED(i, SIZE / WARP) {
            out.queries[first + t][i * WARP + place] = in.queries[t][i] * of_query;
            out.keys[first + t][i * WARP + place] = in.keys[t][i] * of_key;
        }
        out.values[first + t][lane] = in.values[t];
    }
    if (lane < WARP_TOKENS && first + lane < tokens) {
        float step = softplus(unpack(op.projected.dtype, in.step).x + step_bias);
        float strength = delta ? sigmoid(unpack(op.projected.dtype, in.strength).x) : step;
        out.scalars[first + lane] = {expf(-rate * step), strength, in.save};
    }
}

template <int KEYS> DEVICE void load_own(const float *vector, float (&own)[KEYS]) {
    UNROLLED(i, KEYS / 4) {
        float4 four = reinterpret_cast<const float4 *>(vector)[i * KEY_LANES + threadIdx.x % KEY_LANES];
        own[4 * i] = four.x, own[4 * i + 1] = four.y, own[4 * i + 2] = four.z, own[4 * i + 3] = four.w;
    }
}

/* The lane's two channels of Sᵀ × vector. Four sums each keep the chain of dependent additions short. */
template <int KEYS> DEVICE float2 recall(const float2 (&state)[KEYS], const float (&vector)[KEYS]) {
    float x[4] = {}, y[4] = {};
    UNROLLED(i, KEYS) x[i % 4] += state[i].x * vector[i], y[i % 4] += state[i].y * vector[i];
    return make_float2(lanes_reduce<KEY_LANES>((x[0] + x[1]) + (x[2] + x[3]), Sum()),
                       lanes_reduce<KEY_LANES>((y[0] + y[1]) + (y[2] + y[3]), Sum()));
}

/* Returns the lane's two channels of the output. `pair` says which of the block's they are. */
template <int SIZE, int KEYS>
DEVICE float2 update(float2 (&state)[KEYS], const Updates<SIZE> &updates, int token, int pair,
                     RecurrentRule rule, float skip) {
    float key[KEYS], query[KEYS];
    load_own(updates.keys[token], key);
    load_own(updates.queries[token], query);
    float2 value = reinterpret_cast<const float2 *>(updates.values[token])[pair];
    float decay = updates.scalars[token].decay, strength = updates.scalars[token].strength;
    /* The delta rule writes only what the decayed state does not already recall for the key. */
    float2 known = rule == RULE_DELTA ? recall(state, key) : float2{};
    float2 written = {(value.x - known.x * decay) * strength, (value.y - known.y * decay) * strength};
    UNROLLED(i, KEYS) {
        state[i] = {state[i].x * decay + key[i] * written.x, state[i].y * decay + key[i] * written.y};
    }
    float2 output = recall(state, query);
    return {output.x + skip * value.x, output.y + skip * value.y};
}

/* The grid is [sequence][head][BLOCK_CHANNELS of the value]. While a block goes through one tile of tokens,
 * the next is on its way to registers. A head's output replaces its value in `work`. */
template <int SIZE>
static __global__ void __launch_bounds__(THREADS) scan(StepView step, const Recurrence op) {
    constexpr int KEYS = SIZE / KEY_LANES;
    constexpr float LARGEST_EXPONENT = 88;
    __shared__ Updates<SIZE> updates;
    StepSequence sequence = step.sequences[blockIdx.x];
    if (sequence.rows.count == 0)
        return;
    int head = blockIdx.y, end = sequence.rows.begin + sequence.rows.count;
    int key_lane = threadIdx.x % KEY_LANES, pair = threadIdx.x / KEY_LANES;
    int channel = blockIdx.z * BLOCK_CHANNELS + 2 * pair, strip_begin = channel / STRIP * STRIP;
    bool has_strip = strip_begin < op.value_size;
    auto stored = [&](int slot, int i) {
        int strip = (head * ROUND_UP(op.value_size, PANEL_ROWS) + strip_begin) * op.key_size;
        return reinterpret_cast<float2 *>(
            element<float>(op.states, slot, strip + (i * KEY_LANES + key_lane) * STRIP + channel % STRIP));
    };
#define OWN_KEYS(i) UNROLLED(i, KEYS) if (i * KEY_LANES + key_lane < op.key_size)

    Fetched<SIZE> fetched = {};
    fetch(fetched, step, op, head, sequence.rows.begin, end);
    float2 state[KEYS] = {};
    if (has_strip && sequence.slot != NO_SLOT)
        OWN_KEYS(i) state[i] = *stored(sequence.slot, i);
    float rate = expf(fminf(*element<float>(op.log_rates, 0, head), LARGEST_EXPONENT));
    float step_bias = *element<float>(op.step_biases, 0, head);
    float skip = op.rule == RULE_MAMBA ? *element<float>(op.skips, 0, head) : 0;
    int output_column = sections_of(op).values + head * op.value_size + channel + key_lane;

    for (int first = sequence.rows.begin; first < end; first += TILE_TOKENS) {
        int tokens = min(end - first, TILE_TOKENS);
        stage(updates, fetched, op, rate, step_bias, tokens);
        __syncthreads();
        fetch(fetched, step, op, head, first + TILE_TOKENS, end);
        for (int token = 0; has_strip && token < tokens; token++) {
            float2 output = update(state, updates, token, pair, op.rule, skip);
            if (key_lane < 2 && channel + key_lane < op.value_size)
                *element<float>(op.work, first + token, output_column) = key_lane ? output.y : output.x;
            int save = updates.scalars[token].save;
            if (save != NO_SLOT)
                OWN_KEYS(i) * stored(save, i) = state[i];
        }
        __syncthreads();
    }
#undef OWN_KEYS
}

cudaError_t launch_scan(const Queue *queue, StepView step, int sequences, const Recurrence *op) {
    auto kernel = op->key_size <= 32 ? scan<32> : op->key_size <= 128 ? scan<128> : scan<MAX_RECURRENT_SIZE>;
    dim3 grid(sequences, op->value_heads, CEIL_DIV(op->value_size, BLOCK_CHANNELS));
    kernel<<<grid, THREADS, 0, queue->stream>>>(step, *op);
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
    auto gate = [&](int i) { return silu(load_activation(op.projected, row, at.gates + first + i)); };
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
