/* Chooses and scores tokens, a block for each row of logits, by the CPU's rules and with its random numbers.
 * Nothing is sorted: each question is answered by a pass over the row, which stays in L2. */
#include "common/random.h"
#include "kernels/cuda/device/cooperate.cuh"

#include <float.h>

/* A candidate's logit above its token, so that the better of two has the larger rank. Ties go to the lowest
 * id, and no rank is 0. */
using Rank = unsigned long long;

DEVICE Rank rank_of(float logit, int token) {
    uint32_t bits = __float_as_uint(logit + 0.0f); /* which makes -0 into 0 */
    return Rank(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~(uint32_t)token;
}

DEVICE int token_of(Rank rank) {
    return ~(uint32_t)rank;
}

struct Logits {
    const float *values;
    int count;

    /* Calls `visit(logit, token)` for the thread's share. */
    template <typename Visit> __device__ void each(Visit visit) const {
#pragma unroll 2
        for (int token = 4 * threadIdx.x; token < count; token += 4 * blockDim.x) {
            float4 four = *reinterpret_cast<const float4 *>(values + token);
            const float logits[] = {four.x, four.y, four.z, four.w};
            UNROLLED(i, 4) if (token + i < count) visit(logits[i], token + i);
        }
    }
};

DEVICE Rank best_below(const Logits &logits, Rank limit) {
    Rank best = 0;
    logits.each([&](float logit, int token) {
        Rank rank = rank_of(logit, token);
        best = rank < limit ? max(best, rank) : best;
    });
    return block_reduce(best, Largest());
}

/* `adjusted` first holds each token's count in the output, doubled, and 1 if the prompt has it. */
DEVICE Logits penalize(const Logits &logits, const BatchOutput &output, const int32_t *history,
                       float *adjusted) {
    const Sampling &sampling = output.sampling;
    unsigned *marks = reinterpret_cast<unsigned *>(adjusted);
    for (int token = threadIdx.x; token < ROUND_UP(logits.count, 4); token += blockDim.x)
        marks[token] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < output.position; i += blockDim.x) {
        if (i < output.prompt_count)
            atomicOr(marks + history[i], 1);
        else
            atomicAdd(marks + history[i], 2);
    }
    __syncthreads();
    for (int token = threadIdx.x; token < logits.count; token += blockDim.x) {
        unsigned mark = __ldcg(marks + token), made = mark / 2;
        float logit = logits.values[token];
        if (mark) {
            logit = logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
            logit -= made * sampling.frequency_penalty + (made ? sampling.presence_penalty : 0);
        }
        adjusted[token] = fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
    }
    __syncthreads();
    return {adjusted, logits.count};
}

/* Applies the biases and the mask. A masked token's logit is -∞, which is below any that a penalty leaves,
 * and weighs 0 at any temperature. The logits may be `adjusted` itself. */
DEVICE Logits constrain(const Logits &logits, const BatchOutput &output, const StepView &step,
                        float *adjusted) {
    for (int token = threadIdx.x; token < ROUND_UP(logits.count, 4); token += blockDim.x) {
        bool allowed = output.mask.count == 0 || step.masks[output.mask.begin + token / 32] >> token % 32 & 1;
        adjusted[token] = allowed ? logits.values[token] : -INFINITY;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < output.biases.count; i += blockDim.x) {
        TokenBias bias = step.biases[output.biases.begin + i];
        adjusted[bias.token] += bias.amount;
    }
    __syncthreads();
    return {adjusted, logits.count};
}

/* The highest rank from which the candidates' `amount(logit, rank)` add up to `wanted`, found a byte at a
 * time from the top. Amounts are integers, so the order in which threads add them does not matter. */
template <typename Count, typename Amount>
DEVICE Rank cut_after(const Logits &logits, Count wanted, Amount amount) {
    enum { DIGITS = 256 };
    __shared__ Count counts[DIGITS];
    Rank cut = 0;
    for (int shift = 56;; shift -= 8) {
        __syncthreads();
        for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x)
            counts[digit] = 0;
        __syncthreads();
        logits.each([&](float logit, int token) {
            Rank rank = rank_of(logit, token), digit = (rank ^ cut) >> shift;
            if (digit < DIGITS)
                atomicAdd(counts + digit, amount(logit, rank));
        });
        __syncthreads();
        int digit = DIGITS - 1;
        for (; digit > 0 && counts[digit] < wanted; digit--)
            wanted -= counts[digit];
        cut |= Rank(digit) << shift;
        if (counts[digit] == wanted || shift == 0)
            return cut;
    }
}

/* The candidates' probabilities, times some constant. */
struct Field {
    Logits logits;
    float best, scale;
    float lightest; /* a candidate that would weigh less weighs nothing. The best weighs 1 */

    __device__ float weight(float logit) const {
        float own = __expf((logit - best) * scale);
        return own < lightest ? 0 : own;
    }

    /* Of the candidates from `least` up, each weight times `factor(logit)`. */
    template <typename Factor> __device__ float weighted_sum(Rank least, Factor factor) const {
        float sum = 0;
        logits.each([&](float logit, int token) {
            float own = weight(logit);
            sum += own > 0 && rank_of(logit, token) >= least ? own * factor(logit) : 0;
        });
        return block_reduce(sum, Sum());
    }

    __device__ float weight_from(Rank least) const {
        return weighted_sum(least, [](float) { return 1.0f; });
    }

    /* Each candidate from `least` up that `runs(logit)` finishes at an exponential time over its weight, and
     * the first wins. */
    template <typename Runs> __device__ int race(Rank least, uint64_t key, Runs runs) const {
        Rank first = 0;
        float earliest = INFINITY;
        logits.each([&](float logit, int token) {
            float own = weight(logit);
            if (own == 0 || rank_of(logit, token) < least || !runs(logit))
                return;
            float complement = (float)(1 - random_uniform(key, token));
            if (complement > earliest * own) /* -log u is at least 1 - u */
                return;
            float time = -log1pf(-complement) / own;
            earliest = fminf(earliest, time);
            first = max(first, rank_of(-time, token));
        });
        return token_of(block_reduce(first, Largest()));
    }
};

/* Where top-p cuts the candidates from `least` up. */
DEVICE Rank cut_at_share(const Field &field, Rank least, float share) {
    using Fixed = unsigned long long;
    const float ONE = 0x1p36f; /* no weight is above 1, and no vocabulary above 2^22 */
    Fixed goal = max(Fixed(share * field.weight_from(least) * ONE), Fixed(1));
    return max(least, cut_after(field.logits, goal, [&](float logit, Rank rank) {
                   return rank >= least ? Fixed(field.weight(logit) * ONE) : 0;
               }));
}

/* The most typical tokens are those whose logits lie nearest to the mean. That is the mean of what top-p
 * leaves, so here its cut has to be found. The typical ones' own edge is dealt with as in draw(). */
DEVICE int draw_typical(Field field, Rank least, const Sampling &sampling, uint64_t key) {
    if (sampling.top_p < 1)
        least = cut_at_share(field, least, sampling.top_p);
    field.lightest = sampling.min_p;
    float total = field.weight_from(least);
    float mean =
        field.best + field.weighted_sum(least, [&](float logit) { return logit - field.best; }) / total;
    float too_far = INFINITY;
    auto is_nearer = [&](float logit) { return fminf(fabsf(logit - mean), FLT_MAX) < too_far; };
    for (;;) {
        int winner = field.race(least, key, is_nearer);
        too_far = fminf(fabsf(field.logits.values[winner] - mean), FLT_MAX);
        float nearer = field.weighted_sum(least, is_nearer);
        if (nearer == 0 || nearer < sampling.typical_p * total)
            return winner;
    }
}

/* A candidate's time depends on no other, so top-p need not find its cut. If the winner lies beyond it, then
 * so do all that are worse, and the race is run again without them. */
DEVICE int draw(const Logits &logits, int best, const BatchOutput &output) {
    const Sampling &sampling = output.sampling;
    Field field = {logits, logits.values[best], fminf(1 / sampling.temperature, FLT_MAX)};
    uint64_t key = random_key(sampling.seed, sampling.choice, output.position);
    Rank least = 0;
    if (sampling.top_k > 0 && sampling.top_k < logits.count)
        least = cut_after(logits, unsigned(sampling.top_k), [](float, Rank) { return 1u; });
    if (sampling.typical_p > 0 && sampling.typical_p < 1)
        return draw_typical(field, least, sampling, key);
    float goal = sampling.top_p < 1 ? sampling.top_p * field.weight_from(least) : 0;
    field.lightest = sampling.min_p;
    for (;;) {
        int winner = field.race(least, key, [](float) { return true; });
        least = rank_of(logits.values[winner], winner) + 1;
        if (winner == best || sampling.top_p >= 1 || field.weight_from(least) < goal)
            return winner;
    }
}

static __global__ void __launch_bounds__(MAX_THREADS)
    sample(StepView step, int first_output, Rows rows, float *scratch, TokenLogprob *all_results) {
    if (first_output + (int)blockIdx.x >= *step.first_padding)
        return;
    const BatchOutput &output = step.outputs[first_output + blockIdx.x];
    TokenLogprob *results = all_results + output.result;
    Logits logits = {element<float>(rows, blockIdx.x, 0), rows.columns};

    Rank top = 0;
    bool broken = false;
    logits.each([&](float logit, int token) {
        top = max(top, rank_of(logit, token));
        broken |= !isfinite(logit);
    });
    if (__syncthreads_or(broken)) {
        if (threadIdx.x == 0)
            results[0] = {TOKEN_NOT_FINITE, 0};
        return;
    }
    top = block_reduce(top, Largest());
    float best = logits.values[token_of(top)], log_total = logf(Field{logits, best, 1}.weight_from(0));
    auto report = [&](int place, int token) {
        if (threadIdx.x == 0)
            results[place] = {token, logits.values[token] - best - log_total};
    };

    int chosen = output.forced;
    if (chosen < 0) {
        Logits adjusted = logits;
        chosen = token_of(top);
        float *room = scratch + (size_t)blockIdx.x * rows.stride;
        if (output.history >= 0)
            adjusted = penalize(logits, output, step.histories + output.history, room);
        if (output.mask.count > 0 || output.biases.count > 0)
            adjusted = constrain(adjusted, output, step, room);
        if (adjusted.values == room)
            chosen = token_of(best_below(adjusted, ~Rank(0)));
        if (output.sampling.temperature != 0)
            chosen = draw(adjusted, chosen, output);
    }
    report(0, chosen);
    for (int place = 1; place <= output.top_count; place++) {
        if (place > 1)
            top = best_below(logits, top);
        report(place, token_of(top));
    }
}

cudaError_t launch_sample(const Queue *queue, StepView step, Range outputs, Rows logits,
                          TokenLogprob *results) {
    int threads = MIN(ROUND_UP(CEIL_DIV(logits.columns, 16), WARP), MAX_THREADS);
    sample<<<outputs.count, threads, 0, queue->stream>>>(step, outputs.begin, logits,
                                                         static_cast<float *>(queue->scratch), results);
    return cudaGetLastError();
}
