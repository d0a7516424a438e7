/* Chooses each row's experts, and sorts the pairs by expert. */
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/route_kernels.h"

enum { SORT_THREADS = 256 };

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
        for (int i = 0; i < size; i++) {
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

/* A warp takes a row, and lane i ends with its ith choice. */
static __global__ void route(StepView step, const RouteWork op, Routes routes) {
    static_assert((int)MAX_CHOSEN_EXPERTS <= (int)WARP);
    __shared__ float scores[MAX_EXPERTS];
    const Routing &routing = op.routing;
    int lane = threadIdx.x, experts = op.logits.columns;
    /* Padding goes where the first row does, so that no expert's weights are read for its sake alone. */
    int row = (int)blockIdx.x < *step.first_padding ? blockIdx.x : 0;
    const float *logits = element<float>(op.logits, row, 0);
    PairChoice *out = routes.choices + blockIdx.x * routing.chosen;

    float largest = -INFINITY, zero_if_finite = 0;
    for (int i = lane; i < experts; i += WARP) {
        largest = fmaxf(largest, logits[i]);
        zero_if_finite += logits[i] - logits[i];
    }
    largest = lanes_reduce<WARP>(largest, Largest());
    float named =
        op.table.data && lane < routing.chosen ? *element<float>(op.table, lane, step.rows[row].token) : 0;
    if (__any_sync(~0u, zero_if_finite != 0 || !(named >= 0 && named < experts))) {
        if (lane < routing.chosen)
            out[lane] = {lane, NAN};
        return;
    }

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
    if (lane < routing.chosen)
        out[lane] = {expert, score / divisor * scale};
}

cudaError_t launch_route(const Queue *queue, StepView step, int rows, const RouteWork *op, Routes routes) {
    route<<<rows, WARP, 0, queue->stream>>>(step, *op, routes);
    return cudaGetLastError();
}

/* One block. The order of an expert's pairs may vary from run to run, and no product depends on it. */
static __global__ void sort_pairs(int pairs, const PackedExpert *downs, int experts, Routes routes) {
    __shared__ int counts[MAX_EXPERTS], next[MAX_EXPERTS];
    auto runs_here = [&](int expert) { return downs[expert].packed.columns > 0; };
    for (int expert = threadIdx.x; expert < experts; expert += SORT_THREADS)
        counts[expert] = 0;
    for (int tile = threadIdx.x; tile < routes.tile_count; tile += SORT_THREADS)
        routes.tiles[tile].places.count = 0;
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += SORT_THREADS)
        if (runs_here(routes.choices[pair].expert))
            atomicAdd(&counts[routes.choices[pair].expert], 1);
    __syncthreads();

    for (int expert = threadIdx.x; expert < experts; expert += SORT_THREADS) {
        int place = 0, tile = 0, count = counts[expert];
        for (int earlier = 0; count > 0 && earlier < expert; earlier++) {
            place += counts[earlier];
            tile += CEIL_DIV(counts[earlier], routes.tile_pairs);
        }
        next[expert] = place;
        for (int done = 0; done < count; done += routes.tile_pairs)
            routes.tiles[tile++] = {expert, {place + done, min(count - done, routes.tile_pairs)}};
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += SORT_THREADS)
        if (runs_here(routes.choices[pair].expert))
            routes.sorted[atomicAdd(&next[routes.choices[pair].expert], 1)] = pair;
}

cudaError_t launch_sort_pairs(const Queue *queue, int rows, const PackedExpert *downs, int experts,
                              Routes routes) {
    sort_pairs<<<1, SORT_THREADS, 0, queue->stream>>>(rows * routes.chosen, downs, experts, routes);
    return cudaGetLastError();
}

enum { COMBINE_THREADS = 128 };

/* A row's experts are added in the order of its choices, so the sum is the same in every run. */
static __global__ void combine(Routes routes, const Combination op) {
    int row = blockIdx.x, column = (blockIdx.y * COMBINE_THREADS + threadIdx.x) * 4;
    if (column >= op.output.columns)
        return;
    float4 sum = op.accumulate ? load_four(op.output, row, column) : float4{};
    for (int pair = row * routes.chosen; pair < (row + 1) * routes.chosen; pair++) {
        PairChoice choice = routes.choices[pair];
        const PackedExpert &down = op.downs[choice.expert];
        if (down.packed.columns == 0)
            continue;
        float4 product = load_floats(op.products, pair, column);
        if (op.bias.data && down.begins)
            product = product + load_floats(op.bias, choice.expert, column);
        sum = sum + product * splat(choice.weight);
    }
    store_four(op.output, row, column, sum);
}

cudaError_t launch_combine(const Queue *queue, int rows, Routes routes, const Combination *op) {
    dim3 grid(rows, CEIL_DIV(op->output.columns, 4 * COMBINE_THREADS));
    combine<<<grid, COMBINE_THREADS, 0, queue->stream>>>(routes, *op);
    return cudaGetLastError();
}
