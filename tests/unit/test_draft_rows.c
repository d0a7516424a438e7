/* A rejected row leaves no trace in any kind of state, whatever its values were. */
#include "tests/drafts.h"
#include "tests/unit/ops.h"

static bool score(const char *isa, int threads, DraftModel kind, Drafting drafting, TextScores *out) {
    Rig rig;
    if (!rig_open(&rig, isa, threads))
        return false;
    assert_ok(score_texts(rig.backend, rig.pool, kind, drafting, out, &rig.err), rig.err);
    rig_close(&rig);
    return true;
}

static void accepted_rows_have_the_bits_of_plain_decoding(void **state) {
    DraftModel kind = *(DraftModel *)*state;
    TextScores plain, drafted;
    require(score("auto", 1, kind, NO_DRAFTS, &plain));
    for (int position = 0; position < TEXT_TOKENS; position++)
        assert_true(plain.logprobs[0][position] < 0 && plain.logprobs[1][position] < 0);
    for (size_t i = 0; i < COUNT_OF(ISAS); i++) {
        for (Drafting drafting = WRONG_DRAFTS; drafting <= OVERFLOWING_DRAFTS; drafting++) {
            if (!score(ISAS[i], 1 + (int)i % 2, kind, drafting, &drafted))
                continue;
            assert_memory_equal(drafted.logprobs, plain.logprobs, sizeof plain.logprobs);
            assert_int_equal(drafted.overflows > 0, drafting == OVERFLOWING_DRAFTS);
        }
    }
}

int main(void) {
    static DraftModel kinds[DRAFT_MODELS];
    struct CMUnitTest tests[DRAFT_MODELS];
    for (DraftModel kind = 0; kind < DRAFT_MODELS; kind++) {
        kinds[kind] = kind;
        tests[kind] =
            (struct CMUnitTest){DRAFT_MODEL_NAMES[kind], accepted_rows_have_the_bits_of_plain_decoding,
                                .initial_state = &kinds[kind]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
