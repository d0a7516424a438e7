/* The formats with fine scales.
 *
 * A run is 32 adjacent columns, and a lane takes one run of rows q and q + 8. Those have a place in each of
 * the matrix's arrays, and the places of a warp's lanes follow one another. So every load is of whole lines,
 * however few bits a code has. A place holds:
 *
 *   codes    a word of each row in turn, as many of each as a code has bits. They are cut into planes of 16
 *            bytes a place, and a last one of 8 if the bits are odd
 *   fines    the fine scale of each group in the run, then each fine minimum. Each is the upper row's, then
 *            the lower row's
 *
 * The coarse scale and minimum lie likewise, in a place for each COARSE_COLUMNS. For a product in fp16, the
 * outermost scale has been multiplied by a power of two, the divisor, and levels come out as much smaller.
 * For one in bf16 the scales are as they were stored, and are multiplied out in fp32.
 *
 * A row's integer codes are two streams of bits: the even columns' in the low halves of its words, and the
 * odd columns' in the high halves. Codes that choose levels are nibbles in order, but an E2M1's sign lies
 * apart. */
#pragma once

#include "kernels/cuda/device/formats.cuh"

#include <type_traits>

enum { SLAB_RUNS = 4, COARSE_RUNS = COARSE_COLUMNS / FINE_RUN_COLUMNS };

/* `row` may be either of the two. A panel's last slab may have fewer runs than the others. */
DEVICE unsigned place_of(const PackedMatrix &matrix, unsigned row, unsigned run) {
    unsigned runs = (unsigned)matrix.stride / FINE_RUN_COLUMNS, first = run - run % SLAB_RUNS;
    return (row / PANEL_ROWS * runs + first) * 8 + row % 8 * min(runs - first, SLAB_RUNS) + run % SLAB_RUNS;
}

DEVICE unsigned coarse_place_of(const PackedMatrix &matrix, unsigned row, unsigned run) {
    return (row / PANEL_ROWS * matrix.groups + (matrix.fine.first_run + run) / COARSE_RUNS) * 8 + row % 8;
}

DEVICE char *plane_of(const PackedMatrix &matrix, int plane) {
    size_t places = (unsigned)matrix.rows / 2 * ((unsigned)matrix.stride / FINE_RUN_COLUMNS);
    return static_cast<char *>(matrix.values) + plane * places * sizeof(uint4);
}

/* Where the sign of an E2M1 goes in its word, so that it is at the top of the byte that its level gets. */
DEVICE int sign_bit_of(int nibble) {
    return nibble < 4 ? 8 * nibble + 7 : 8 * (nibble - 4) + 3;
}

/* A place of 2, 4 or 8 bytes. */
template <int BYTES> DEVICE auto find_place(const void *array, unsigned place) {
    using Bits = std::conditional_t<BYTES == 8, uint2, std::conditional_t<BYTES == 4, uint32_t, uint16_t>>;
    return static_cast<const Bits *>(array) + place;
}

/* Fine types and minimums are parameters of the launch, and every thread takes the same branches. Where the
 * dtype has only one form, they are constants. */
template <Dtype DTYPE, Dtype TYPE> struct FineFormat {
    static constexpr Dtype PRODUCT = TYPE;
    static constexpr bool COMMON =
        DTYPE != DTYPE_INT2 && DTYPE != DTYPE_INT3 && DTYPE != DTYPE_INT5 && DTYPE != DTYPE_IQ4;
    static constexpr int VECTORS = FINE_RUN_COLUMNS / 8, SLABS = 2;
    static constexpr bool IS_E2M1 = DTYPE == DTYPE_MXFP4 || DTYPE == DTYPE_NVFP4;
    static constexpr bool IN_BLOCKS = DTYPE == DTYPE_INT2 || DTYPE == DTYPE_INT3 || DTYPE == DTYPE_INT6;
    static constexpr int GROUPS = IN_BLOCKS || DTYPE == DTYPE_NVFP4 ? 2 : 1; /* in a run */
    static constexpr int BITS = DTYPE == DTYPE_INT2   ? 2
                                : DTYPE == DTYPE_INT3 ? 3
                                : DTYPE == DTYPE_INT5 ? 5
                                : DTYPE == DTYPE_INT6 ? 6
                                : DTYPE == DTYPE_INT8 ? 8
                                                      : 4;
    static constexpr bool MAY_HAVE_MINIMUMS =
        DTYPE == DTYPE_INT2 || DTYPE == DTYPE_INT4 || DTYPE == DTYPE_INT5;

    /* No two loads share a register, even if only one can happen, or the second would wait for the first. */
    struct Slab {
        uint32_t codes[2 * BITS];
        uint2 fines, coarse;     /* where a fine scale is a byte */
        uint32_t scale, minimum; /* where it is an fp16 */
    };

    /* weight = level × (scale + remainder) + offset. Each has the upper row's, then the lower row's. Only
     * bf16 has a remainder. */
    struct Scales {
        uint32_t scale, offset, remainder;
    };

    /* Levels come out multiplied by 2 to this power. */
    static constexpr int EXPONENT = PRODUCT == DTYPE_BF16 ? (IS_E2M1 ? 0 : LARGEST_EXPONENT + BYTE_EXPONENT)
                                    : DTYPE == DTYPE_IQ4  ? -8
                                    : IS_E2M1             ? -3
                                                          : -BITS;

    DEVICE bool has_fp16_fines(const PackedMatrix &matrix) {
        return DTYPE == DTYPE_INT8 || (!IS_E2M1 && !IN_BLOCKS && matrix.fine.form.type == FINE_FP16);
    }

    DEVICE bool has_minimums(const PackedMatrix &matrix) {
        return MAY_HAVE_MINIMUMS && (!has_fp16_fines(matrix) || matrix.fine.form.minimums);
    }

    template <typename Move>
    DEVICE void fetch(const PackedMatrix &matrix, int row, int column, Slab &slab, Move move) {
        unsigned run = (unsigned)column / FINE_RUN_COLUMNS, place = place_of(matrix, row, run);
        UNROLLED(plane, BITS / 2) {
            move(slab.codes + 4 * plane, reinterpret_cast<const uint4 *>(plane_of(matrix, plane)) + place);
        }
        if constexpr (BITS % 2)
            move(slab.codes + 2 * BITS - 2, find_place<8>(plane_of(matrix, BITS / 2), place));
        if (has_fp16_fines(matrix)) {
            unsigned first = has_minimums(matrix) ? 2 * place : place;
            move(&slab.scale, find_place<4>(matrix.fine.fines, first));
            if (has_minimums(matrix))
                move(&slab.minimum, find_place<4>(matrix.fine.fines, first + 1));
        } else {
            constexpr int NUMBERS = MAY_HAVE_MINIMUMS ? 4 : 2, COARSE_SIZE = DTYPE == DTYPE_NVFP4 ? 4 : 2;
            move(&slab.fines, find_place<GROUPS * NUMBERS>(matrix.fine.fines, place));
            if constexpr (DTYPE != DTYPE_MXFP4)
                move(&slab.coarse, find_place<NUMBERS * COARSE_SIZE>(matrix.fine.coarse,
                                                                     coarse_place_of(matrix, row, run)));
        }
    }

    /* A scale or a minimum is the product of these two pairs of fp16. */
    struct TwoScales {
        uint32_t inner, outer;
    };

    /* From the fp16s in `direct`, or else from a pair of the fine bytes under `coarse`. Both are worked out,
     * because a branch would keep a run's vectors from sharing the work. */
    DEVICE TwoScales choose(const PackedMatrix &matrix, uint32_t direct, uint2 fines, int pair,
                            uint32_t coarse) {
        uint32_t whole = centred_bytes<DTYPE_FP16>((pair < 2 ? fines.x : fines.y) ^ 0x80808080, pair % 2, 0);
        bool is_direct = has_fp16_fines(matrix);
        return {is_direct ? direct : whole, is_direct ? powers_of_two<DTYPE_FP16>(0) : coarse};
    }

    DEVICE TwoScales scale_of(const PackedMatrix &matrix, const Slab &slab, int group) {
        return choose(matrix, slab.scale, slab.fines, group, slab.coarse.x);
    }

    DEVICE TwoScales minimum_of(const PackedMatrix &matrix, const Slab &slab, int group) {
        return choose(matrix, slab.minimum, slab.fines, GROUPS + group, slab.coarse.y);
    }

    DEVICE uint32_t in_fp16(TwoScales two) {
        return DTYPE == DTYPE_INT8 ? two.inner : times<DTYPE_FP16>(two.inner, two.outer);
    }

    DEVICE float2 in_fp32(TwoScales two) {
        float2 inner = unpack(DTYPE_FP16, two.inner), outer = unpack(DTYPE_FP16, two.outer);
        return DTYPE == DTYPE_INT8 ? inner : make_float2(inner.x * outer.x, inner.y * outer.y);
    }

    DEVICE float2 nvfp4_scales(const Slab &slab, int group) {
        float2 fine = unpack(DTYPE_FP16, shrunk_e4m3<DTYPE_FP16>(slab.fines.x, group));
        return {fine.x * __uint_as_float(slab.coarse.x), fine.y * __uint_as_float(slab.coarse.y)};
    }

    /* In both types, levels count from the middle code, but in a form with minimums the codes count from 0.
     * An E8M0 of 0 gives 0 in place of 2^-127. */
    DEVICE Scales fp16_scales(const PackedMatrix &matrix, const Slab &slab, int group) {
        uint2 fines = slab.fines;
        if constexpr (DTYPE == DTYPE_MXFP4)
            return {pack(PRODUCT, __uint_as_float((fines.x & 0xff) << 23),
                         __uint_as_float((fines.x & 0xff00) << 15))};
        if constexpr (DTYPE == DTYPE_NVFP4) {
            float2 scale = nvfp4_scales(slab, group);
            return {pack(PRODUCT, scale.x, scale.y)};
        }
        uint32_t scale = in_fp16(scale_of(matrix, slab, group)),
                 minimum = in_fp16(minimum_of(matrix, slab, group));
        uint32_t middle = has_minimums(matrix) ? powers_of_two<DTYPE_FP16>(-1) : 0;
        return {scale, fused<DTYPE_FP16>(scale, middle, minimum ^ SIGNS)};
    }

    DEVICE Scales bf16_scales(const PackedMatrix &matrix, const Slab &slab, int group) {
        if constexpr (DTYPE == DTYPE_MXFP4)
            return {spread_bytes(slab.fines.x, 0) << 7};
        float2 scale =
            DTYPE == DTYPE_NVFP4 ? nvfp4_scales(slab, group) : in_fp32(scale_of(matrix, slab, group));
        uint32_t offset = SIGNS;
        if constexpr (MAY_HAVE_MINIMUMS) {
            float2 minimum = in_fp32(minimum_of(matrix, slab, group));
            float middle = has_minimums(matrix) ? 1 << (BITS - 1) : 0;
            offset = pack(PRODUCT, scale.x * middle - minimum.x, scale.y * middle - minimum.y);
        }
        scale = {scale.x * (1 << -EXPONENT), scale.y * (1 << -EXPONENT)};
        uint32_t rounded = pack(PRODUCT, scale.x, scale.y);
        float2 kept = unpack(PRODUCT, rounded);
        return {rounded, offset, pack(PRODUCT, scale.x - kept.x, scale.y - kept.y)};
    }

    /* Columns 2 × pair and the next, less the middle code. A code that lies low enough in its half needs no
     * shift. */
    DEVICE uint32_t integers(const Slab &slab, int lower, int pair) {
        int word = pair * BITS / 16, at = pair * BITS % 16;
        uint32_t bits = slab.codes[2 * word + lower];
        if (at + BITS > 16)
            bits = __byte_perm(bits, slab.codes[2 * word + 2 + lower], 0x6341), at -= 8;
        constexpr int ROOM = PRODUCT == DTYPE_BF16 ? 8 : 10;
        int shift = at + BITS <= ROOM ? 0 : PRODUCT == DTYPE_FP16 ? 6 : at >= 8 ? 8 : at;
        uint32_t mask = ((1u << BITS) - 1) * 0x00010001 << (at -= shift);
        if constexpr (PRODUCT == DTYPE_BF16) {
            bool is_high_byte = BITS == 8 && shift;
            return centre_in_bf16(is_high_byte ? __byte_perm(bits, 0, 0x4341) : bits >> shift & mask, BITS,
                                  at, EXPONENT);
        }
        uint32_t base = powers_of_two<DTYPE_FP16>(10 - at + EXPONENT);
        return fp16_difference(mask_and_set(bits >> shift, mask, base),
                               base | 0x00010001u << (at + BITS - 1));
    }

    /* Columns 2 × pair and the next. */
    DEVICE uint32_t levels(const PackedMatrix &matrix, const Slab &slab, int lower, int pair) {
        if constexpr (IS_E2M1 || DTYPE == DTYPE_IQ4) {
            uint32_t codes = slab.codes[pair / 4 * 2 + lower];
            int upper = pair / 2 % 2;
            if constexpr (DTYPE == DTYPE_IQ4)
                return centred_bytes<PRODUCT>(look_up(matrix.level_bytes[0], codes, upper), pair % 2,
                                              EXPONENT);
            /* Without their signs there are only eight levels, and in fp16 their low bytes are 0. */
            auto bytes = [&](const uint32_t *table) {
                return permute(table[0], table[1], (codes & 0x77777777) >> 16 * upper);
            };
            return join_bytes(PRODUCT == DTYPE_BF16 ? bytes(matrix.level_bytes[0]) : 0,
                              mask_and_set(codes << 4 * upper, 0x80808080, bytes(matrix.level_bytes[1])),
                              pair % 2);
        } else {
            return integers(slab, lower, pair);
        }
    }

    DEVICE RowPair weights(const PackedMatrix &matrix, int, int, const Slab &slab, int vector) {
        int group = vector * GROUPS / VECTORS;
        Scales both;
        if constexpr (PRODUCT == DTYPE_BF16)
            both = bf16_scales(matrix, slab, group);
        else
            both = fp16_scales(matrix, slab, group);
        auto two = [&](int lower, int i) {
            uint32_t level = levels(matrix, slab, lower, 4 * vector + i), scale = twice(both.scale, lower);
            uint32_t offset = MAY_HAVE_MINIMUMS ? twice(both.offset, lower) : SIGNS;
            if constexpr (PRODUCT == DTYPE_BF16 && DTYPE != DTYPE_MXFP4)
                return times_both(level, scale, twice(both.remainder, lower), offset);
            else
                return MAY_HAVE_MINIMUMS ? fused<PRODUCT>(level, scale, offset)
                                         : times<PRODUCT>(level, scale);
        };
        auto eight = [&](int lower) {
            return make_uint4(two(lower, 0), two(lower, 1), two(lower, 2), two(lower, 3));
        };
        return {eight(0), eight(1)};
    }
};

/* Calls `launch.with<Format>()`, for a matrix that has fine scales. */
template <Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_fine_format(const PackedMatrix &matrix, const Launch &launch) {
    switch (matrix.dtype) {
    case DTYPE_INT2: return launch.template with<FineFormat<DTYPE_INT2, PRODUCT>>();
    case DTYPE_INT3: return launch.template with<FineFormat<DTYPE_INT3, PRODUCT>>();
    case DTYPE_INT4: return launch.template with<FineFormat<DTYPE_INT4, PRODUCT>>();
    case DTYPE_INT5: return launch.template with<FineFormat<DTYPE_INT5, PRODUCT>>();
    case DTYPE_INT6: return launch.template with<FineFormat<DTYPE_INT6, PRODUCT>>();
    case DTYPE_INT8: return launch.template with<FineFormat<DTYPE_INT8, PRODUCT>>();
    case DTYPE_IQ4: return launch.template with<FineFormat<DTYPE_IQ4, PRODUCT>>();
    case DTYPE_MXFP4: return launch.template with<FineFormat<DTYPE_MXFP4, PRODUCT>>();
    case DTYPE_NVFP4: return launch.template with<FineFormat<DTYPE_NVFP4, PRODUCT>>();
    default: return cudaErrorInvalidValue;
    }
}

/* The same, for any matrix whose product is in PRODUCT. */
template <Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_product(const PackedMatrix &matrix, const Launch &launch) {
    return matrix.fine.form.type ? launch_in_fine_format<PRODUCT>(matrix, launch)
                                 : launch_in_plain_format<PRODUCT>(matrix, launch);
}
