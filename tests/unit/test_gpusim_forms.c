/* gpusim's AVX-512 forms against the portable ones, which they hide from every other test. */
#include "common/random.h"
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/warp.h"
#include "tests/unit/unit.h"

#include <string.h>

enum { ROWS = MAX_OPERANDS, TRIALS = 3000 };

typedef uint32_t Maker(uint64_t bits);

/* Mostly any bits, but often the edges of either 16-bit type. */
static uint32_t any_pair(uint64_t bits) {
    static const uint32_t EDGES[] = {0,      1,      0x007f, 0x0080, 0x03ff, 0x0400, 0x3c00, 0x3c01,
                                     0x3f80, 0x3f81, 0x7bff, 0x7c00, 0x7e00, 0x7f7f, 0x7f80, 0x7fc0};
    uint32_t edges = EDGES[bits >> 32 & 15] | EDGES[bits >> 36 & 15] << 16 | ((uint32_t)bits & 0x80008000);
    return bits >> 62 ? (uint32_t)bits : edges;
}

/* Finite in fp16, and in bf16 and fp32 far enough from the ends of the range that products are exact. */
static uint32_t modest_pair(uint64_t bits) {
    return ((uint32_t)bits & 0x8fff8fff) | 0x30003000;
}

static void compare(const char *opcode, const char *shape, Maker *make, bool whole_warp) {
    const Form *forms[] = {form_find_in(AVX512_FORMS, opcode, shape),
                           form_find_in(ARITHMETIC_FORMS, opcode, shape)};
    forms[1] = forms[1] ? forms[1] : form_find_in(COLLECTIVE_FORMS, opcode, shape);
    assert_true(forms[0] && forms[1]);
    Instruction in = {0};
    for (uint32_t i = 0; i < ROWS; i++)
        in.operands[i] = i;
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        Row rows[2][ROWS];
        for (uint64_t i = 0; i < ROWS * LANES; i++)
            rows[0][i / LANES].of[i % LANES] = make(random_mix(trial + 1, i));
        memcpy(rows[1], rows[0], sizeof rows[0]);
        Mask mask = whole_warp || trial % 2 ? ALL_LANES : (Mask)random_mix(0, trial);
        for (int i = 0; i < 2; i++)
            forms[i]->run(&(Warp){.rows = rows[i], .block = &(Block){0}}, &in, mask);
        if (memcmp(rows[0], rows[1], sizeof rows[0]) != 0)
            fail_msg("%s differs in trial %d", opcode, (int)trial);
    }
}

static void both_forms_give_the_same_bits(void **state) {
    (void)state;
    if (!AVX512_FORMS[0].opcode) {
        print_message("this build has no AVX-512\n");
        skip();
    }
    compare("add.f16x2", "sss", any_pair, false);
    compare("sub.f16x2", "sss", any_pair, false);
    compare("mul.f16x2", "sss", any_pair, false);
    compare("fma.rn.f16x2", "ssss", any_pair, false);
    compare("fma.rn.bf16x2", "ssss", any_pair, false);
    compare("prmt.b32", "ssss", any_pair, false);
    compare("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "4424", modest_pair, true);
    compare("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "4424", modest_pair, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_forms_give_the_same_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
