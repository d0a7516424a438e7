/* Chooses each row's experts, sorts the pairs by expert, and adds up their products.
 *
 * A pair draws a ticket from its expert's counter, which is its place among that expert's pairs. That order
 * may vary from run to run, and no product depends on it. */
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/prefixes.cuh"
#include "kernels/cuda/route_kernels.h"

enum {
    SORT_THREADS = 256,
    THREAD_EXPERTS = MAX_EXPERTS / SORT_THREADS,
    FEW_PAIRS = 16 * SORT_THREADS, /* which one block sorts sooner than another launch would */
};

struct Best {
    float value;
    int place;
};

/* The largest of some values in shared memory, for a whole warp. Ties go to the earliest. It becomes NaN
 * there, which no later search takes. */
DEVICE Best take_largest(float *values, int count) {
    Best best = {-INFINITY, INT_MAX};
    for (int i = threadIdx.x; i < count; i += WARP)
        if (values[i] > best.value || (values[i] == best.value && i < best.place))
            best = {values[i], i};
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        Best other = {__shfl_xor_sync(~0u, best.value, distance), __shfl_xor_sync(~0u, best.place, distance)};
        if (other.value > best.value || (other.value == best.value && other.place < best.place))
            best = other;
    }
    __syncwarp();
    if (threadIdx.x == 0)
        values[best.place] = NAN;
    __syncwarp();
    return best;
}

DEVICE void rule_out_groups(const Routing &routing, int experts, float *merits) {
    __shared__ float of_groups[MAX_EXPERTS / 2];
    int size = experts / routing.groups;
    for (int group = threadIdx.x; group < routing.groups; group += WARP) {
        float first = -INFINITY, second = -INFINITY;
        /* Groups of an even size begin at different members, so that the lanes read from different banks. */
        for (int left = size, i = size % 2 ? 0 : group % size; left > 0;
             left--, i = i + 1 < size ? i + 1 : 0) {
            float merit = merits[group * size + i];
            second = fmaxf(second, fminf(first, merit));
            first = fmaxf(first, merit);
        }
        of_groups[group] = first + second;
    }
    __syncwarp();
    for (int i = 0; i < routing.kept_groups; i++)
        take_largest(of_groups, routing.groups);
    for (int expert = threadIdx.x; expert < experts; expert += WARP)
        if (!isnan(of_groups[expert / size]))
            merits[expert] = -INFINITY;
    __syncwarp();
}

/* Lane i gets the ith choice. */
DEVICE int choose_by_merit(const RouteWork &op, const float *logits, const float *scores, float divisor) {
    __shared__ float merits[MAX_EXPERTS];
    const Routing &routing = op.routing;
    int lane = threadIdx.x, experts = op.logits.columns;
    /* Scores follow the logits' order, but may round to the same. So the logits choose wherever they can. */
    bool logits_choose = !op.correction.data && routing.groups == routing.kept_groups;
    for (int i = lane; i < experts; i += WARP)
        merits[i] = logits_choose ? logits[i]
                                  : scores[i] / divisor +
                                        (op.correction.data ? *element<float>(op.correction, 0, i) : 0);
    __syncwarp();
    if (routing.kept_groups < routing.groups)
        rule_out_groups(routing, experts, merits);

    int expert = 0;
    for (int i = 0; i < routing.chosen; i++) {
        int place = take_largest(merits, experts).place;
        expert = lane == i ? place : expert;
    }
    return expert;
}

/* For one warp. Lane i gets the block's row's ith choice. */
DEVICE PairChoice choose_experts(const StepView &step, const RouteWork &op) {
    static_assert((int)MAX_CHOSEN_EXPERTS <= (int)WARP);
    __shared__ float scores[MAX_EXPERTS];
    const Routing &routing = op.routing;
    int lane = threadIdx.x, experts = op.logits.columns;
    /* Padding goes where the first row does, so that no expert's weights are read for its sake alone. */
    int row = (int)blockIdx.x < *step.first_padding ? blockIdx.x : 0;
    const float *logits = element<float>(op.logits, row, 0);

    float largest = -INFINITY, zero_if_finite = 0;
    for (int i = lane; i < experts; i += WARP) {
        largest = fmaxf(largest, logits[i]);
        zero_if_finite += logits[i] - logits[i];
    }
    largest = lanes_reduce<WARP>(largest, Largest());
    float named =
        op.table.data && lane < routing.chosen ? *element<float>(op.table, lane, step.rows[row].token) : 0;
    if (__any_sync(~0u, zero_if_finite != 0 || !(named >= 0 && named < experts)))
        return {lane, NAN};

    bool softmax = routing.scoring == SCORE_SOFTMAX;
    float sum = 0;
    for (int i = lane; i < experts; i += WARP) {
        float logit = (logits[i] - (softmax ? largest : 0)) * routing.logit_scale;
        scores[i] = softmax                            ? __expf(logit)
                    : routing.scoring == SCORE_SIGMOID ? 1 / (1 + __expf(-logit))
                                                       : sqrtf(softplus(logit));
        sum += scores[i];
    }
    float divisor = softmax ? lanes_reduce<WARP>(sum, Sum()) : 1;
    __syncwarp();
    int expert = op.table.data ? (int)named : choose_by_merit(op, logits, scores, divisor);
    float score = lane < routing.chosen ? scores[expert] : 0;
    if (routing.normalized)
        divisor = lanes_reduce<WARP>(score, Sum()) + 1e-20f;
    float scale = routing.weight_scale * (op.scales.data ? *element<float>(op.scales, 0, expert) : 1);
    return {expert, score / divisor * scale};
}

enum { NO_TICKET = -1 }; /* for a pair whose expert the rank has no part of */

/* Once all tickets are drawn. Each of `blocks` does its share of the pairs and of the tiles. */
DEVICE void place_pairs(const RouteWork &op, const Routes &routes, int pairs, int block, int blocks) {
    __shared__ int starts[MAX_EXPERTS];
    int experts = op.logits.columns, first = threadIdx.x * THREAD_EXPERTS;
    int counts[THREAD_EXPERTS], own_pairs = 0, own_tiles = 0;
    UNROLLED(i, THREAD_EXPERTS) {
        counts[i] = first + i < experts ? __ldcg(op.counters + first + i) : 0;
        own_pairs += counts[i], own_tiles += CEIL_DIV(counts[i], routes.tile_pairs);
    }
    int place = block_scan(own_pairs).before;
    Scanned tiles = block_scan(own_tiles);
    UNROLLED(i, THREAD_EXPERTS) {
        starts[first + i] = place;
        for (int done = 0; done < counts[i]; done += routes.tile_pairs, tiles.before++)
            if (threadIdx.x % blocks == block)
                routes.tiles[tiles.before] = {first + i,
                                              {place + done, min(counts[i] - done, routes.tile_pairs)}};
        place += counts[i];
    }
    int thread = block * SORT_THREADS + threadIdx.x, threads = blocks * SORT_THREADS;
    for (int tile = tiles.all + thread; tile < routes.tile_count; tile += threads)
        routes.tiles[tile] = {};
    __syncthreads();
#pragma unroll 4
    for (int pair = thread; pair < pairs; pair += threads) {
        int ticket = __ldcg(op.tickets + pair), expert = __ldcg(&routes.choices[pair].expert);
        if (ticket != NO_TICKET)
            routes.sorted[starts[expert] + ticket] = pair;
    }
}

DEVICE void reset_counters(const RouteWork &op) {
    for (int expert = threadIdx.x; expert < op.logits.columns; expert += SORT_THREADS)
        op.counters[expert] = 0;
}

/* A block's first warp takes a row. With a counter of `arrivals`, the last block then sorts the pairs. */
static __global__ void route(StepView step, const RouteWork op, Routes routes, unsigned *arrivals) {
    if (threadIdx.x < WARP) {
        PairChoice choice = choose_experts(step, op);
        int pair = blockIdx.x * routes.chosen + threadIdx.x;
        if (threadIdx.x < routes.chosen) {
            bool runs_here = op.downs[choice.expert].packed.columns > 0;
            routes.choices[pair] = choice;
            op.tickets[pair] = runs_here ? atomicAdd(op.counters + choice.expert, 1) : NO_TICKET;
        }
    }
    if (!arrivals)
        return;
    if (gridDim.x == 1)
        __syncthreads();
    else if (!arrives_last(arrivals, gridDim.x))
        return;
    place_pairs(op, routes, gridDim.x * routes.chosen, 0, 1);
    reset_counters(op);
}

static __global__ void sort_pairs(const RouteWork op, Routes routes, int pairs, unsigned *arrivals) {
    place_pairs(op, routes, pairs, blockIdx.x, gridDim.x);
    if (arrives_last(arrivals, gridDim.x))
        reset_counters(op);
}

cudaError_t launch_route(const Queue *queue, StepView step, int rows, const RouteWork *op, Routes routes) {
    int pairs = rows * routes.chosen;
    if (pairs <= FEW_PAIRS && rows <= BLOCKS_WANTED * queue->multiprocessors) {
        route<<<rows, SORT_THREADS, 0, queue->stream>>>(step, *op, routes, queue->arrivals);
    } else {
        route<<<rows, WARP, 0, queue->stream>>>(step, *op, routes, nullptr);
        int blocks = MIN(CEIL_DIV(pairs, SORT_THREADS), queue->multiprocessors);
        sort_pairs<<<blocks, SORT_THREADS, 0, queue->stream>>>(*op, routes, pairs, queue->arrivals);
    }
    return cudaGetLastError();
}

enum { COMBINE_THREADS = 128 };

/* A row's experts are added in the order of its choices, so the sum is the same in every run. Lane i looks up
 * the ith choice for its warp, and several products are then loaded together. */
static __global__ void combine(Routes routes, const Combination op) {
    enum { TOGETHER = 8 };
    int row = blockIdx.x, column = own_column(4), lane = threadIdx.x % WARP, first_pair = row * routes.chosen;
    PairChoice own = routes.choices[first_pair + min(lane, routes.chosen - 1)];
    const PackedExpert &down = op.downs[own.expert];
    unsigned present = __ballot_sync(~0u, lane < routes.chosen && down.packed.columns > 0);
    unsigned biased = op.bias.data ? __ballot_sync(~0u, down.begins) : 0;
    bool inside = column < op.output.columns;
    column = inside ? column : 0; /* for all lanes must stay for the shuffles */
    float4 sum = inside && op.accumulate ? load_four(op.output, row, column) : float4{};
    auto lowest = [](unsigned bits) { return __ffs(bits) - 1; };
    while (present) {
        float4 products[TOGETHER];
        unsigned unloaded = present;
        UNROLLED(i, TOGETHER) {
            products[i] = load_floats(op.products, first_pair + lowest(unloaded), column);
            if (!(unloaded &= unloaded - 1))
                break;
        }
        UNROLLED(i, TOGETHER) {
            int choice = lowest(present);
            if (biased >> choice & 1)
                products[i] =
                    products[i] + load_floats(op.bias, __shfl_sync(~0u, own.expert, choice), column);
            sum = sum + products[i] * splat(__shfl_sync(~0u, own.weight, choice));
            if (!(present &= present - 1))
                break;
        }
    }
    if (inside)
        store_four(op.output, row, column, sum);
}

cudaError_t launch_combine(const Queue *queue, int rows, Routes routes, const Combination *op) {
    dim3 grid(rows, CEIL_DIV(op->output.columns, 4 * COMBINE_THREADS));
    combine<<<grid, COMBINE_THREADS, 0, queue->stream>>>(routes, *op);
    return cudaGetLastError();
}
