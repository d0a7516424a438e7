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
 * The coarse scale and minimum lie likewise, in a place for each COARSE_COLUMNS. The outermost scale has been
 * multiplied by a power of two, the divisor, and levels come out as much smaller.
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

/* Both halves are 2^exponent. */
DEVICE constexpr uint32_t powers_of_two(int exponent) {
    return (uint32_t)(15 + exponent) * 0x04000400;
}

/* Bytes 2 × pair and the next, each as (byte - 128) / 2^SHIFT. */
template <int SHIFT> DEVICE __half2 centred_bytes(uint32_t bytes, int pair) {
    constexpr uint32_t BASE = powers_of_two(10 - SHIFT);
    return halves(__byte_perm(bytes, BASE, pair ? 0x5352 : 0x5150)) - halves(BASE | 0x00800080);
}

/* Fine types and minimums are parameters of the launch, and every thread takes the same branches. Where the
 * dtype has only one form, they are constants. */
template <Dtype DTYPE> struct FineFormat {
    static constexpr Dtype PRODUCT = DTYPE_FP16;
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

    /* weight = level × scale + offset. Each has the upper row's, then the lower row's. */
    struct Scales {
        __half2 scale, offset;
    };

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

    DEVICE Scales scales(const PackedMatrix &matrix, const Slab &slab, int group) {
        uint2 fines = slab.fines, coarse = slab.coarse;
        if constexpr (DTYPE == DTYPE_MXFP4) /* a byte of 0 gives 0, as it would on its way to fp16 */
            return {__floats2half2_rn(__uint_as_float((fines.x & 0xff) << 23),
                                      __uint_as_float((fines.x & 0xff00) << 15))};
        if constexpr (DTYPE == DTYPE_NVFP4) {
            float2 fine = __half22float2(shrunk_e4m3(fines.x, group));
            return {
                __floats2half2_rn(fine.x * __uint_as_float(coarse.x), fine.y * __uint_as_float(coarse.y))};
        }
        auto whole_numbers = [&](int pair) {
            return centred_bytes<0>((pair < 2 ? fines.x : fines.y) ^ 0x80808080, pair % 2);
        };
        bool direct = has_fp16_fines(matrix);
        __half2 scale = direct ? halves(slab.scale) : whole_numbers(group) * halves(coarse.x);
        __half2 minimum = direct ? halves(slab.minimum) : whole_numbers(GROUPS + group) * halves(coarse.y);
        /* Levels count from the middle code, but in a form with minimums the codes count from 0. */
        return {scale, __hfma2(scale, halves(has_minimums(matrix) ? powers_of_two(-1) : 0), -minimum)};
    }

    /* Columns 2 × pair and the next, as (code - the middle code) / 2^BITS. A code that lies low enough in its
     * half is already a mantissa, under the exponent that gives it the right size. */
    DEVICE __half2 integers(const Slab &slab, int lower, int pair) {
        int word = pair * BITS / 16, at = pair * BITS % 16;
        uint32_t bits = slab.codes[2 * word + lower];
        if (at + BITS > 16)
            bits = __byte_perm(bits, slab.codes[2 * word + 2 + lower], 0x6341), at -= 8;
        if (at + BITS > 10)
            bits >>= 6, at -= 6;
        uint32_t base = powers_of_two(10 - at - BITS), mask = ((1u << BITS) - 1) * 0x00010001 << at;
        return halves(mask_and_set(bits, mask, base)) - halves(base | 0x00010001u << (at + BITS - 1));
    }

    /* Columns 8 × vector to the seventh after it, each divided by the divisor. */
    DEVICE void levels(const PackedMatrix &matrix, const Slab &slab, int lower, int vector,
                       __half2 (&pairs)[4]) {
        if constexpr (IS_E2M1) {
            /* In fp16 a level's low byte is 0, so one table of eight high bytes has every size. */
            uint32_t codes = slab.codes[2 * vector + lower], sizes = codes & 0x77777777;
            UNROLLED(i, 2) {
                uint32_t bytes = permute(matrix.level_bytes[0][0], matrix.level_bytes[0][1], sizes >> 16 * i);
                bytes = mask_and_set(codes << 4 * i, 0x80808080, bytes);
                pairs[2 * i] = halves(__byte_perm(bytes, 0, 0x1404));
                pairs[2 * i + 1] = halves(__byte_perm(bytes, 0, 0x3424));
            }
        } else if constexpr (DTYPE == DTYPE_IQ4) {
            uint32_t codes = slab.codes[2 * vector + lower], within = codes & 0x77777777;
            uint32_t which = mask_and_set(codes >> 1, 0x44444444, 0x32103210);
            const uint32_t *table = matrix.level_bytes[0];
            UNROLLED(i, 2) {
                uint32_t bytes = permute(permute(table[0], table[1], within >> 16 * i),
                                         permute(table[2], table[3], within >> 16 * i), which >> 16 * i);
                UNROLLED(pair, 2) pairs[2 * i + pair] = centred_bytes<8>(bytes, pair);
            }
        } else {
            UNROLLED(i, 4) pairs[i] = integers(slab, lower, 4 * vector + i);
        }
    }

    DEVICE RowPair weights(const PackedMatrix &matrix, int, int, const Slab &slab, int vector) {
        Scales both = scales(matrix, slab, vector * GROUPS / VECTORS);
        uint4 rows[2];
        UNROLLED(lower, 2) {
            __half2 pairs[4], scale = lower ? __high2half2(both.scale) : __low2half2(both.scale),
                              offset = lower ? __high2half2(both.offset) : __low2half2(both.offset);
            levels(matrix, slab, lower, vector, pairs);
            auto scaled = [&](int i) {
                return bit_cast<uint32_t>(MAY_HAVE_MINIMUMS ? __hfma2(pairs[i], scale, offset)
                                                            : pairs[i] * scale);
            };
            rows[lower] = make_uint4(scaled(0), scaled(1), scaled(2), scaled(3));
        }
        return {rows[0], rows[1]};
    }
};

/* Calls `launch.with<Format>()`, for a matrix that has fine scales. */
template <Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_fine_format(const PackedMatrix &matrix, const Launch &launch) {
    switch (matrix.dtype) {
    case DTYPE_INT2: return launch.template with<FineFormat<DTYPE_INT2>>();
    case DTYPE_INT3: return launch.template with<FineFormat<DTYPE_INT3>>();
    case DTYPE_INT4: return launch.template with<FineFormat<DTYPE_INT4>>();
    case DTYPE_INT5: return launch.template with<FineFormat<DTYPE_INT5>>();
    case DTYPE_INT6: return launch.template with<FineFormat<DTYPE_INT6>>();
    case DTYPE_INT8: return launch.template with<FineFormat<DTYPE_INT8>>();
    case DTYPE_IQ4: return launch.template with<FineFormat<DTYPE_IQ4>>();
    case DTYPE_MXFP4: return launch.template with<FineFormat<DTYPE_MXFP4>>();
    case DTYPE_NVFP4: return launch.template with<FineFormat<DTYPE_NVFP4>>();
    default: return cudaErrorInvalidValue;
    }
}

/* The same, for any matrix whose product is in PRODUCT. */
template <Dtype PRODUCT, typename Launch>
static cudaError_t launch_in_product(const PackedMatrix &matrix, const Launch &launch) {
    return matrix.fine.form.type ? launch_in_fine_format<PRODUCT>(matrix, launch)
                                 : launch_in_plain_format<PRODUCT>(matrix, launch);
}

/* The same, for any matrix. */
template <typename Launch>
static cudaError_t launch_in_format(const PackedMatrix &matrix, const Launch &launch) {
    return matrix.product == DTYPE_BF16 ? launch_in_product<DTYPE_BF16>(matrix, launch)
                                        : launch_in_product<DTYPE_FP16>(matrix, launch);
}
