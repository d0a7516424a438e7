/* A product with a few tokens, whose time is that of reading the weights. A warp takes one panel. Its
 * weights go straight to its registers, many loads before any is used, and the input comes through L1.
 *
 * A lane's codes meet several vectors of the input. Each of those takes the place of a token in the tensor
 * core's tile, so a warp loads a slab's input at once and in whole lines. Every vector of weights is
 * multiplied by the whole tile, and only its own places are kept. */
#pragma once

#include "kernels/cuda/device/product_block.cuh"

template <typename Format> constexpr int NARROW_TOKENS = TILE_TOKENS / Format::VECTORS;

/* What a lane loads for a step. */
template <typename Format> struct NarrowLoads {
    typename Format::Slab slabs[Format::SLABS];
    uint4 inputs[Format::SLABS];
};

template <typename Format>
static __global__ void __launch_bounds__(PRODUCT_WARPS *WARP, Format::COMMON ? 2 : 1)
    product_narrow(const Product op, const ProductCut cut, float *scratch, unsigned *arrivals) {
    constexpr int SLABS = Format::SLABS, TOKENS = NARROW_TOKENS<Format>;
    /* Small codes take long to decode, so the next step's are loaded meanwhile, if there are registers. */
    constexpr bool LOADS_AHEAD = Format::COMMON && sizeof(NarrowLoads<Format>) < 160;
    PairTile tile = find_tokens<TOKENS>(op, cut);
    if (tile.places.count == 0)
        return;
    const WarpRole role = find_role<1>(op, cut, tile);
    int quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4, start = input_start(op, tile, quad % TOKENS);
    auto column = [&](int step, int slab) {
        return ((step * cut.turns + role.turn) * SLABS + slab) * COLUMNS<Format> +
               member * LANE_COLUMNS<Format>;
    };
    auto load = [&](int step) {
        NarrowLoads<Format> loads = {};
        UNROLLED(s, SLABS) loads.slabs[s] = load_slab<Format>(role.matrix, role.row, column(step, s));
        UNROLLED(s, SLABS) {
            int vector = unsigned(column(step, s)) / 8 + quad / TOKENS;
            if (start >= 0 && 8 * vector < role.input_end)
                loads.inputs[s] = __ldg(static_cast<const uint4 *>(op.input.data) + (start + vector));
        }
        return loads;
    };

    float of_vectors[Format::VECTORS][4] = {};
    NarrowLoads<Format> next = LOADS_AHEAD ? load(role.first_step) : NarrowLoads<Format>{};
#pragma unroll 1
    for (int step = role.first_step; step < role.end_step; step++) {
        NarrowLoads<Format> own = LOADS_AHEAD ? next : load(step);
        if (LOADS_AHEAD && step + 1 < role.end_step)
            next = load(step + 1);
        UNROLLED(s, SLABS) UNROLLED(v, Format::VECTORS) {
            RowPair weights = Format::weights(role.matrix, role.row, column(step, s), own.slabs[s], v);
            multiply_vector<Format>(of_vectors[v], weights, own.inputs[s]);
        }
    }

    float sums[1][1][4] = {};
    UNROLLED(v, Format::VECTORS) UNROLLED(i, 4) {
        if (2 * member / TOKENS == v)
            sums[0][0][i] = of_vectors[v][i];
    }
    __shared__ float4 shared[PRODUCT_WARPS * TILE_TOKENS * (PANEL_ROWS + SUMS_PADDING) / 4];
    finish_block<TOKENS>(sums, reinterpret_cast<float *>(shared), op, cut, tile, role, scratch, arrivals);
}

template <typename Format> static cudaError_t launch_narrow(const Queue *queue, const Product &op) {
    ProductCut cut = cut_narrow_product(queue, &op, {NARROW_TOKENS<Format>, Format::SLABS * COLUMNS<Format>});
    product_narrow<Format><<<grid_of(cut), cut.warps * WARP, 0, queue->stream>>>(
        op, cut, static_cast<float *>(queue->scratch), queue->arrivals);
    return cudaGetLastError();
}
