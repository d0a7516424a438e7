/* Instructions that steer threads, or that several do together. */
#include "common/tensor/half.h"
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/races.h"

#define UNDEFINED UINT32_MAX /* a NaN */

static void trap(Warp *warp, const Instruction *in, Mask mask) {
    (void)in;
    warp->lane = __builtin_ctz(mask);
    report(FAULT_TRAP, "the kernel gave up");
}

/* ---- Barriers and votes ---- */

typedef enum { VOTE_ALL, VOTE_ANY, VOTE_COUNT, VOTE_BALLOT, VOTE_UNIFORM, VOTE_NONE } Vote;

static void prepare_barrier(Instruction *in, const char *opcode) {
    static const char *const NAMES[] = {".and", ".or", ".popc"};
    in->detail = opcode_has(opcode, ".red") ? opcode_choice(opcode, NAMES, COUNT_OF(NAMES)) : VOTE_NONE;
}

static void reach_barrier(Warp *warp, const Instruction *in, Mask mask) {
    if (in->detail == VOTE_NONE)
        return;
    warp->block->voters += (unsigned)__builtin_popcount(mask);
    warp->block->ayes += (unsigned)__builtin_popcount(mask & row_truth(operand(warp, in, 2)));
}

void barrier_finish(Warp *warp, const Instruction *in) {
    const Block *block = warp->block;
    if (in->detail != VOTE_NONE)
        row_fill(operand(warp, in, 0), warp->alive,
                 in->detail == VOTE_ALL ? block->ayes == block->voters : block->ayes);
}

static void meet_lanes(Warp *warp, const Instruction *in, Mask mask) {
    (void)in, (void)mask;
    races_meet_lanes(warp);
}

static void prepare_vote(Instruction *in, const char *opcode) {
    static const char *const NAMES[] = {".all", ".any", ".popc", ".ballot", ".uni"};
    in->detail = opcode_choice(opcode, NAMES, COUNT_OF(NAMES));
}

static void vote(Warp *warp, const Instruction *in, Mask mask) {
    Mask truth = row_truth(operand(warp, in, 1));
    EACH_LANE_OF(mask, lane) {
        Mask voters = operand(warp, in, 2)->of[lane] & mask, ayes = truth & voters;
        operand(warp, in, 0)->of[lane] = in->detail == VOTE_ALL       ? ayes == voters
                                         : in->detail == VOTE_UNIFORM ? ayes == voters || !ayes
                                                                      : ayes;
    }
}

static void active_mask(Warp *warp, const Instruction *in, Mask mask) {
    row_fill(operand(warp, in, 0), mask, mask);
}

/* ---- Shuffles ---- */

typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX } Shuffle;

static void prepare_shuffle(Instruction *in, const char *opcode) {
    static const char *const NAMES[] = {".up", ".down", ".bfly", ".idx"};
    in->detail = opcode_choice(opcode, NAMES, COUNT_OF(NAMES));
}

static void shuffle(Warp *warp, const Instruction *in, Mask mask) {
    int first = in->operand_count - 4;
    const Row *values = operand(warp, in, first), *steps = operand(warp, in, first + 1);
    const Row *limits = operand(warp, in, first + 2), *members = operand(warp, in, first + 3);
    Shuffle mode = in->detail;
    Row sources, inside, results;
    EVERY_LANE(lane) {
        int step = (int)(steps->of[lane] % LANES), segment = (int)(limits->of[lane] >> 8) % LANES;
        int bound = (lane & segment) | ((int)(limits->of[lane] % LANES) & ~segment);
        int source = mode == SHUFFLE_UP          ? lane - step
                     : mode == SHUFFLE_DOWN      ? lane + step
                     : mode == SHUFFLE_BUTTERFLY ? lane ^ step
                                                 : (lane & segment) | (step & ~segment);
        inside.of[lane] = mode == SHUFFLE_UP ? source >= bound : source <= bound;
        sources.of[lane] = (uint32_t)(inside.of[lane] ? source : lane);
    }
    EVERY_LANE(lane) {
        uint32_t source = sources.of[lane];
        results.of[lane] =
            bits_choose(((mask & members->of[lane]) >> source & 1) != 0, values->of[source], UNDEFINED);
    }
    Row *out = operand(warp, in, 0), *found = first == 2 ? operand(warp, in, 1) : warp->rows + ROW_SINK;
    EVERY_LANE(lane) {
        row_put(out, lane, mask, results.of[lane]);
        row_put(found, lane, mask, inside.of[lane]);
    }
}

/* ---- Tensor cores ---- */

typedef float Eight __attribute__((vector_size(8 * sizeof(float))));

/* The two elements of each lane's register. */
static ALWAYS_INLINE void widen(const Row *row, bool is_bf16, float out[2][LANES]) {
    EVERY_LANE(lane) {
        uint16_t low = (uint16_t)row->of[lane], high = (uint16_t)(row->of[lane] >> 16);
        out[0][lane] = is_bf16 ? bf16_to_float(low) : fp16_to_float(low);
        out[1][lane] = is_bf16 ? bf16_to_float(high) : fp16_to_float(high);
    }
}

/* D[16][8] = A[16][16] × B[16][8] + C. Element e of a register r in lane 4q + m is
 *   A[q + 8 (r % 2)][2m + e + 8 (r / 2)],   B[2m + e + 8r][q],
 * and register r of C or D is [q + 8 (r / 2)][2m + r % 2]. */
static ALWAYS_INLINE void multiply_tiles(Warp *warp, const Instruction *in, bool is_bf16) {
    enum { D = 0, A = 4, B = 8, C = 10 };
    warp->block->products++;
    float a[4][2][LANES], b[2][2][LANES];
    for (int r = 0; r < 4; r++)
        widen(operand(warp, in, A + r), is_bf16, a[r]);
    for (int r = 0; r < 2; r++)
        widen(operand(warp, in, B + r), is_bf16, b[r]);

    Eight sums[16] = {0};
    for (int k = 0; k < 16; k++) {
        int r = k / 8, m = k / 2 % 4, e = k % 2;
        const float *from = &b[r][e][m];
        Eight row = {from[0], from[4], from[8], from[12], from[16], from[20], from[24], from[28]};
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++)
            sums[i] += a[2 * r + i / 8][e][i % 8 * 4 + m] * row;
    }
    float products[2][LANES][2];
    memcpy(products, sums, sizeof products);
    Row results[4];
    for (int r = 0; r < 4; r++) {
        const Row *c = operand(warp, in, C + r);
        EVERY_LANE(lane)
        results[r].of[lane] = float_bits(products[r / 2][lane][r % 2] + float_of_bits(c->of[lane]));
    }
    for (int r = 0; r < 4; r++)
        *operand(warp, in, D + r) = results[r];
}

static void multiply_fp16(Warp *warp, const Instruction *in, Mask mask) {
    (void)mask;
    multiply_tiles(warp, in, false);
}

static void multiply_bf16(Warp *warp, const Instruction *in, Mask mask) {
    (void)mask;
    multiply_tiles(warp, in, true);
}

const Form COLLECTIVE_FORMS[] = {
    {"bra(|.uni)", "", NULL, NULL, FLOW_BRANCH},
    {"(ret|exit)", "", NULL, NULL, FLOW_EXIT},
    {"trap", "", trap, NULL, FLOW_NEXT},
    {"(bar|barrier).sync(|.aligned)", "l", reach_barrier, prepare_barrier, FLOW_BARRIER},
    {"(bar|barrier).red.(and|or|popc)(|.aligned).(pred|u32)", "sss", reach_barrier, prepare_barrier,
     FLOW_BARRIER},
    {"bar.warp.sync", "(s|l)", meet_lanes, NULL, FLOW_MEMBERS},
    {"vote.sync.(all|any|uni|ballot).(pred|b32)", "sss", vote, prepare_vote, FLOW_MEMBERS},
    {"activemask.b32", "s", active_mask, NULL, FLOW_NEXT},
    {"shfl.sync.(up|down|bfly|idx).b32", "(s|p)ssss", shuffle, prepare_shuffle, FLOW_MEMBERS},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "4424", multiply_fp16, NULL, FLOW_WHOLE_WARP},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "4424", multiply_bf16, NULL, FLOW_WHOLE_WARP},
    {0},
};
