/* Loads and stores in a type that is known only at run time. Every thread takes the same branch. */
#pragma once

#include "kernels/cuda/kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

template <typename To, typename From> DEVICE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* Two 16-bit floats in a word: fp16 for any type but bf16. */
DEVICE uint32_t pack(Dtype dtype, float low, float high) {
    return dtype == DTYPE_BF16 ? bit_cast<uint32_t>(__floats2bfloat162_rn(low, high))
                               : bit_cast<uint32_t>(__floats2half2_rn(low, high));
}

DEVICE float2 unpack(Dtype dtype, uint32_t word) {
    return dtype == DTYPE_BF16 ? make_float2(__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000))
                               : __half22float2(bit_cast<__half2>(word));
}

/* `T` must be as wide as the rows' elements. */
template <typename T> DEVICE T *element(const Rows &rows, int row, int column) {
    return static_cast<T *>(rows.data) + (size_t)row * rows.stride + column;
}

DEVICE float load_activation(const Rows &rows, int row, int column) {
    return unpack(rows.dtype, *element<uint16_t>(rows, row, column)).x;
}

DEVICE float load_one(const Rows &rows, int row, int column) {
    return rows.dtype == DTYPE_FP32 ? *element<float>(rows, row, column) : load_activation(rows, row, column);
}

DEVICE void store_one(const Rows &rows, int row, int column, float value) {
    if (rows.dtype == DTYPE_FP32)
        *element<float>(rows, row, column) = value;
    else
        *element<uint16_t>(rows, row, column) = (uint16_t)pack(rows.dtype, value, 0);
}

/* For these two, `column` is a multiple of 4. */
DEVICE float4 load_floats(const Rows &rows, int row, int column) {
    return *reinterpret_cast<const float4 *>(element<float>(rows, row, column));
}

DEVICE void store_four(const Rows &rows, int row, int column, float4 four) {
    if (rows.dtype == DTYPE_FP32)
        *reinterpret_cast<float4 *>(element<float>(rows, row, column)) = four;
    else
        *reinterpret_cast<uint2 *>(element<uint16_t>(rows, row, column)) =
            make_uint2(pack(rows.dtype, four.x, four.y), pack(rows.dtype, four.z, four.w));
}

DEVICE float4 operator+(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

DEVICE float4 operator*(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

DEVICE float4 splat(float value) {
    return make_float4(value, value, value, value);
}

DEVICE float total(float4 four) {
    return (four.x + four.y) + (four.z + four.w);
}

/* The floats in 128 bits of 16-bit numbers. */
struct Eight {
    float of[8];
};

DEVICE Eight unpack_eight(Dtype dtype, uint4 bits) {
    float2 a = unpack(dtype, bits.x), b = unpack(dtype, bits.y);
    float2 c = unpack(dtype, bits.z), d = unpack(dtype, bits.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

DEVICE uint4 pack_eight(Dtype dtype, const Eight &eight) {
    const float *x = eight.of;
    return make_uint4(pack(dtype, x[0], x[1]), pack(dtype, x[2], x[3]), pack(dtype, x[4], x[5]),
                      pack(dtype, x[6], x[7]));
}

/* Activations from any column, with zeros for those from `count` on. One load, in a model of usual sizes. */
DEVICE Eight load_activations(const Rows &rows, int row, int column, int count) {
    if (count >= 8 && column % 8 == 0)
        return unpack_eight(rows.dtype,
                            *reinterpret_cast<const uint4 *>(element<uint16_t>(rows, row, column)));
    Eight eight;
    UNROLLED(i, 8) eight.of[i] = i < count ? load_activation(rows, row, column + i) : 0;
    return eight;
}
