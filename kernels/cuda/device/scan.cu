/* A RecurOp's scan, which takes a sequence's tokens in order and keeps the state in registers meanwhile.
 * While a block goes through one tile of tokens, the next is on its way. A head's output replaces its value
 * in `work`.
 *
 * No channel of a value meets another, so a head's state is [strip of 8 value channels][key channel][8], and
 * each warp has some channels to itself. In both kernels the grid is [sequence][head][a block's channels]. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/sections.cuh"

enum {
    THREADS = 128,
    WARPS = THREADS / WARP,
    STRIP = 8,
    WARP_TOKENS = 4,
    TILE_TOKENS = WARPS * WARP_TOKENS,
    /* The channels of a block whose warps have a strip each, and of one whose warps have a channel each. */
    WIDE = WARPS * STRIP,
    NARROW = WARPS,
    KEY_LANES = 8, /* that share a channel in a wide block */
};
static_assert((int)WIDE == (int)WARP && PANEL_ROWS % STRIP == 0);

struct Scalars {
    float decay, strength;
    int save;
};

/* What some tokens do to a block's part of a head, whose keys have up to SIZE channels. In each 32 of those,
 * a wide block's lane has four neighbours. */
template <int SIZE, int CHANNELS> struct Updates {
    alignas(16) float queries[TILE_TOKENS][SIZE], keys[TILE_TOKENS][SIZE];
    float values[TILE_TOKENS][CHANNELS];
    float overlaps[TILE_TOKENS][WARP_TOKENS]; /* if narrow: its key times each earlier one of its four */
    Scalars scalars[TILE_TOKENS];
};

/* A warp's share of those on their way, in registers. Lane t has the scalars of its token t. */
template <int SIZE> struct Fetched {
    float queries[WARP_TOKENS][SIZE / WARP], keys[WARP_TOKENS][SIZE / WARP], values[WARP_TOKENS];
    float step, strength;
    int save;
};

template <int CHANNELS, int SIZE>
DEVICE void fetch(Fetched<SIZE> &out, const StepView &step, const Recurrence &op, int head, int first,
                  int end) {
    Sections at = sections_of(op);
    int lane = threadIdx.x % WARP, channel = blockIdx.z * CHANNELS + lane;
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
        out.values[t] =
            lane < CHANNELS && channel < op.value_size ? work[at.values + head * op.value_size + channel] : 0;
    }
    if (lane < WARP_TOKENS && first + lane < end) {
        out.step = *element<float>(op.projected, first + lane, at.steps + head);
        out.strength = *element<float>(op.projected, first + lane, at.strengths + head);
        out.save = step.rows[first + lane].save;
    }
}

template <int COUNT> DEVICE float inverse_length(const float (&own)[COUNT]) {
    float squares = 0;
    UNROLLED(i, COUNT) squares += own[i] * own[i];
    return inverse_root(lanes_reduce<WARP>(squares, Sum()), 1, DELTA_EPSILON);
}

/* What is fixed for a head. */
struct Rates {
    float rate, step_bias, skip;
};

DEVICE Rates rates_of(const Recurrence &op, int head) {
    constexpr float LARGEST_EXPONENT = 88;
    return {expf(fminf(*element<float>(op.log_rates, 0, head), LARGEST_EXPONENT)),
            *element<float>(op.step_biases, 0, head),
            op.rule == RULE_MAMBA ? *element<float>(op.skips, 0, head) : 0};
}

DEVICE float *stored(const Recurrence &op, int slot, int head, int key, int channel) {
    int strip = (head * ROUND_UP(op.value_size, PANEL_ROWS) + channel / STRIP * STRIP) * op.key_size;
    return element<float>(op.states, slot, strip + key * STRIP + channel % STRIP);
}

/* Past the tile's `tokens`, a warp stages leftovers that are never saved. */
template <int SIZE, int CHANNELS>
DEVICE void stage(Updates<SIZE, CHANNELS> &out, const Fetched<SIZE> &in, const Recurrence &op, Rates rates,
                  int tokens) {
    int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * WARP_TOKENS;
    int place = CHANNELS == WIDE ? lane % KEY_LANES * 4 + lane / KEY_LANES : lane;
    bool delta = op.rule == RULE_DELTA;
    float of_keys[WARP_TOKENS];
    UNROLLED(t, WARP_TOKENS) {
        if (CHANNELS == WIDE && first + t >= tokens)
            break;
        float of_query = delta ? inverse_length(in.queries[t]) * rsqrtf(op.key_size) : 1;
        of_keys[t] = delta ? inverse_length(in.keys[t]) : 1;
        UNROLLED(i, SIZE / WARP) {
            out.queries[first + t][i * WARP + place] = in.queries[t][i] * of_query;
            out.keys[first + t][i * WARP + place] = in.keys[t][i] * of_keys[t];
        }
        if (lane < CHANNELS)
            out.values[first + t][lane] = in.values[t];
    }
    if constexpr (CHANNELS == NARROW)
        UNROLLED(t, WARP_TOKENS) {
            float overlap = 0;
            UNROLLED(earlier, t) {
                float product = 0;
                UNROLLED(i, SIZE / WARP) product += in.keys[t][i] * in.keys[earlier][i];
                product = lanes_reduce<WARP>(product, Sum()) * of_keys[t] * of_keys[earlier];
                overlap = delta && lane == earlier ? product : overlap;
            }
            if (lane < WARP_TOKENS)
                out.overlaps[first + t][lane] = overlap;
        }
    if (lane < WARP_TOKENS) {
        float step = softplus(in.step + rates.step_bias);
        float strength = delta ? sigmoid(in.strength) : step;
        out.scalars[first + lane] = {expf(-rates.rate * step), strength,
                                     first + lane < tokens ? in.save : NO_SLOT};
    }
}

/* ---- Wide blocks, which move the state in whole lines. A lane has two channels of its warp's strip, for
 * every eighth channel of the key ---- */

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
DEVICE float2 update(float2 (&state)[KEYS], const Updates<SIZE, WIDE> &updates, int token, int pair,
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

/* It leaves out the sequences that have more than `most_rows`. */
template <int SIZE>
static __global__ void __launch_bounds__(THREADS)
    scan_wide(StepView step, const Recurrence op, int most_rows) {
    constexpr int KEYS = SIZE / KEY_LANES;
    __shared__ Updates<SIZE, WIDE> updates;
    StepSequence sequence = step.sequences[blockIdx.x];
    if (sequence.rows.count == 0 || sequence.rows.count > most_rows)
        return;
    int head = blockIdx.y, end = sequence.rows.begin + sequence.rows.count;
    int key_lane = threadIdx.x % KEY_LANES, pair = threadIdx.x / KEY_LANES,
        channel = blockIdx.z * WIDE + 2 * pair;
    bool has_strip = channel / STRIP * STRIP < op.value_size;
    auto own = [&](int slot, int i) {
        return reinterpret_cast<float2 *>(stored(op, slot, head, i * KEY_LANES + key_lane, channel));
    };
#define OWN_KEYS(i) UNROLLED(i, KEYS) if (i * KEY_LANES + key_lane < op.key_size)

    Fetched<SIZE> fetched = {};
    fetch<WIDE>(fetched, step, op, head, sequence.rows.begin, end);
    float2 state[KEYS] = {};
    if (has_strip && sequence.slot != NO_SLOT)
        OWN_KEYS(i) state[i] = *own(sequence.slot, i);
    Rates rates = rates_of(op, head);
    int output_column = sections_of(op).values + head * op.value_size + channel + key_lane;

    for (int first = sequence.rows.begin; first < end; first += TILE_TOKENS) {
        int tokens = min(end - first, TILE_TOKENS);
        stage(updates, fetched, op, rates, tokens);
        __syncthreads();
        fetch<WIDE>(fetched, step, op, head, first + TILE_TOKENS, end);
        for (int token = 0; has_strip && token < tokens; token++) {
            float2 output = update(state, updates, token, pair, op.rule, rates.skip);
            if (key_lane < 2 && channel + key_lane < op.value_size)
                *element<float>(op.work, first + token, output_column) = key_lane ? output.y : output.x;
            int save = updates.scalars[token].save;
            if (save != NO_SLOT)
                OWN_KEYS(i) * own(save, i) = state[i];
        }
        __syncthreads();
    }
#undef OWN_KEYS
}

/* ---- Narrow blocks, for a few long prompts. There are eight times as many, and a token waits far less for
 * the one before it. A lane has its warp's channel, for every 32nd channel of the key ---- */

enum { TOKEN_LANES = WARP / WARP_TOKENS };

/* Adds up four values over the warp. The tth TOKEN_LANES lanes get the sum of the tth. */
DEVICE float sum_by_token(const float (&own)[WARP_TOKENS]) {
    auto trade = [](float low, float high, int distance) {
        bool is_high = threadIdx.x & distance;
        return (is_high ? high : low) + __shfl_xor_sync(~0u, is_high ? low : high, distance);
    };
    float even = trade(own[0], own[2], 2 * TOKEN_LANES), odd = trade(own[1], own[3], 2 * TOKEN_LANES);
    return lanes_reduce<TOKEN_LANES>(trade(even, odd, TOKEN_LANES), Sum());
}

/* Gives the lane's state after each of four tokens. The delta rule needs what the state recalls for each key,
 * which is a sum over the warp. All four are taken at once from the state before them, and then corrected for
 * what the earlier ones write. */
template <int SIZE, int KEYS>
DEVICE void update_four(const float (&before)[KEYS], const Updates<SIZE, NARROW> &updates, int first,
                        RecurrentRule rule, float (&after)[WARP_TOKENS][KEYS]) {
    float keys[WARP_TOKENS][KEYS], known[WARP_TOKENS] = {};
    UNROLLED(t, WARP_TOKENS) {
        UNROLLED(i, KEYS) keys[t][i] = updates.keys[first + t][i * WARP + threadIdx.x % WARP];
    }
    if (rule == RULE_DELTA) {
        UNROLLED(t, WARP_TOKENS) UNROLLED(i, KEYS) known[t] += before[i] * keys[t][i];
        float sum = sum_by_token(known);
        UNROLLED(t, WARP_TOKENS) known[t] = __shfl_sync(~0u, sum, t * TOKEN_LANES);
    }
    UNROLLED(t, WARP_TOKENS) {
        float decay = updates.scalars[first + t].decay, value = updates.values[first + t][threadIdx.x / WARP];
        float written = (value - known[t] * decay) * updates.scalars[first + t].strength;
        UNROLLED(later, WARP_TOKENS) {
            if (later > t)
                known[later] = known[later] * decay + updates.overlaps[first + later][t] * written;
        }
        UNROLLED(i, KEYS) after[t][i] = (t ? after[t - 1][i] : before[i]) * decay + keys[t][i] * written;
    }
}

/* It takes only the long prompts. */
template <int SIZE>
static __global__ void __launch_bounds__(THREADS)
    scan_narrow(StepView step, const Recurrence op, int first_sequence) {
    constexpr int KEYS = SIZE / WARP, FOURS = TILE_TOKENS / WARP_TOKENS;
    __shared__ Updates<SIZE, NARROW> updates;
    StepSequence sequence = step.sequences[first_sequence + blockIdx.x];
    if (sequence.rows.count <= LONG_PROMPT_ROWS)
        return;
    int head = blockIdx.y, end = sequence.rows.begin + sequence.rows.count;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, channel = blockIdx.z * NARROW + warp;
#define OWN_KEYS(i) UNROLLED(i, KEYS) if (i * WARP + lane < op.key_size)

    Fetched<SIZE> fetched = {};
    fetch<NARROW>(fetched, step, op, head, sequence.rows.begin, end);
    float state[KEYS] = {};
    if (sequence.slot != NO_SLOT)
        OWN_KEYS(i) state[i] = *stored(op, sequence.slot, head, i * WARP + lane, channel);
    Rates rates = rates_of(op, head);
    int output_column = sections_of(op).values + head * op.value_size + channel;

    for (int first = sequence.rows.begin; first < end; first += TILE_TOKENS) {
        int tokens = min(end - first, TILE_TOKENS);
        stage(updates, fetched, op, rates, tokens);
        __syncthreads();
        fetch<NARROW>(fetched, step, op, head, first + TILE_TOKENS, end);
        unsigned saving = __ballot_sync(~0u, lane < TILE_TOKENS && updates.scalars[lane].save != NO_SLOT);
        float outputs[FOURS][WARP_TOKENS] = {}; /* no token waits for these, so they are added up last */
        UNROLLED(four, FOURS) {
            int token = four * WARP_TOKENS;
            float after[WARP_TOKENS][KEYS];
            update_four(state, updates, token, op.rule, after);
            UNROLLED(t, WARP_TOKENS) UNROLLED(i, KEYS) {
                outputs[four][t] += after[t][i] * updates.queries[token + t][i * WARP + lane];
                state[i] = after[t][i];
            }
            if (saving)
                UNROLLED(t, WARP_TOKENS) if (saving >> (token + t) & 1) {
                    int save = updates.scalars[token + t].save;
                    OWN_KEYS(i) * stored(op, save, head, i * WARP + lane, channel) = after[t][i];
                }
        }
        UNROLLED(four, FOURS) {
            int token = four * WARP_TOKENS + lane / TOKEN_LANES;
            float output = sum_by_token(outputs[four]) + rates.skip * updates.values[token][warp];
            if (lane % TOKEN_LANES == 0 && token < tokens && channel < op.value_size)
                *element<float>(op.work, first + token, output_column) = output;
        }
        __syncthreads();
    }
#undef OWN_KEYS
}

template <int SIZE>
static void launch_sized(const Queue *queue, StepView step, int sequences, LongPrompts prompts,
                         const Recurrence &op) {
    /* Narrow blocks do more work in all. With more than this many for each multiprocessor, they gain nothing.
     */
    enum { MOST_NARROW_BLOCKS = 3 };
    /* Wide blocks read whole strips, so narrow ones write them. */
    dim3 narrow(prompts.sequences.count, op.value_heads, ROUND_UP(op.value_size, STRIP) / NARROW);
    bool goes_narrow =
        prompts.count > 0 && (int64_t)prompts.rows * narrow.y * narrow.z <=
                                 (int64_t)prompts.longest * MOST_NARROW_BLOCKS * queue->multiprocessors;
    if (goes_narrow)
        scan_narrow<SIZE><<<narrow, THREADS, 0, queue->stream>>>(step, op, prompts.sequences.begin);
    if (!goes_narrow || prompts.count < sequences)
        scan_wide<SIZE>
            <<<dim3(sequences, op.value_heads, CEIL_DIV(op.value_size, WIDE)), THREADS, 0, queue->stream>>>(
                step, op, goes_narrow ? LONG_PROMPT_ROWS : INT_MAX);
}

cudaError_t launch_scan(const Queue *queue, StepView step, int sequences, LongPrompts prompts,
                        const Recurrence *op) {
    auto launch = op->key_size <= 32    ? launch_sized<32>
                  : op->key_size <= 128 ? launch_sized<128>
                                        : launch_sized<MAX_RECURRENT_SIZE>;
    launch(queue, step, sequences, prompts, *op);
    return cudaGetLastError();
}
