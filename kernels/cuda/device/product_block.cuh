/* What both kernels for products share: a block's place in the work, its multiplications, and what becomes
 * of its sums.
 *
 * The grid's y counts blocks of rows and their splits. Blocks of tokens go in bands, along x and then z, so
 * that the blocks which run together find one another's weights and inputs in L2. */
#pragma once

#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/activations.cuh"
#include "kernels/cuda/device/fine_formats.cuh"
#include "kernels/cuda/product_cuts.h"

static inline dim3 grid_of(const ProductCut &cut) {
    enum { BAND = 8 };
    int bands = CEIL_DIV(cut.token_blocks, BAND);
    return dim3(CEIL_DIV(cut.token_blocks, bands), cut.row_blocks * cut.splits, bands);
}

DEVICE int token_block() {
    return blockIdx.z * gridDim.x + blockIdx.x;
}

/* The block's tokens, of which there may be none. A lone matrix counts as member 0. */
template <int TOKENS> DEVICE PairTile find_tokens(const Product &op, const ProductCut &cut) {
    if (token_block() >= cut.token_blocks)
        return {};
    unsigned parts = CEIL_DIV(op.rows, TOKENS);
    int tile = token_block() / parts, skipped = token_block() % parts * TOKENS;
    PairTile whole = op.tiles ? op.tiles[tile] : PairTile{tile, {0, op.rows}};
    return {whole.expert, {whole.places.begin + skipped, min(max(whole.places.count - skipped, 0), TOKENS)}};
}

DEVICE int output_row(const Product &op, PairTile tile, int token) {
    return op.tiles ? op.sorted[tile.places.begin + token] : tile.places.begin + token;
}

/* Where a token's input starts, counting in vectors of 8 columns; or -1 past the block's tokens. */
DEVICE int input_start(const Product &op, PairTile tile, int token) {
    if (token >= tile.places.count)
        return -1;
    int row = op.tiles ? (unsigned)output_row(op, tile, token) / op.row_pairs : tile.places.begin + token;
    return row * (op.input.stride / 8) + tile.expert * (op.input_step / 8);
}

/* A warp's part of its block's work. The first half of the warps have the gate, if there is one. */
struct WarpRole {
    PackedMatrix matrix;
    int row;   /* the lane's upper one, in its first panel */
    int place; /* of that row among the block's */
    int turn;
    int first_step, end_step;
    int input_end; /* past this column, the input is not this matrix's */
};

/* A ProductCut's warps, turns and rows are powers of two. */
DEVICE int divide_by_power(int value, int power) {
    return value >> (__ffs(power) - 1);
}

DEVICE int side_rows(const Product &op, const ProductCut &cut) {
    return cut.block_rows >> op.activating.gated;
}

DEVICE int first_block_row(const Product &op, const ProductCut &cut) {
    return blockIdx.y / cut.splits * side_rows(op, cut);
}

template <int PANELS> DEVICE WarpRole find_role(const Product &op, const ProductCut &cut, PairTile tile) {
    int warp = threadIdx.x / WARP,
        place = divide_by_power(warp, cut.turns) * PANELS * PANEL_ROWS + threadIdx.x % WARP / 4;
    bool is_up = place >= side_rows(op, cut);
    unsigned split = blockIdx.y % cut.splits;
    WarpRole role = {op.matrix,
                     first_block_row(op, cut) + place + (is_up ? op.up_row - side_rows(op, cut) : 0),
                     place,
                     warp & (cut.turns - 1),
                     int(split * cut.steps / cut.splits),
                     int((split + 1) * cut.steps / cut.splits),
                     op.input.stride};
    if (op.members[0]) {
        role.matrix = (is_up ? op.members[1] : op.members[0])[tile.expert].packed;
        role.input_end = ROUND_UP(role.matrix.columns, 8);
    }
    return role;
}

/* Adds the products of a panel's weights with the same 8 columns of each lane's `input`. */
template <typename Format>
DEVICE void multiply_vector(float (&sums)[4], const RowPair &weights, uint4 input) {
    uint4 a = weights.upper, b = weights.lower;
    mma<Format::PRODUCT>(sums, make_uint4(a.x, b.x, a.y, b.y), input.x, input.y);
    mma<Format::PRODUCT>(sums, make_uint4(a.z, b.z, a.w, b.w), input.z, input.w);
}

/* A block's sums in shared memory, as [part][token][row], where the parts are still to be added. Threads take
 * them four adjacent rows at a time. */
template <int TOKENS> struct Sums {
    float *data;
    int parts, tokens, rows; /* that the block has */

    __device__ float *at(int part, int token, int row) const {
        return data + (part * TOKENS + token) * (rows + SUMS_PADDING) + row;
    }

    __device__ float4 &four(int part, int token, int row) const {
        return *reinterpret_cast<float4 *>(at(part, token, row));
    }
};

/* A thread's part of `rows` rows of sums: four of the rows, and every `step`th token. */
struct SumsShare {
    int row, first_token, step;

    __device__ explicit SumsShare(int rows)
        : row(4 * threadIdx.x & (rows - 1)), first_token(divide_by_power(4 * threadIdx.x, rows)),
          step(divide_by_power(4 * blockDim.x, rows)) {
    }
};

/* Leaves the totals in part 0, of the last block of a split to finish. False in the others. */
template <int TOKENS>
DEVICE bool add_parts_and_splits(const Sums<TOKENS> &sums, const ProductCut &cut, float *scratch,
                                 unsigned *arrivals) {
    constexpr int AT_ONCE = TOKENS > TILE_TOKENS ? TOKENS_AT_ONCE : 1;
    SumsShare own(sums.rows);
    int item = token_block() * cut.row_blocks + blockIdx.y / cut.splits;
    auto of_split = [&](int split, int token) {
        return reinterpret_cast<float4 *>(
            scratch + ((item * cut.splits + split) * TOKENS + token) * sums.rows + own.row);
    };
#pragma unroll 1
    for (int token = own.first_token; token < sums.tokens; token += own.step) {
        float4 sum = sums.four(0, token, own.row);
#pragma unroll 1
        for (int part = 1; part < sums.parts; part++)
            sum = sum + sums.four(part, token, own.row);
        if (cut.splits == 1)
            sums.four(0, token, own.row) = sum;
        else
            *of_split(blockIdx.y % cut.splits, token) = sum;
    }
    if (cut.splits == 1)
        return true;
    if (!arrives_last(arrivals + item, cut.splits))
        return false;

#pragma unroll 1
    for (int first = own.first_token; first < sums.tokens; first += AT_ONCE * own.step) {
        float4 totals[AT_ONCE] = {};
#pragma unroll 1
        for (int split = 0; split < cut.splits; split += SPLITS_AT_ONCE) {
            float4 parts[SPLITS_AT_ONCE][AT_ONCE] = {};
            UNROLLED(s, SPLITS_AT_ONCE) UNROLLED(t, AT_ONCE) {
                if (split + s < cut.splits && first + t * own.step < sums.tokens)
                    parts[s][t] = __ldcg(of_split(split + s, first + t * own.step));
            }
            UNROLLED(s, SPLITS_AT_ONCE) UNROLLED(t, AT_ONCE) totals[t] = totals[t] + parts[s][t];
        }
        UNROLLED(t, AT_ONCE) {
            if (first + t * own.step < sums.tokens)
                sums.four(0, first + t * own.step, own.row) = totals[t];
        }
    }
    return true;
}

DEVICE float4 load_bias(const Rows &bias, int member, int row, const WarpRole &role) {
    return bias.data && row < role.matrix.rows ? load_floats(bias, member, row) : float4{};
}

/* The activation's code is long, so the four values take turns through one copy of it. */
DEVICE float4 activate_four(const Activating &how, float4 values, float4 ups) {
#pragma unroll 1
    for (int i = 0; i < 4; i++) {
        float first =
            how.gated ? apply_gate(how.function, how.limit, values.x, ups.x) : apply(how.function, values.x);
        values = make_float4(values.y, values.z, values.w, first);
        ups = make_float4(ups.y, ups.z, ups.w, 0);
    }
    return values;
}

template <int TOKENS>
DEVICE void write_totals(const Sums<TOKENS> &sums, const Product &op, const ProductCut &cut, PairTile tile,
                         const WarpRole &role) {
    SumsShare own(side_rows(op, cut));
    int row = first_block_row(op, cut) + own.row, count = min(op.width - row, 4);
    if (count <= 0)
        return;
    float4 bias = load_bias(op.biases[0], tile.expert, row, role),
           up_bias = load_bias(op.biases[1], tile.expert, row, role);
    int column = tile.expert * op.output_step + row, size = op.output.dtype == DTYPE_FP32 ? 4 : 2;
    bool whole =
        count == 4 && (reinterpret_cast<uintptr_t>(op.output.data) + column * size) % (4 * size) == 0;
#pragma unroll 1
    for (int token = own.first_token; token < sums.tokens; token += own.step) {
        int to = output_row(op, tile, token);
        float4 x = sums.four(0, token, own.row) + bias;
        if (op.activating.applies)
            x = activate_four(op.activating, x,
                              op.activating.gated ? sums.four(0, token, sums.rows / 2 + own.row) + up_bias
                                                  : x);
        if (whole) {
            store_four(op.output, to, column, op.accumulate ? x + load_four(op.output, to, column) : x);
            continue;
        }
#pragma unroll 1
        for (int i = 0; i < count; i++, x = make_float4(x.y, x.z, x.w, 0))
            store_one(op.output, to, column + i,
                      op.accumulate ? x.x + load_one(op.output, to, column + i) : x.x);
    }
}

/* From the warps' registers to the output, through `shared` memory that nothing else is using. A warp's tiles
 * hold one part of the sums of TOKENS tokens, or several parts in a row. */
template <int TOKENS, int PANELS, int TILES>
DEVICE void finish_block(const float (&own)[PANELS][TILES][4], float *shared, const Product &op,
                         const ProductCut &cut, PairTile tile, const WarpRole &role, float *scratch,
                         unsigned *arrivals) {
    constexpr int PARTS = TILES * TILE_TOKENS / TOKENS;
    Sums<TOKENS> sums = {shared, cut.turns * PARTS, tile.places.count, cut.block_rows};
    UNROLLED(t, TILES) UNROLLED(p, PANELS) UNROLLED(i, 4) {
        *sums.at(role.turn * PARTS, t * TILE_TOKENS + threadIdx.x % 4 * 2 + i % 2,
                 role.place + p * PANEL_ROWS + i / 2 * 8) = own[p][t][i];
    }
    __syncthreads();
    if (sums.parts > 1 || cut.splits > 1) {
        if (!add_parts_and_splits(sums, cut, scratch, arrivals))
            return;
        __syncthreads();
    }
    write_totals(sums, op, cut, tile, role);
}
