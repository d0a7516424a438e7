/* Where a context is split among warps or blocks, each leaves a Part for each query. A warp then joins a
 * query's parts, in their order. */
#pragma once

#include "kernels/cuda/device/attention_tiles.cuh"

enum { JOINED_AT_ONCE = 16 }; /* parts, whose loads are all in flight together */

enum { SOFTMAX_COPIES = 4 };

struct alignas(8) Softmax {
    float largest, total;
};

/* Its size keeps the rows of a band in different banks, and in whole sectors. */
template <int SIZE> struct alignas(16) Part {
    float output[SIZE]; /* not yet divided by the total */
    /* All the same. They fill a sector, which is then read without a trip to memory for the rest of it. */
    Softmax softmax[SOFTMAX_COPIES];
};

/* Writes the first `count` queries of a warp's band. */
template <int SIZE> DEVICE void put_parts(Part<SIZE> *to, const Running<SIZE> &running, int count) {
    UNROLLED(half, 2) {
        float total = lanes_reduce<4>(running.total[half], Sum());
        if (own_query(half) >= count)
            continue;
        Part<SIZE> &part = to[own_query(half)];
        part.softmax[threadIdx.x % SOFTMAX_COPIES] = {running.largest[half], total};
        UNROLLED(n, SIZE / 8) {
            *reinterpret_cast<float2 *>(&part.output[8 * n + own_pair()]) =
                make_float2(running.output[n][2 * half], running.output[n][2 * half + 1]);
        }
    }
}

/* A lane's share of one query: four channels in each 128. */
template <int SIZE> struct Joined {
    static constexpr int COUNT = CEIL_DIV(SIZE, 4 * WARP);
    Softmax softmax = {NO_SCORE, 0};
    float4 output[COUNT] = {};
};

DEVICE int joined_channel(int i) {
    return 4 * lane_channel(i);
}

/* Adds `count` parts, at most MOST, that `part_at` points to. They are the block's warps' or, if GLOBAL,
 * other blocks'. Each part's weight is worked out by one lane. */
template <int MOST, bool GLOBAL, int SIZE, typename PartAt>
DEVICE void join(Joined<SIZE> &joined, int count, PartAt part_at) {
    auto load = [](const auto *from) {
        if constexpr (GLOBAL)
            return __ldcg(from);
        else
            return *from;
    };
    int own = threadIdx.x % MOST;
    Softmax softmax = {NO_SCORE, 0};
    if (own < count)
        softmax = bit_cast<Softmax>(
            load(reinterpret_cast<const float2 *>(&part_at(own)->softmax[own % SOFTMAX_COPIES])));
    float4 outputs[MOST][joined.COUNT] = {};
    UNROLLED(part, MOST) UNROLLED(i, joined.COUNT) {
        if (part < count && joined_channel(i) < SIZE)
            outputs[part][i] =
                load(reinterpret_cast<const float4 *>(&part_at(part)->output[joined_channel(i)]));
    }

    float largest = fmaxf(joined.softmax.largest, lanes_reduce<MOST>(softmax.largest, Largest()));
    float shrink = power_of_two(joined.softmax.largest - largest);
    float weight = power_of_two(softmax.largest - largest);
    joined.softmax = {largest,
                      joined.softmax.total * shrink + lanes_reduce<MOST>(softmax.total * weight, Sum())};
    UNROLLED(i, joined.COUNT) joined.output[i] = joined.output[i] * splat(shrink);
    UNROLLED(part, MOST) {
        float4 factor = splat(__shfl_sync(~0u, weight, part));
        UNROLLED(i, joined.COUNT) joined.output[i] = joined.output[i] + outputs[part][i] * factor;
    }
}

/* `to` may be one of the parts that were joined. */
template <int SIZE> DEVICE void put_joined(Part<SIZE> &to, const Joined<SIZE> &joined) {
    __syncwarp();
    if (threadIdx.x % WARP < SOFTMAX_COPIES)
        to.softmax[threadIdx.x % WARP] = joined.softmax;
    UNROLLED(i, joined.COUNT) {
        if (joined_channel(i) < SIZE)
            *reinterpret_cast<float4 *>(&to.output[joined_channel(i)]) = joined.output[i];
    }
}

/* For a query whose whole context has been joined. */
template <int SIZE>
DEVICE void put_output(const Attention &op, const Query &query, const Joined<SIZE> &joined) {
    int size = op.cache.head_size;
    float inverse = inverse_total(op, query.head, joined.softmax.largest, joined.softmax.total);
    UNROLLED(i, joined.COUNT) {
        int channel = joined_channel(i);
        float4 four = joined.output[i] * splat(inverse);
        uint32_t words[] = {pack(op.output.dtype, four.x, four.y), pack(op.output.dtype, four.z, four.w)};
        uint16_t *to = element<uint16_t>(op.output, query.row, query.head * size + channel);
        if (size % 4 != 0) {
            UNROLLED(j, 4) if (channel + j < size) to[j] = uint16_t(words[j / 2] >> j % 2 * 16);
        } else if (channel < size) {
            *reinterpret_cast<uint2 *>(to) = make_uint2(words[0], words[1]);
        }
    }
}
