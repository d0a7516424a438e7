/* Instructions that touch memory. */
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/tally.h"

#include <string.h>

static void prepare_access(Instruction *in, const char *opcode) {
    in->space = (Space)((opcode_choice(opcode, SPACE_NAMES + 1, SPACES - 1) + 1) % SPACES);
    const char *type = strrchr(opcode, '.');
    in->size = (uint8_t)token_type_size((Token){type, (int)strlen(type)});
    in->is_signed = type[1] == 's';
    in->read_only = opcode_has(opcode, ".nc") || opcode_has(opcode, "ldu");
    in->releases =
        (opcode_has(opcode, ".release") || opcode_has(opcode, ".acq_rel")) && !opcode_has(opcode, ".cta");
}

static Access access_of(const Instruction *in, uint32_t elements, Use use) {
    return (Access){in->addresses[0], in->space, elements * in->size, use};
}

static ALWAYS_INLINE uint32_t word_at(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Extended to 64 bits. */
static ALWAYS_INLINE uint64_t element_at(const uint8_t *at, size_t size, bool is_signed) {
    uint64_t value = size == 1   ? at[0]
                     : size == 2 ? (uint32_t)(at[0] | at[1] << 8)
                     : size == 4 ? word_at(at)
                                 : word_at(at) | (uint64_t)word_at(at + 4) << 32;
    uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
    return (value ^ sign) - sign;
}

static ALWAYS_INLINE void put_element(Row *row, unsigned lane, bool wide, uint64_t value) {
    row[0].of[lane] = (uint32_t)value;
    if (wide)
        row[1].of[lane] = (uint32_t)(value >> 32);
}

/* Whether all the lanes would read the same bytes. Two of them are then enough to show any race. */
static bool is_broadcast(const Warp *warp, const Instruction *in, Mask mask) {
    if (in->space == SPACE_GENERIC || in->space == SPACE_SHARED || in->space == SPACE_LOCAL)
        return false;
    const Row *low = warp->rows + in->addresses[0].row, *high = low + in->addresses[0].wide;
    int first = __builtin_ctz(mask);
    Row difference;
    EVERY_LANE(lane)
    difference.of[lane] = (low->of[lane] ^ low->of[first]) | (high->of[lane] ^ high->of[first]);
    return !(row_truth(&difference) & mask);
}

static void load(Warp *warp, const Instruction *in, Mask mask) {
    Access access = access_of(in, in->operand_count, in->read_only ? USE_READ_ONLY : USE_READ);
    bool broadcast = is_broadcast(warp, in, mask);
    uint8_t *at[LANES];
    locate_lanes(warp, broadcast ? (mask & -mask) | 1u << (LANES - 1 - __builtin_clz(mask)) : mask, &access,
                 at);
    for (int i = 0; i < in->operand_count; i++) {
        Row *row = operand(warp, in, i);
        size_t offset = (size_t)i * in->size;
        if (broadcast) {
            uint64_t value = element_at(at[__builtin_ctz(mask)] + offset, in->size, in->is_signed);
            row_fill(row, mask, (uint32_t)value);
            if (in->wide)
                row_fill(row + 1, mask, (uint32_t)(value >> 32));
        } else if (in->size == 4 && !in->wide) {
            EACH_LANE_OF(mask, lane) row->of[lane] = word_at(at[lane] + offset);
        } else {
            EACH_LANE_OF(mask, lane)
            put_element(row, lane, in->wide, element_at(at[lane] + offset, in->size, in->is_signed));
        }
    }
}

static void store(Warp *warp, const Instruction *in, Mask mask) {
    Access access = access_of(in, in->operand_count, USE_WRITE);
    uint8_t *at[LANES];
    locate_lanes(warp, mask, &access, at);
    for (int i = 0; i < in->operand_count; i++) {
        const Row *row = operand(warp, in, i);
        size_t size = in->size, offset = (size_t)i * size;
        EACH_LANE_OF(mask, lane) {
            if (size == 4)
                memcpy(at[lane] + offset, &row->of[lane], 4);
            else
                memcpy(at[lane] + offset, &(uint64_t){size == 8 ? row_wide(row, (int)lane) : row->of[lane]},
                       size);
        }
    }
}

/* ---- Atomics, on integers only: a sum of floats would depend on an order that is not modelled ---- */

typedef enum { ADD, MINIMUM, MAXIMUM, INCREMENT, DECREMENT, AND, OR, XOR, EXCHANGE, SWAP_IF_EQUAL } Update;

static void prepare_update(Instruction *in, const char *opcode) {
    static const char *const NAMES[] = {".add", ".min", ".max", ".inc",  ".dec",
                                        ".and", ".or",  ".xor", ".exch", ".cas"};
    prepare_access(in, opcode);
    in->detail = opcode_choice(opcode, NAMES, COUNT_OF(NAMES));
}

static void prepare_reduction(Instruction *in, const char *opcode) {
    prepare_update(in, opcode);
    in->operands[in->operand_count++] = in->operands[0];
    in->operands[0] = ROW_SINK;
}

static uint64_t updated(const Instruction *in, uint64_t old, uint64_t first, uint64_t last) {
    bool below = in->is_signed ? (int64_t)old < (int64_t)first : old < first;
    switch ((Update)in->detail) {
    case ADD: return old + first;
    case MINIMUM: return below ? old : first;
    case MAXIMUM: return below ? first : old;
    case INCREMENT: return below ? old + 1 : 0;
    case DECREMENT: return old == 0 || old > first ? first : old - 1;
    case AND: return old & first;
    case OR: return old | first;
    case XOR: return old ^ first;
    case EXCHANGE: return first;
    case SWAP_IF_EQUAL: break;
    }
    return old == first ? last : old;
}

static uint64_t extended(const Instruction *in, const Row *row, unsigned lane) {
    return in->size == 8 ? row_wide(row, (int)lane)
                         : element_at((const uint8_t *)&row->of[lane], 4, in->is_signed);
}

static void update(Warp *warp, const Instruction *in, Mask mask) {
    if (in->releases)
        races_pass_fence();
    Access access = access_of(in, 1, USE_UPDATE);
    uint8_t *at[LANES];
    locate_lanes(warp, mask, &access, at);
    const Row *first = operand(warp, in, 1), *last = operand(warp, in, in->operand_count - 1);
    EACH_LANE_OF(mask, lane) {
        uint64_t old = element_at(at[lane], in->size, in->is_signed);
        memcpy(at[lane], &(uint64_t){updated(in, old, extended(in, first, lane), extended(in, last, lane))},
               in->size);
        put_element(operand(warp, in, 0), lane, in->size == 8, old);
    }
}

/* ---- Tiles and asynchronous copies ---- */

static void prepare_tiles(Instruction *in, const char *opcode) {
    prepare_access(in, opcode);
    in->detail = opcode_has(opcode, ".trans");
}

/* Lane 8t + r names row r of tile t. Lane 4q + m gets elements 2m and 2m + 1 of row q, or of column q. */
static void load_tiles(Warp *warp, const Instruction *in, Mask mask) {
    Access access = access_of(in, 8, USE_READ_TOGETHER);
    uint8_t *at[LANES];
    locate_lanes(warp, mask >> (LANES - 8 * in->operand_count), &access, at);
    for (int tile = 0; tile < in->operand_count; tile++) {
        uint16_t elements[8][8];
        for (int row = 0; row < 8; row++)
            memcpy(elements[row], at[8 * tile + row], sizeof elements[row]);
        Row *out = operand(warp, in, tile);
        if (!in->detail)
            memcpy(out, elements, sizeof elements);
        for (int lane = 0; in->detail && lane < LANES; lane++)
            out->of[lane] = elements[lane % 4 * 2][lane / 4] | (uint32_t)elements[lane % 4 * 2 + 1][lane / 4]
                                                                   << 16;
    }
}

/* The bytes move at once, but touching them before the wait is reported. */
static void copy_async(Warp *warp, const Instruction *in, Mask mask) {
    uint32_t size = operand(warp, in, 0)->of[0];
    Access target = {in->addresses[0], SPACE_SHARED, size, USE_COPY};
    Access source = {in->addresses[1], SPACE_GLOBAL, size, USE_READ};
    uint8_t *at[LANES];
    locate_lanes(warp, mask, &target, at);
    EACH_LANE_OF(mask, lane) {
        uint32_t taken = operand(warp, in, in->operand_count - 1)->of[lane];
        warp->lane = (int)lane;
        report_unless(taken <= size, FAULT_BOUNDS, "a copy of %u bytes into %u", taken, size);
        if (taken)
            memcpy(at[lane], locate_part(warp, lane, &source, taken), taken);
        if (taken < size)
            memset(at[lane] + taken, 0, size - taken);
    }
    if (warp->block->tally)
        tally_request(warp, mask, &source, operand(warp, in, in->operand_count - 1));
}

static void commit_copies(Warp *warp, const Instruction *in, Mask mask) {
    (void)in;
    EACH_LANE_OF(mask, lane) warp->groups[lane]++;
}

static void await_copies(Warp *warp, const Instruction *in, Mask mask) {
    races_await_copies(warp, mask, operand(warp, in, 0)->of[0], in->operand_count == 0);
}

static void fence(Warp *warp, const Instruction *in, Mask mask) {
    (void)warp, (void)in, (void)mask;
    races_pass_fence();
}

/* Every write is seen at once, and there are no caches. */
static void do_nothing(Warp *warp, const Instruction *in, Mask mask) {
    (void)warp, (void)in, (void)mask;
}

#define SCOPE "(|.cta|.gpu|.sys)"
#define EVICTION "(|.L1::evict_normal|.L1::evict_first|.L1::evict_last|.L1::no_allocate)"
#define PREFETCH "(|.L2::64B|.L2::128B|.L2::256B)"
#define ELEMENTS "(|.v2|.v4).(b|u|s|f)(8|16|32|64)"
#define ATOMIC                                                                \
    "(|.relaxed|.acquire|.release|.acq_rel)" SCOPE "(|.global|.shared)" SCOPE \
    ".(add|min|max|inc|dec|and|or|xor|exch|cas).(b|u|s)(32|64)"

const Form ACCESS_FORMS[] = {
    {"ld(|.volatile|.relaxed|.acquire)" SCOPE "(|.global|.shared|.local|.param|.const)(|.ca|.cg|.cs|.lu|.cv)"
     "(|.nc)" EVICTION PREFETCH ELEMENTS,
     "(s|l|1|2|4)a", load, prepare_access, FLOW_NEXT},
    {"ldu.global" ELEMENTS, "(s|l|2|4)a", load, prepare_access, FLOW_NEXT},
    {"st(|.volatile|.relaxed|.release)" SCOPE "(|.global|.shared|.local)(|.wb|.cg|.cs|.wt)" EVICTION ELEMENTS,
     "a(s|l|1|2|4)", store, prepare_access, FLOW_NEXT},
    {"atom" ATOMIC, "(s|l)as(|s)", update, prepare_update, FLOW_NEXT},
    {"red" ATOMIC, "a(s|l)", update, prepare_reduction, FLOW_NEXT},
    {"ldmatrix.sync.aligned(.m8n8.x1|.m8n8.x2|.m8n8.x4|.x1|.x2|.x4)(|.trans)(|.m8n8).shared.b16", "(1|2|4)a",
     load_tiles, prepare_tiles, FLOW_WHOLE_WARP},
    {"cp.async.(ca|cg).shared.global" PREFETCH, "aal(|s)", copy_async, NULL, FLOW_NEXT},
    {"cp.async.commit_group", "", commit_copies, NULL, FLOW_NEXT},
    {"cp.async.wait_group", "l", await_copies, NULL, FLOW_NEXT},
    {"cp.async.wait_all", "", await_copies, NULL, FLOW_NEXT},
    {"(membar|fence|fence.sc|fence.acq_rel).(gl|gpu|sys)", "", fence, NULL, FLOW_NEXT},
    {"(membar|fence|fence.sc|fence.acq_rel).cta", "", do_nothing, NULL, FLOW_NEXT},
    {"prefetch(|.global).(L1|L2)", "a", do_nothing, NULL, FLOW_NEXT},
    {0},
};
