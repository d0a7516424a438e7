/* Instructions in which each lane works alone, on registers. arithmetic.def lists them. */
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/numbers.h"

#include <fenv.h>

/* How a lane's source of each type is read, how its result is written, and their letters in a shape. */
#define GET_NO(row) 0u
#define GET_U8(row) ((row)->of[lane] & 0xff)
#define GET_S8(row) ((int32_t)((row)->of[lane] << 24) >> 24)
#define GET_U16(row) ((row)->of[lane] & 0xffff)
#define GET_S16(row) ((int32_t)((row)->of[lane] << 16) >> 16)
#define GET_U32(row) (row)->of[lane]
#define GET_S32(row) (int32_t)(row)->of[lane]
#define GET_U64(row) row_wide(row, lane)
#define GET_S64(row) (int64_t) row_wide(row, lane)
#define GET_F16(row) from_fp16((row)->of[lane])
#define GET_F32(row) float_of_bits((row)->of[lane])
#define GET_F64(row) double_of_bits(row_wide(row, lane))

#define PUT_U32(value) row_put(out, lane, mask, (uint32_t)(value))
#define PUT_U64(value) put_wide(out, lane, mask, (uint64_t)(value))
#define PUT_F32(value) PUT_U32(float_bits((float)(value)))
#define PUT_F64(value) PUT_U64(double_bits((double)(value)))

#define RESULT_U32 "s"
#define RESULT_F32 "s"
#define RESULT_U64 "l"
#define RESULT_F64 "l"
#define SOURCE_NO ""
#define SOURCE_U8 "s"
#define SOURCE_S8 "s"
#define SOURCE_U16 "s"
#define SOURCE_S16 "s"
#define SOURCE_U32 "s"
#define SOURCE_S32 "s"
#define SOURCE_U64 "s"
#define SOURCE_S64 "s"
#define SOURCE_F16 "s"
#define SOURCE_F32 "s"
#define SOURCE_F64 "s"

static ALWAYS_INLINE void put_wide(Row *out, int lane, Mask mask, uint64_t value) {
    row_put(out, lane, mask, (uint32_t)value);
    row_put(out + 1, lane, mask, (uint32_t)(value >> 32));
}

#define OP(name, opcode, RESULT, A, B, C, D, value)                                               \
    static void op_##name(Warp *warp, const Instruction *in, Mask mask) {                         \
        Row *out = operand(warp, in, 0);                                                          \
        const Row *sources[] = {operand(warp, in, 1), operand(warp, in, 2), operand(warp, in, 3), \
                                operand(warp, in, 4)};                                            \
        uint32_t relation = in->detail;                                                           \
        EVERY_LANE(lane) {                                                                        \
            __auto_type a = GET_##A(sources[0]);                                                  \
            __auto_type b = GET_##B(sources[1]);                                                  \
            __auto_type c = GET_##C(sources[2]);                                                  \
            __auto_type d = GET_##D(sources[3]);                                                  \
            (void)b, (void)c, (void)d, (void)relation;                                            \
            PUT_##RESULT(value);                                                                  \
        }                                                                                         \
    }
#include "tests/gpusim/ptx/arithmetic.def"
OP(pack_halves, , U32, U16, U16, NO, NO, a | b << 16)
OP(pack_words, , U64, U32, U32, NO, NO, a | (uint64_t)b << 32)
OP(pack_quarters, , U64, U16, U16, U16, U16, a | b << 16 | (uint64_t)(c | d << 16) << 32)
#undef OP

/* Cuts the last operand into as many equal parts as come before it. */
static void unpack(Warp *warp, const Instruction *in, Mask mask) {
    int parts = in->operand_count - 1, bits = (int)in->detail / parts;
    const Row *source = operand(warp, in, parts);
    Row whole[2] = {source[0], source[in->detail == 64]};
    for (int part = 0; part < parts; part++) {
        Row *out = operand(warp, in, part);
        const Row *word = &whole[part * bits / 32];
        EVERY_LANE(lane) row_put(out, lane, mask, word->of[lane] >> part * bits % 32);
    }
}

static void prepare_unpack(Instruction *in, const char *opcode) {
    in->detail = opcode_has(opcode, ".b64") ? 64 : 32;
}

/* ---- Modifiers ---- */

static void flush_subnormals(Row *out, const Row *from, Mask mask) {
    EVERY_LANE(lane) {
        uint32_t bits = from->of[lane];
        row_put(out, lane, mask, bits_choose((bits & 0x7f800000) != 0, bits, bits & 0x80000000));
    }
}

static void run_modified(Warp *warp, const Instruction *in, Mask mask) {
    Instruction plain = *in;
    for (int i = 1; in->flushes_sources && i < in->operand_count; i++) {
        plain.operands[i] = ROW_FLUSHED + (uint32_t)i - 1;
        flush_subnormals(operand(warp, &plain, i), operand(warp, in, i), ALL_LANES);
    }
    if (in->rounding != FE_TONEAREST)
        fesetround(in->rounding);
    in->plain(warp, &plain, mask);
    if (in->rounding != FE_TONEAREST)
        fesetround(FE_TONEAREST);
    Row *out = operand(warp, in, 0);
    if (in->flushes_result)
        flush_subnormals(out, out, mask);
    if (in->saturates)
        EVERY_LANE(lane) PUT_F32(GET_F32(out) > 0 ? MIN(GET_F32(out), 1) : 0);
}

static uint32_t relation_of(const char *opcode) {
    /* The first 14 are in the order of their sets of outcomes, from 1. */
    static const char *const NAMES[] = {".lt",  ".eq",  ".le",  ".gt",  ".ne",  ".ge", ".num", ".nan", ".ltu",
                                        ".equ", ".leu", ".gtu", ".neu", ".geu", ".lo", ".ls",  ".hi",  ".hs"};
    static const uint32_t UNSIGNED[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    uint32_t index = opcode_choice(opcode, NAMES, COUNT_OF(NAMES)),
             ordinary = COUNT_OF(NAMES) - COUNT_OF(UNSIGNED);
    return index < ordinary ? index + 1 : UNSIGNED[(index - ordinary) % COUNT_OF(UNSIGNED)];
}

static void prepare(Instruction *in, const char *opcode) {
    static const char *const ROUNDINGS[] = {".rz", ".rzi", ".rm", ".rmi", ".rp", ".rpi"};
    static const int MODES[] = {FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
    bool compares = opcode_has(opcode, "setp") || opcode_has(opcode, "set"),
         converts = opcode_has(opcode, "cvt");
    if (compares)
        in->detail = relation_of(opcode);
    bool flushes = opcode_has(opcode, ".ftz");
    in->rounding = MODES[opcode_choice(opcode, ROUNDINGS, COUNT_OF(ROUNDINGS)) / 2];
    in->flushes_sources = flushes && strcmp(strrchr(opcode, '.'), ".f32") == 0;
    in->flushes_result = flushes && !compares && (!converts || strstr(opcode, ".f32."));
    in->saturates = opcode_has(opcode, ".sat");
    if (flushes || in->saturates || in->rounding != FE_TONEAREST) {
        in->plain = in->run;
        in->run = run_modified;
    }
}

#define OP(name, opcode, RESULT, A, B, C, D, value) \
    {opcode, RESULT_##RESULT SOURCE_##A SOURCE_##B SOURCE_##C SOURCE_##D, op_##name, prepare, FLOW_NEXT},

const Form ARITHMETIC_FORMS[] = {
#include "tests/gpusim/ptx/arithmetic.def"
    {"mov.b32", "s2", op_pack_halves, NULL, FLOW_NEXT},
    {"mov.b64", "l2", op_pack_words, NULL, FLOW_NEXT},
    {"mov.b64", "l4", op_pack_quarters, NULL, FLOW_NEXT},
    {"mov.b(32|64)", "(2|4)s", unpack, prepare_unpack, FLOW_NEXT},
    {0},
};
