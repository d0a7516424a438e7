/* Products with each pair's own expert, all in one launch. */
#include "kernels/cuda/device/slabs.cuh"

enum { WARPS = 8 };

DEVICE PairTile find_tile(const Routes &routes, const GroupedMatmul &op) {
    if (!op.unrouted_rows)
        return routes.tiles[blockIdx.x];
    int tiles = CEIL_DIV(op.unrouted_rows, routes.tile_pairs), first = blockIdx.x % tiles * routes.tile_pairs;
    return {int(blockIdx.x / tiles), {first, min(op.unrouted_rows - first, routes.tile_pairs)}};
}

/* The grid is [tile][panels][group]. `turns` warps share a panel and take turns along it, so a block has
 * WARPS / turns panels. An expert's tiles are neighbours, so its weights come from memory once and then from
 * L2. */
template <typename Format, int TILES>
static __global__ void __launch_bounds__(WARPS *WARP, 2)
    grouped_matmul(Routes routes, const GroupedMatmul op, int turns) {
    constexpr int SLABS = Format::SLABS, TURN = SLABS * COLUMNS<Format>;
    PairTile tile = find_tile(routes, op);
    if (tile.places.count == 0)
        return;
    const PackedMatrix matrix = (blockIdx.z ? op.groups[1] : op.groups[0])[tile.expert].packed;
    int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    int first_row = blockIdx.y * (WARPS / turns) * PANEL_ROWS,
        row = first_row + warp / turns * PANEL_ROWS + quad;
    int tiles = CEIL_DIV(tile.places.count, TILE_TOKENS);
    auto pair_of = [&](int token) {
        return op.unrouted_rows ? tile.places.begin + token : routes.sorted[tile.places.begin + token];
    };

    const uint16_t *inputs[TILES];
    UNROLLED(t, TILES) {
        int token = t * TILE_TOKENS + quad, pair = token < tile.places.count ? pair_of(token) : -1;
        inputs[t] = pair < 0 ? nullptr
                             : element<uint16_t>(op.input, op.input_by_pair ? pair : pair / routes.chosen,
                                                 tile.expert * op.input_step);
    }
    /* Past the matrix's own columns, the input is not this expert's. */
    int input_end = ROUND_UP(matrix.columns, 8), end = row < matrix.rows ? matrix.stride : 0;

    float sums[1][TILES][4] = {};
#pragma unroll 1
    for (int begin = warp % turns * TURN; begin < end; begin += turns * TURN) {
        auto column = [&](int slab) {
            return begin + slab * COLUMNS<Format> + member * LANE_COLUMNS<Format>;
        };
        typename Format::Slab slabs[SLABS][1];
        UNROLLED(s, SLABS) slabs[s][0] = load_slab<Format>(matrix, row, column(s));
        UNROLLED(s, SLABS) {
            auto input = [&](int t, int vector) {
                int at = column(s) + 8 * vector;
                return inputs[t] && at < input_end ? __ldg(reinterpret_cast<const uint4 *>(inputs[t] + at))
                                                   : uint4{};
            };
            multiply_slab<Format>(matrix, row, column(s), slabs[s], input, tiles, sums);
        }
    }

    __shared__ float of_warps[WARPS][TILES * TILE_TOKENS][PANEL_ROWS];
    UNROLLED(t, TILES)
    UNROLLED(i, 4) of_warps[warp][t * TILE_TOKENS + 2 * member + i % 2][quad + 8 * (i / 2)] = sums[0][t][i];
    __syncthreads();
    const Rows &bias = blockIdx.z ? op.biases[1] : op.biases[0];
    int block_rows = WARPS / turns * PANEL_ROWS;
    for (int i = threadIdx.x; i < tile.places.count * block_rows; i += WARPS * WARP) {
        int token = i / block_rows, within = i % block_rows, own_row = first_row + within;
        float sum = bias.data && own_row < matrix.rows ? *element<float>(bias, tile.expert, own_row) : 0;
        for (int turn = 0; turn < turns; turn++)
            sum += of_warps[within / PANEL_ROWS * turns + turn][token][within % PANEL_ROWS];
        if (own_row < op.width)
            store_one(op.output, pair_of(token),
                      tile.expert * op.output_step + blockIdx.z * op.width + own_row, sum);
    }
}

/* A few rows leave most of the GPU idle unless many warps share each panel. Many rows fill it as they are. */
struct LaunchGrouped {
    const Queue *queue;
    Routes routes;
    const GroupedMatmul &op;

    template <typename Format> cudaError_t with() const {
        bool few = routes.tile_pairs == FEW_TILE_PAIRS;
        int turns = 1;
        while (few && turns < WARPS && 2 * turns * Format::SLABS * COLUMNS<Format> <= op.form.stride)
            turns *= 2;
        dim3 grid(routes.tile_count, CEIL_DIV(op.width, WARPS / turns * PANEL_ROWS), op.group_count);
        auto kernel = few ? grouped_matmul<Format, FEW_TILE_PAIRS / TILE_TOKENS>
                          : grouped_matmul<Format, MANY_TILE_PAIRS / TILE_TOKENS>;
        kernel<<<grid, WARPS * WARP, 0, queue->stream>>>(routes, op, turns);
        return cudaGetLastError();
    }
};

cudaError_t launch_grouped_matmul(const Queue *queue, Routes routes, const GroupedMatmul *op) {
    return launch_in_format(op->form, LaunchGrouped{queue, routes, *op});
}
