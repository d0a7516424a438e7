/* Instructions that touch memory. */
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/locate.h"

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
    return (Access){in->addresses[0], in->space, elements * in->size, elements * in->size, use};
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

/* The commonest loads and stores move whole words, which pass through a table with a lane's side by side. */
static ALWAYS_INLINE void load_words(Warp *warp, const Instruction *in, Mask mask, uint8_t *const at[LANES],
                                     int count) {
    uint32_t words[4 * LANES];
    if (mask != ALL_LANES)
        memset(words, 0, sizeof *words * LANES * (size_t)count);
    EACH_LANE_OF(mask, lane) memcpy(words + lane * (size_t)count, at[lane], sizeof *words * (size_t)count);
    Row rows[4];
    EVERY_LANE(lane) {
        for (int i = 0; i < count; i++)
            rows[i].of[lane] = words[lane * count + i];
    }
    for (int i = 0; i < count; i++) {
        Row *row = in->size == 8 ? operand(warp, in, i / 2) + i % 2 : operand(warp, in, i);
        EVERY_LANE(lane) row_put(row, lane, mask, rows[i].of[lane]);
    }
}

static ALWAYS_INLINE void store_words(Warp *warp, const Instruction *in, Mask mask, uint8_t *const at[LANES],
                                      int count) {
    uint32_t words[4 * LANES];
    const Row *rows[4];
    for (int i = 0; i < count; i++)
        rows[i] = in->size == 8 ? operand(warp, in, i / 2) + i % 2 : operand(warp, in, i);
    EVERY_LANE(lane) {
        for (int i = 0; i < count; i++)
            words[lane * count + i] = rows[i]->of[lane];
    }
    EACH_LANE_OF(mask, lane) memcpy(at[lane], words + lane * (size_t)count, sizeof *words * (size_t)count);
}

static void load_uniform(Warp *warp, const Instruction *in, Mask mask, const uint8_t *at) {
    for (int i = 0; i < in->operand_count; i++) {
        Row *row = operand(warp, in, i);
        uint64_t value = element_at(at + (size_t)i * in->size, in->size, in->is_signed);
        row_fill(row, mask, (uint32_t)value);
        if (in->wide)
            row_fill(row + 1, mask, (uint32_t)(value >> 32));
    }
}

static void load(Warp *warp, const Instruction *in, Mask mask) {
    Access access = access_of(in, in->operand_count, in->read_only ? USE_READ_ONLY : USE_READ);
    bool broadcast = is_broadcast(warp, in, mask);
    uint8_t *at[LANES];
    locate_lanes(warp, broadcast ? (mask & -mask) | 1u << (LANES - 1 - __builtin_clz(mask)) : mask, &access,
                 at);
    bool whole_words = in->size == (in->wide ? 8 : 4);
    if (broadcast) {
        load_uniform(warp, in, mask, at[__builtin_ctz(mask)]);
    } else if (whole_words && access.size == 16) {
        load_words(warp, in, mask, at, 4);
    } else if (whole_words && access.size == 8) {
        load_words(warp, in, mask, at, 2);
    } else if (whole_words && access.size == 4) {
        load_words(warp, in, mask, at, 1);
    } else {
        for (int i = 0; i < in->operand_count; i++)
            EACH_LANE_OF(mask, lane)
        put_element(operand(warp, in, i), lane, in->wide,
                    element_at(at[lane] + (size_t)i * in->size, in->size, in->is_signed));
    }
}

static void store(Warp *warp, const Instruction *in, Mask mask) {
    Access access = access_of(in, in->operand_count, USE_WRITE);
    uint8_t *at[LANES];
    locate_lanes(warp, mask, &access, at);
    if (in->size >= 4 && access.size == 16) {
        store_words(warp, in, mask, at, 4);
    } else if (in->size >= 4 && access.size == 8) {
        store_words(warp, in, mask, at, 2);
    } else if (in->size >= 4) {
        report_unless(access.size == 4, FAULT_UNMODELLED, "a store of %u bytes", access.size);
        store_words(warp, in, mask, at, 1);
    } else {
        for (int i = 0; i < in->operand_count; i++) {
            const Row *row = operand(warp, in, i);
            if (in->size == 2)
                EACH_LANE_OF(mask, lane) memcpy(at[lane] + 2 * i, &row->of[lane], 2);
            else
                EACH_LANE_OF(mask, lane) at[lane][i] = (uint8_t)row->of[lane];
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

static ALWAYS_INLINE void transpose_tile(uint16_t from[8][8], uint16_t to[8][8]) {
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++)
            to[row][column] = from[column][row];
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
        if (in->detail) {
            uint16_t turned[8][8];
            transpose_tile(elements, turned);
            memcpy(out, turned, sizeof turned);
        } else {
            memcpy(out, elements, sizeof elements);
        }
    }
}

/* The bytes move at once, but touching them before the wait is reported. Lanes that take as many go together.
 */
static void copy_async(Warp *warp, const Instruction *in, Mask mask) {
    uint32_t size = operand(warp, in, 0)->of[0];
    const Row *wanted = operand(warp, in, in->operand_count - 1);
    uint8_t *to[LANES], *from[LANES];
    locate_lanes(warp, mask, &(Access){in->addresses[0], SPACE_SHARED, size, size, USE_COPY}, to);
    for (Mask alike; mask; mask &= ~alike) {
        warp->lane = __builtin_ctz(mask);
        uint32_t taken = wanted->of[warp->lane];
        report_unless(taken <= size, FAULT_BOUNDS, "a copy of %u bytes into %u", taken, size);
        Row differs;
        EVERY_LANE(lane) differs.of[lane] = wanted->of[lane] ^ taken;
        alike = mask & ~row_truth(&differs);
        if (taken)
            locate_lanes(warp, alike, &(Access){in->addresses[1], SPACE_GLOBAL, taken, size, USE_READ}, from);
        if (taken == 16) {
            EACH_LANE_OF(alike, lane) memcpy(to[lane], from[lane], 16);
            continue;
        }
        EACH_LANE_OF(alike, lane) {
            memset(to[lane], 0, size);
            if (taken)
                memcpy(to[lane], from[lane], taken);
        }
    }
}

static void commit_copies(Warp *warp, const Instruction *in, Mask mask) {
    (void)in;
    EVERY_LANE(lane) warp->groups[lane] += mask >> lane & 1;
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
