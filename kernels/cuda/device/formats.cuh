/* How each type of weight gets from memory to the tensor cores.
 *
 * The weights are the A operand, 16 rows (a panel) at a time, and tokens lie across B. A slab is 64 bytes of
 * each of a panel's rows: a lane loads 128 adjacent bits from row q and from row q + 8. Those are not the
 * columns that mma expects of the lane, but a sum does not care about the order of its terms, so the lane
 * just takes the same columns of the input.
 *
 * A format has `fetch`, which calls `move(field, address)` for each piece of a lane's part of a slab, and
 * `weights`, which makes that into each of VECTORS runs of 8 columns. Their `row` is the lane's upper one,
 * and `column` its first. SLABS is how many a warp has registers to keep in flight, with the input and the
 * scales that they meet. PRODUCT is the type of the weights that come out. A format that is not COMMON gets
 * fewer variants of a kernel. */
#pragma once

#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/cooperate.cuh"

/* 128 bits of each of rows q and q + 8. */
struct RowPair {
    uint4 upper, lower;
};

template <int BITS, typename Move>
DEVICE void fetch_row_pair(const PackedMatrix &matrix, int row, int column, RowPair &pair, Move move) {
    size_t pitch = (unsigned)matrix.stride / 8 * BITS;
    const char *at = static_cast<const char *>(matrix.values) + row * pitch + (unsigned)column / 8 * BITS;
    move(&pair.upper, reinterpret_cast<const uint4 *>(at));
    move(&pair.lower, reinterpret_cast<const uint4 *>(at + 8 * pitch));
}

template <Dtype DTYPE> struct FloatFormat {
    static constexpr Dtype PRODUCT = DTYPE;
    static constexpr bool COMMON = true;
    static constexpr int VECTORS = 1, SLABS = 4;
    using Slab = RowPair;

    template <typename Move>
    DEVICE void fetch(const PackedMatrix &matrix, int row, int column, Slab &slab, Move move) {
        fetch_row_pair<16>(matrix, row, column, slab, move);
    }

    DEVICE RowPair weights(const PackedMatrix &, int, int, const Slab &slab, int) {
        return slab;
    }
};

/* ---- Codes ---- */

DEVICE int group_of(const PackedMatrix &matrix, int column) {
    return matrix.column_groups ? __ldg(matrix.column_groups + column) : column >> matrix.group_shift;
}

/* Of eight columns, from a multiple of 8. */
DEVICE void load_groups(const PackedMatrix &matrix, int column, int (&groups)[8]) {
    const int4 *at = reinterpret_cast<const int4 *>(matrix.column_groups + column);
    UNROLLED(i, 2) {
        int4 four = __ldg(at + i);
        groups[4 * i] = four.x, groups[4 * i + 1] = four.y, groups[4 * i + 2] = four.z,
                   groups[4 * i + 3] = four.w;
    }
}

/* Where group 0 of a row lies. The next group is PANEL_ROWS further on. */
DEVICE uint32_t *row_scales(const PackedMatrix &matrix, unsigned row) {
    return reinterpret_cast<uint32_t *>(matrix.scales) +
           (size_t)(row / PANEL_ROWS) * matrix.groups * PANEL_ROWS + row % 8 * 2 + row / 8 % 2;
}

/* Unless it is MIXED, a lane's columns share one scale, which is fetched with them. */
template <Dtype DTYPE, bool MIXED, Dtype TYPE> struct CodeFormat {
    static constexpr Dtype PRODUCT = TYPE;
    static constexpr bool COMMON = !MIXED;
    static constexpr int BITS = DTYPE == DTYPE_INT8 || DTYPE == DTYPE_FP8 ? 8 : 4, VECTORS = 16 / BITS;
    static constexpr int SLABS = BITS == 8 && !MIXED ? 4 : 2;

    struct Slab {
        RowPair codes;
        uint2 scales;
    };

    DEVICE const uint2 *find_scales(const PackedMatrix &matrix, int row, int group) {
        return reinterpret_cast<const uint2 *>(row_scales(matrix, row) + group * PANEL_ROWS);
    }

    template <typename Move>
    DEVICE void fetch(const PackedMatrix &matrix, int row, int column, Slab &slab, Move move) {
        fetch_row_pair<BITS>(matrix, row, column, slab.codes, move);
        if constexpr (!MIXED)
            move(&slab.scales, find_scales(matrix, row, group_of(matrix, column)));
    }

    DEVICE uint2 select(uint4 codes, int vector) {
        const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
        return BITS == 8 ? make_uint2(words[2 * vector], words[2 * vector + 1])
                         : make_uint2(words[vector], 0);
    }

    /* Outside the matrix any scale will do: the input is zero, or the sum is dropped. */
    DEVICE RowPair weights(const PackedMatrix &matrix, int row, int column, const Slab &slab, int vector) {
        uint2 upper = select(slab.codes.upper, vector), lower = select(slab.codes.lower, vector);
        if constexpr (!MIXED) {
            Factors both = read_factors<DTYPE, PRODUCT>(slab.scales.x, slab.scales.y);
            return {dequantize_alike<DTYPE, PRODUCT>(matrix, upper, twice(both, 0)),
                    dequantize_alike<DTYPE, PRODUCT>(matrix, lower, twice(both, 1))};
        } else {
            int groups[8];
            load_groups(matrix, min(column + 8 * vector, matrix.stride - 8), groups);
            uint32_t of_upper[8], of_lower[8];
            UNROLLED(i, 8) {
                uint2 scales = __ldg(find_scales(matrix, row < matrix.rows ? row : 0, groups[i]));
                of_upper[i] = scales.x, of_lower[i] = scales.y;
            }
            return {dequantize_mixed<DTYPE, PRODUCT>(matrix, upper, of_upper),
                    dequantize_mixed<DTYPE, PRODUCT>(matrix, lower, of_lower)};
        }
    }
};

/* Weights are read once, so they stay out of L1, which the input needs. */
DEVICE uint4 load_streaming(const void *from) {
    uint4 bits;
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(__cvta_generic_to_global(from)));
    return bits;
}

DEVICE bool is_inside(const PackedMatrix &matrix, int row, int column) {
    return row < matrix.rows && column < matrix.stride;
}

struct ToRegisters {
    template <typename Bits> __device__ void operator()(void *field, const Bits *from) const {
        Bits bits;
        if constexpr (sizeof bits == sizeof(uint4))
            bits = load_streaming(from);
        else
            bits = __ldg(from);
        if constexpr (sizeof bits < sizeof(uint32_t))
            *static_cast<uint32_t *>(field) = bits;
        else
            memcpy(field, &bits, sizeof bits);
    }
};

/* Starts to load a lane's part of a slab. Outside the matrix it is zeros, which make weights of 0. */
template <typename Format>
DEVICE typename Format::Slab load_slab(const PackedMatrix &matrix, int row, int column) {
    typename Format::Slab slab = {};
    if (is_inside(matrix, row, column))
        Format::fetch(matrix, row, column, slab, ToRegisters());
    return slab;
}

template <typename Format> constexpr int LANE_COLUMNS = 8 * Format::VECTORS;
template <typename Format> constexpr int COLUMNS = 4 * LANE_COLUMNS<Format>; /* in a slab */

template <Dtype DTYPE, Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_codes(bool mixed, const Launch &launch) {
    return mixed ? launch.template with<CodeFormat<DTYPE, true, PRODUCT>>()
                 : launch.template with<CodeFormat<DTYPE, false, PRODUCT>>();
}

/* Calls `launch.with<Format>()`, for a matrix that has no fine scales. */
template <Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_plain_format(const PackedMatrix &matrix, const Launch &launch) {
    switch (matrix.dtype) {
    case PRODUCT: return launch.template with<FloatFormat<PRODUCT>>();
    case DTYPE_INT8: return launch_in_codes<DTYPE_INT8, PRODUCT>(matrix.mixed, launch);
    case DTYPE_FP8: return launch_in_codes<DTYPE_FP8, PRODUCT>(matrix.mixed, launch);
    case DTYPE_INT4: return launch_in_codes<DTYPE_INT4, PRODUCT>(matrix.mixed, launch);
    case DTYPE_NF4:
    case DTYPE_FP4: return launch_in_codes<DTYPE_NF4, PRODUCT>(matrix.mixed, launch);
    default: return cudaErrorInvalidValue;
    }
}

/* Stores eight of a table's weights as floats. Those of its padding become 0, which their codes need not
 * mean. */
DEVICE void store_embedding(const PackedMatrix &table, Eight x, const Rows &output, int row, int column) {
    UNROLLED(i, 8) x.of[i] = column + i < table.columns ? x.of[i] : 0;
    store_four(output, row, column, make_float4(x.of[0], x.of[1], x.of[2], x.of[3]));
    store_four(output, row, column + 4, make_float4(x.of[4], x.of[5], x.of[6], x.of[7]));
}
