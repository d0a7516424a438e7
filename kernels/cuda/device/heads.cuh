/* A warp makes one head of a row ready for attention: normalized and rotated, as a StoreOp says. A head has
 * at most SIZE channels, and is padded with zeros. No load waits for another. */
#pragma once

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"

/* A lane has every 32nd channel. */
template <int SIZE> struct Head {
    static constexpr int COUNT = SIZE / WARP;
    float of[COUNT];
};

DEVICE int lane_channel(int i) {
    return i * WARP + threadIdx.x % WARP;
}

/* What a channel adds to itself when it is rotated: `sign` × the `partner` channel × the sine of `pair`. */
struct Turn {
    int pair, partner;
    float sign;
};

DEVICE Turn turn_of(RotaryPairing pairing, int pairs, int channel) {
    if (pairing == ROTARY_ADJACENT)
        return {channel >> 1, channel ^ 1, channel & 1 ? 1.0f : -1.0f};
    return channel < pairs ? Turn{channel, channel + pairs, -1} : Turn{channel - pairs, channel - pairs, 1};
}

template <int SIZE> DEVICE void normalize(Head<SIZE> &head, float squares, const RotateStore &op) {
    float scale = inverse_root(lanes_reduce<WARP>(squares, Sum()), op.cache.head_size, op.epsilon);
    UNROLLED(i, head.COUNT) head.of[i] *= scale;
}

/* `index` counts the heads in a row of qkv. The norm's divisor comes last, which a rotation allows. */
template <int SIZE>
DEVICE Head<SIZE> load_rotated(const RotateStore &op, int row, int index, const Rows &norm) {
    int size = op.cache.head_size, pairs = op.angles.columns / 2;
    const uint16_t *from = element<uint16_t>(op.qkv, row, index * size);
    const float *weights = element<float>(norm, 0, 0), *angles = element<float>(op.angles, row, 0);
    Head<SIZE> head;
    float squares = 0;
    UNROLLED(i, head.COUNT) {
        int channel = lane_channel(i);
        bool inside = channel < size, turns = channel < 2 * pairs;
        Turn turn = turn_of(op.pairing, pairs, channel);
        uint16_t own_bits = inside ? from[channel] : 0, partner_bits = turns ? from[turn.partner] : 0;
        float own_weight = weights && inside ? weights[channel] : 1;
        float partner_weight = weights && turns ? weights[turn.partner] : 1;
        float cosine = turns ? angles[turn.pair] : 1, sine = turns ? angles[pairs + turn.pair] : 0;
        float own = unpack(op.qkv.dtype, own_bits).x, partner = unpack(op.qkv.dtype, partner_bits).x;
        squares += own * own;
        head.of[i] = own * own_weight * cosine + turn.sign * partner * partner_weight * sine;
    }
    if (weights)
        normalize(head, squares, op);
    return head;
}

template <int SIZE> DEVICE Head<SIZE> load_query(const RotateStore &op, int row, int head) {
    return load_rotated<SIZE>(op, row, head, op.query_norm);
}

template <int SIZE> struct KeyValue { Head<SIZE> key, value; };

/* A value is always finite, for tensor cores multiply it by 0 for the queries that must not see it, and that
 * would keep a NaN. Its key takes the NaN instead, which reaches only the queries that do see it. */
template <int SIZE> DEVICE KeyValue<SIZE> load_key_value(const RotateStore &op, int row, int kv_head) {
    int size = op.cache.head_size;
    const uint16_t *from = element<uint16_t>(op.qkv, row, (op.heads + op.cache.heads + kv_head) * size);
    Head<SIZE> value;
    uint16_t bits[value.COUNT];
    UNROLLED(i, value.COUNT) bits[i] = lane_channel(i) < size ? from[lane_channel(i)] : 0;
    Head<SIZE> key = load_rotated<SIZE>(op, row, op.heads + kv_head, op.key_norm);

    float squares = 0;
    UNROLLED(i, value.COUNT) {
        value.of[i] = unpack(op.qkv.dtype, bits[i]).x;
        squares += value.of[i] * value.of[i];
    }
    if (op.norms_values)
        normalize(value, squares, op);
    bool finite = true;
    UNROLLED(i, value.COUNT) finite &= isfinite(value.of[i]);
    if (!__all_sync(~0u, finite))
        UNROLLED(i, value.COUNT) key.of[i] = NAN, value.of[i] = 0;
    return {key, value};
}

template <int SIZE> DEVICE void put_head(uint16_t *to, int channels, Dtype dtype, const Head<SIZE> &head) {
    UNROLLED(i, head.COUNT) {
        if (lane_channel(i) < channels)
            to[lane_channel(i)] = (uint16_t)pack(dtype, head.of[i], 0);
    }
}

/* The keys of one head in a page. Its values follow them. */
DEVICE uint16_t *cached_keys(const PagedCache &cache, int page, int kv_head) {
    return cache.data + ((size_t)page * cache.heads + kv_head) * (2 * PAGE_TOKENS * cache.stride);
}

template <int SIZE>
DEVICE void put_in_cache(const RotateStore &op, int page, int position, int kv_head,
                         const KeyValue<SIZE> &pair) {
    const PagedCache &cache = op.cache;
    uint16_t *key = cached_keys(cache, page, kv_head) + position % PAGE_TOKENS * cache.stride;
    put_head(key, cache.head_size, op.qkv.dtype, pair.key);
    put_head(key + PAGE_TOKENS * cache.stride, cache.head_size, op.qkv.dtype, pair.value);
}
