/* Picks each row's best keys by an indexer's scores. Nothing is sorted: three passes find the least score
 * that is taken, and a fourth takes them. The result is exact, whatever the grid and the order of threads.
 *
 * A long row is cut into heats. A block finds the best of each, and the last to finish picks among those
 * finalists, which lie past the row's scores. */
#include "kernels/cuda/device/entries.cuh"
#include "kernels/cuda/device/prefixes.cuh"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* Orders floats as unsigned numbers. Adding 0 makes the two zeros one. */
DEVICE uint32_t rank_of(float score) {
    uint32_t bits = __float_as_uint(score + 0.0f);
    return bits ^ ((int32_t)bits >> 31 | 1u << 31);
}

/* Calls `visit(score, key)` for those of four keys that exist. */
template <typename Visit> DEVICE void visit_four(const float *scores, int first, int count, Visit visit) {
    float4 four = first < count ? *reinterpret_cast<const float4 *>(scores + first) : float4{};
    const float each[] = {four.x, four.y, four.z, four.w};
    if (first + 4 <= count)
        UNROLLED(i, 4) visit(each[i], first + i);
    else
        UNROLLED(i, 3) if (first + i < count) visit(each[i], first + i);
}

/* The best are all those above a rank, and the first `ties` that have it. */
struct Threshold {
    uint32_t rank;
    int ties;
};

/* Finds the rank a digit at a time, from the top. There are no ties to take if a score is not finite. */
DEVICE Threshold find_threshold(const float *scores, int count, int wanted) {
    __shared__ int counts[DIGITS];
    __shared__ Threshold found;
    Threshold known = {0, wanted};
#pragma unroll
    for (int unknown_bits = 32; unknown_bits > 0; unknown_bits -= DIGIT_BITS) {
        int shift = max(unknown_bits - DIGIT_BITS, 0), digits = 1 << (unknown_bits - shift);
        for (int digit = threadIdx.x; digit < digits; digit += blockDim.x)
            counts[digit] = 0;
        __syncthreads();
        bool broken = false;
#pragma unroll 2
        for (int first = 4 * threadIdx.x; first < count; first += 4 * blockDim.x)
            visit_four(scores, first, count, [&](float score, int) {
                uint32_t digit = (rank_of(score) ^ known.rank) >> shift;
                broken |= unknown_bits == 32 && !isfinite(score);
                if (digit < digits)
                    atomicAdd(counts + digit, 1);
            });
        if (__syncthreads_or(broken))
            return {};

        /* Each thread has a run of digits, and the first thread the highest. An odd run avoids bank
         * conflicts. */
        int share = CEIL_DIV(digits, (int)blockDim.x) | 1, top = digits - 1 - threadIdx.x * share, own = 0;
        for (int digit = top; digit > max(top - share, -1); digit--)
            own += counts[digit];
        int left = known.ties - block_scan(own).before;
        if (left > 0 && left <= own) {
            for (; counts[top] < left; top--)
                left -= counts[top];
            found = {known.rank | (uint32_t)top << shift, left};
        }
        __syncthreads();
        known = found;
    }
    return known;
}

/* Calls `take(place, i, score)` for each of the best, whose places rise with i. False, with none taken, if a
 * score is not finite. */
template <typename Take> DEVICE bool take_best(const float *scores, int count, int wanted, Take take) {
    Threshold least = find_threshold(scores, count, wanted);
    if (least.ties == 0)
        return false;
    /* One scan counts both the keys above the threshold, in the low bits, and those that tie with it. */
    enum { TIE = 1 << 16 };
    static_assert(4 * MAX_THREADS < TIE / 2);
    for (int begin = 0, all_above = 0, all_ties = 0; begin < count; begin += 4 * blockDim.x) {
        int first = begin + 4 * threadIdx.x, own = 0;
        visit_four(scores, first, count, [&](float score, int) {
            own += rank_of(score) > least.rank ? 1 : rank_of(score) == least.rank ? TIE : 0;
        });
        Scanned sums = block_scan(own);
        int above = all_above + sums.before % TIE, ties = all_ties + sums.before / TIE;
        visit_four(scores, first, own ? count : 0, [&](float score, int i) {
            bool is_above = rank_of(score) > least.rank, is_tie = rank_of(score) == least.rank;
            if (is_above || (is_tie && ties < least.ties))
                take(above + min(ties, least.ties), i, score);
            above += is_above, ties += is_tie;
        });
        all_above += sums.all % TIE, all_ties += sums.all / TIE;
    }
    return true;
}

/* A heat and the final take least time together when they are as long as each other. A short row is not worth
 * cutting. */
static __host__ __device__ int heats_for(int keys, int wanted) {
    enum { LEAST_HEAT_KEYS = 4096, MOST_HEATS = 32 };
    int heats = 1;
    while (heats < MOST_HEATS && keys / (heats + 1) >= MAX((heats + 1) * wanted, (int)LEAST_HEAT_KEYS))
        heats++;
    return heats;
}

/* For the finalists' scores, and as much again for their numbers. */
static __host__ __device__ int finalist_room(int keys, int wanted) {
    int heats = heats_for(keys, wanted);
    return heats > 1 ? ROUND_UP(heats * wanted, PANEL_ROWS) : 0;
}

int score_row_floats(int keys, int wanted) {
    return ROUND_UP(keys, PANEL_ROWS) + 2 * finalist_room(keys, wanted);
}

/* There are never more finalists than half the keys. */
size_t most_score_row_floats(int keys) {
    return (size_t)ROUND_UP(keys, PANEL_ROWS) + 2 * ROUND_UP(keys / 2, PANEL_ROWS);
}

/* The grid is [row][heat]. */
static __global__ void __launch_bounds__(MAX_THREADS, 1)
    select_keys(StepView step, int first_row, const Choosing op, unsigned *arrivals) {
    int row = first_row + blockIdx.x, count = keys_to_score(op, step.rows[row]), wanted = op.chosen.columns;
    int heats = min(heats_for(count, wanted), gridDim.y), heat = blockIdx.y;
    if (count == 0 || heat >= heats)
        return;
    float *scores = element<float>(op.scores, blockIdx.x, 0), *out = element<float>(op.chosen, row, 0);
    float *finalists = scores + ROUND_UP(op.scores.columns, PANEL_ROWS);
    float *numbers = finalists + finalist_room(count, wanted);
    if (heats > 1) {
        int length = count / heats / 4 * 4, first = heat * length, own = heat * wanted;
        auto qualify = [&](int place, int i, float score) {
            finalists[own + place] = score;
            numbers[own + place] = first + i;
        };
        if (!take_best(scores + first, heat == heats - 1 ? count - first : length, wanted, qualify))
            for (int i = threadIdx.x; i < wanted; i += blockDim.x)
                finalists[own + i] = NAN;
        if (!arrives_last(arrivals + blockIdx.x, heats))
            return;
        scores = finalists, count = heats * wanted;
    }
    if (!take_best(scores, count, wanted,
                   [&](int place, int i, float) { out[place] = heats > 1 ? numbers[i] : i; }))
        for (int i = threadIdx.x; i < wanted; i += blockDim.x)
            out[i] = NAN;
}

cudaError_t launch_select_keys(const Queue *queue, StepView step, Range rows, const Choosing *op) {
    int keys = op->scores.columns, threads = threads_for(CEIL_DIV(keys, 8), MAX_THREADS);
    /* More rows than there are counters fill the GPU as they are. */
    int heats =
        rows.count <= BLOCKS_WANTED * queue->multiprocessors ? heats_for(keys, op->chosen.columns) : 1;
    select_keys<<<dim3(rows.count, heats), threads, 0, queue->stream>>>(step, rows.begin, *op,
                                                                        queue->arrivals);
    return cudaGetLastError();
}
