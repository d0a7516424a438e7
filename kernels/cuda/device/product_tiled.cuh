/* A product in which a block has room for 16 to 96 tokens, for batches and for prompts. Weights and input
 * travel to shared memory in stages, up to three ahead of the one in use. Codes stay packed there, and become
 * weights in registers just before they are multiplied. */
#pragma once

#include "kernels/cuda/device/product_block.cuh"

extern __shared__ uint4 product_stages[];

/* A stage holds each warp's slabs, and then the input of each turn. */
template <typename Format, int TILES> struct ProductStage {
    static constexpr int TOKENS = TILES * TILE_TOKENS;
    static constexpr int SLABS = Format::VECTORS == 1 ? 2 : 1; /* so that a token's input is whole lines */
    static constexpr int WIDTH = SLABS * COLUMNS<Format>, VECTORS = WIDTH / 8;
    static constexpr int SLAB_BYTES = WARP * sizeof(typename Format::Slab);
    static constexpr int WARP_BYTES = SLABS * TILED_PANELS * SLAB_BYTES;
    static constexpr int INPUT_BYTES = TOKENS * VECTORS * sizeof(uint4);

    char *slabs; /* of this warp */
    uint4 *inputs;

    __device__ ProductStage(const ProductCut &cut, int index) {
        char *start = reinterpret_cast<char *>(product_stages) +
                      index * (cut.warps * WARP_BYTES + cut.turns * INPUT_BYTES);
        slabs = start + threadIdx.x / WARP * WARP_BYTES;
        inputs = reinterpret_cast<uint4 *>(start + cut.warps * WARP_BYTES);
    }

    __device__ char *slab(int s, int panel) const {
        return slabs + (s * TILED_PANELS + panel) * SLAB_BYTES;
    }

    /* Eight lanes are served at once: two tokens, and of each four vectors that lie Format::VECTORS apart. So
     * a line's vectors trade places until those eight are in different banks. */
    DEVICE unsigned shuffled(unsigned token, unsigned vector) {
        return vector ^ (Format::VECTORS == 1 ? token % 2 * 4 : token % 2 + vector / 8 * 2);
    }
};

/* Each field of a slab has the lanes' pieces side by side. A copy is of at least a word, so a smaller piece
 * comes with its neighbour. */
template <typename Bits> DEVICE char *place_of_piece(char *stored, const void *slab, const void *field) {
    int offset = static_cast<const char *>(field) - static_cast<const char *>(slab);
    return stored + offset * WARP + threadIdx.x % WARP * MAX(sizeof(Bits), sizeof(uint32_t));
}

struct ToStage {
    char *stored;
    const void *slab;
    bool inside; /* the matrix. Zeros are stored for the rest */

    template <typename Bits> __device__ void operator()(void *field, const Bits *from) const {
        constexpr int BYTES = MAX(sizeof(Bits), sizeof(uint32_t));
        uint32_t to = shared_address(place_of_piece<Bits>(stored, slab, field)), taken = inside ? BYTES : 0;
        size_t address = __cvta_generic_to_global(from) & ~(BYTES - sizeof(Bits));
        if constexpr (BYTES == sizeof(uint4))
            asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(address),
                         "r"(taken)
                         : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(address), "n"(BYTES),
                         "r"(taken)
                         : "memory");
    }
};

/* The compiler would cut some of these in two, and their halves would meet bank conflicts. */
DEVICE uint4 load_shared(const void *from) {
    uint4 bits;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(shared_address(from))
                 : "memory");
    return bits;
}

struct FromStage {
    char *stored;
    const void *slab;

    template <typename Bits> __device__ void operator()(void *field, const Bits *from) const {
        const char *piece = place_of_piece<Bits>(stored, slab, field);
        if constexpr (sizeof(Bits) < sizeof(uint32_t)) {
            *static_cast<uint32_t *>(field) =
                *reinterpret_cast<const Bits *>(piece + reinterpret_cast<uintptr_t>(from) % sizeof(uint32_t));
        } else {
            Bits bits = *reinterpret_cast<const Bits *>(piece);
            memcpy(field, &bits, sizeof bits);
        }
    }
};

/* Waits for the whole block's copies of the oldest stage that is on its way. */
DEVICE void await_stage(int stages) {
    static_assert(MOST_STAGES == 4);
    if (stages == 4)
        await_own_copies<2>();
    else if (stages == 3)
        await_own_copies<1>();
    else
        await_own_copies<0>();
    __syncthreads();
}

/* Eight threads share a token, and those 32 and 64 after it. `starts` has each one's input_start. A copy
 * that is not wanted reads nothing, so its address may be outside the input. */
template <typename Own>
DEVICE void fetch_inputs(const Own &stage, const Product &op, const ProductCut &cut, const int *starts,
                         int input_end, int step) {
    constexpr int SHARERS = 8, APART = MIN(Own::TOKENS, PRODUCT_WARPS * WARP / SHARERS);
    unsigned own = threadIdx.x % SHARERS;
#pragma unroll 1
    for (unsigned line = threadIdx.x / SHARERS; line < cut.turns * APART; line += blockDim.x / SHARERS) {
        int turn = line / APART, token = line % APART,
            vector = (step * cut.turns + turn) * Own::VECTORS + own;
        const uint4 *from = static_cast<const uint4 *>(op.input.data) + vector;
        int own_starts[Own::TOKENS / APART];
        UNROLLED(t, Own::TOKENS / APART) own_starts[t] = starts[token + t * APART];
        UNROLLED(i, Own::VECTORS / SHARERS) {
            uint4 *to = stage.inputs + (turn * Own::TOKENS + token) * Own::VECTORS +
                        Own::shuffled(token, own + i * SHARERS);
            UNROLLED(t, Own::TOKENS / APART) {
                copy_async(to + t * APART * Own::VECTORS, from + own_starts[t] + i * SHARERS,
                           own_starts[t] >= 0 && 8 * (vector + i * SHARERS) < input_end);
            }
        }
    }
}

template <typename Format, int TILES>
static __global__ void __launch_bounds__(PRODUCT_WARPS *WARP, TILES <= 2 ? 2 : 1)
    product_tiled(const Product op, const ProductCut cut, float *scratch, unsigned *arrivals) {
    using Own = ProductStage<Format, TILES>;
    using Slab = typename Format::Slab;
    __shared__ int starts[Own::TOKENS];
    PairTile tile = find_tokens<Own::TOKENS>(op, cut);
    if (tile.places.count == 0)
        return;
    if (threadIdx.x < Own::TOKENS)
        starts[threadIdx.x] = input_start(op, tile, threadIdx.x);
    const WarpRole role = find_role<TILED_PANELS>(op, cut, tile);
    const PackedMatrix &matrix = role.matrix;
    unsigned quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    auto column = [&](int step, int slab) {
        return (step * cut.turns + role.turn) * Own::WIDTH + slab * COLUMNS<Format> +
               member * LANE_COLUMNS<Format>;
    };
    /* Where a lane is outside the matrix, it names a place inside, which is not read. */
    auto move_slab = [&](int step, int s, int panel, Slab &slab, auto move) {
        int row = role.row + panel * PANEL_ROWS, own = column(step, s);
        Format::fetch(matrix, row < matrix.rows ? row : 0, own < matrix.stride ? own : 0, slab, move);
    };
    int end = op.members[0] ? CEIL_DIV(role.matrix.stride, cut.turns * Own::WIDTH) : role.end_step;

    float sums[TILED_PANELS][TILES][4] = {};
    int filled = 0; /* the stage that is free, which is the one before that in use */
#pragma unroll 1
    for (int step = role.first_step - (cut.stages - 1); step < end; step++) {
        await_stage(cut.stages);
        if (int ahead = step + cut.stages - 1; ahead < end) {
            Own stage(cut, filled);
            UNROLLED(p, TILED_PANELS) UNROLLED(s, Own::SLABS) {
                Slab slab;
                bool inside = is_inside(matrix, role.row + p * PANEL_ROWS, column(ahead, s));
                move_slab(ahead, s, p, slab, ToStage{stage.slab(s, p), &slab, inside});
            }
            fetch_inputs(stage, op, cut, starts, role.input_end, ahead);
        }
        close_copy_group();
        filled = filled + 1 < cut.stages ? filled + 1 : 0;
        if (step < role.first_step)
            continue;

        Own stage(cut, filled);
        const uint4 *own_input = stage.inputs + (role.turn * Own::TOKENS + quad) * Own::VECTORS;
        UNROLLED(s, Own::SLABS) {
            Slab slabs[TILED_PANELS] = {};
            UNROLLED(p, TILED_PANELS) move_slab(step, s, p, slabs[p], FromStage{stage.slab(s, p), &slabs[p]});
            UNROLLED(v, Format::VECTORS) {
                RowPair weights[TILED_PANELS];
                UNROLLED(p, TILED_PANELS) {
                    weights[p] =
                        Format::weights(matrix, role.row + p * PANEL_ROWS, column(step, s), slabs[p], v);
                }
                const uint4 *of_first_tile =
                    own_input + Own::shuffled(quad, (4 * s + member) * Format::VECTORS + v);
                UNROLLED(t, TILES) {
                    uint4 input = load_shared(of_first_tile + t * TILE_TOKENS * Own::VECTORS);
                    UNROLLED(p, TILED_PANELS) multiply_vector<Format>(sums[p][t], weights[p], input);
                }
            }
        }
    }
    __syncthreads();
    finish_block<Own::TOKENS>(sums, reinterpret_cast<float *>(product_stages), op, cut, tile, role, scratch,
                              arrivals);
}

template <typename Format, int TILES> static cudaError_t launch_tiled(const Queue *queue, const Product &op) {
    using Own = ProductStage<Format, TILES>;
    ProductCut cut = cut_tiled_product(queue, &op, {Own::TOKENS, Own::WIDTH, Own::WARP_BYTES});
    if (cut.warps == 0)
        return cudaErrorLaunchOutOfResources;
    /* Always the same, so that no later launch takes it away from one in a graph. */
    int most = queue->shared_bytes - STATIC_SHARED_BYTES;
    if (cudaError_t status = cudaFuncSetAttribute(product_tiled<Format, TILES>,
                                                  cudaFuncAttributeMaxDynamicSharedMemorySize, most))
        return status;
    product_tiled<Format, TILES><<<grid_of(cut), cut.warps * WARP, cut.shared_bytes, queue->stream>>>(
        op, cut, static_cast<float *>(queue->scratch), queue->arrivals);
    return cudaGetLastError();
}
