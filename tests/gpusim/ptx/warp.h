/* The state of a running block, as instructions see it. */
#pragma once

#include "tests/gpusim/ptx/kernel.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define ALL_LANES (~(Mask)0)

/* A loop over all lanes whose turns do not depend on each other, which is therefore vectorized. */
#ifdef __clang__
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EVERY_LANE(lane) for (int lane = 0; (lane) < LANES; (lane)++)
#else
#define EVERY_LANE(lane) _Pragma("GCC ivdep") for (int lane = 0; (lane) < LANES; (lane)++)
#endif

#define EACH_LANE_OF(mask, lane)                                                                            \
    for (Mask lane##_left = (mask), lane; lane##_left && ((lane) = (Mask)__builtin_ctz(lane##_left), true); \
         lane##_left &= lane##_left - 1)

/* Lanes that are at the same instruction. */
typedef struct {
    const Instruction *at;
    Mask lanes;
    bool waits; /* for other lanes */
} Path;

/* A cp.async that some lanes have not waited for. */
typedef struct {
    Mask lanes;
    uint32_t size;
    uint32_t offsets[LANES], groups[LANES];
} Copy;

enum { RECENT_ALLOCATIONS = 8 };

typedef struct LaunchTally LaunchTally;

typedef struct {
    const Launch *launch;
    int gpu;
    bool seeks_races;
    unsigned index[3];
    uint32_t static_shared; /* bytes */
    uint8_t *shared, *local;
    Allocation *recent[RECENT_ALLOCATIONS]; /* that have been touched, or NULL */
    size_t misses;                          /* of those */
    unsigned voters, ayes;                  /* at this barrier */
    LaunchTally *tally;                     /* NULL unless counts are wanted */
    uint64_t instructions, products;        /* that its warps have issued */
} Block;

struct Warp {
    Row *rows;
    Block *block;
    const Instruction *current;
    unsigned first_thread;
    int lane; /* that a diagnostic would be about, or -1 */
    Mask alive;
    int path_count;
    Path paths[LANES];          /* all but the one that runs */
    const Instruction *barrier; /* that it has reached, or NULL */
    uint64_t met;               /* when its lanes last met, by the clock of races.c */
    Copy *copies;
    size_t copy_count;
    uint32_t groups[LANES]; /* of copies, that each lane has committed */
};

static const uint32_t LANE_BITS[LANES] = {
    1u << 0,  1u << 1,  1u << 2,  1u << 3,  1u << 4,  1u << 5,  1u << 6,  1u << 7,
    1u << 8,  1u << 9,  1u << 10, 1u << 11, 1u << 12, 1u << 13, 1u << 14, 1u << 15,
    1u << 16, 1u << 17, 1u << 18, 1u << 19, 1u << 20, 1u << 21, 1u << 22, 1u << 23,
    1u << 24, 1u << 25, 1u << 26, 1u << 27, 1u << 28, 1u << 29, 1u << 30, 1u << 31};

static ALWAYS_INLINE Row *operand(const Warp *warp, const Instruction *in, int index) {
    return warp->rows + in->operands[index];
}

/* Leaves a lane outside the mask as it is, without a branch. */
static ALWAYS_INLINE void row_put(Row *row, int lane, Mask mask, uint32_t value) {
    uint32_t old = row->of[lane];
    row->of[lane] = old ^ ((old ^ value) & (0u - ((mask & LANE_BITS[lane]) != 0)));
}

static ALWAYS_INLINE void row_fill(Row *row, Mask mask, uint32_t value) {
    EVERY_LANE(lane) row_put(row, lane, mask, value);
}

static ALWAYS_INLINE uint64_t row_wide(const Row *row, int lane) {
    return row[0].of[lane] | (uint64_t)row[1].of[lane] << 32;
}

/* The lanes that hold anything but 0. */
static ALWAYS_INLINE Mask row_truth(const Row *row) {
#ifdef __AVX512F__
    __m512i low = _mm512_load_si512(row->of), high = _mm512_load_si512(row->of + LANES / 2);
    return _mm512_test_epi32_mask(low, low) | (Mask)_mm512_test_epi32_mask(high, high) << LANES / 2;
#else
    Mask mask = 0;
    for (int lane = 0; lane < LANES; lane++)
        mask |= LANE_BITS[lane] & (0u - (row->of[lane] != 0));
    return mask;
#endif
}

/* Gives the warp the result of a barrier that votes, now that the whole block has come. */
void barrier_finish(Warp *warp, const Instruction *in);
