/* Whole steps, in which graphs are captured, and replayed at other positions. */
#include "tests/drafts.h"
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/synthetic.h"

static const ModelSizes SMALL[] = {
    {"a small Llama", LLAMA_LIKE, 2, 72, 150, 101, 6, 2, 1},
    {"a small BLOOM", BLOOM_LIKE, 2, 60, 240, 101, 3, 3, 1},
};

static const ModelSizes LARGE[] = {
    {"a Llama", LLAMA_LIKE, 4, 2048, 5632, 32000, 32, 4, 1},
    {"a BLOOM", BLOOM_LIKE, 4, 2560, 10240, 50001, 32, 32, 1},
};

enum { SEQUENCES = 2, MOST_ROWS = 80 };

/* A count of 0 ends a step's sequences. */
static const Range STEPS[][SEQUENCES] = {
    {{0, 14}, {0, 62}}, {{14, 1}, {62, 1}}, {{15, 1}, {63, 1}}, {{16, 1}},
    {{17, 3}, {64, 1}}, {{20, 1}, {65, 1}}, {{21, 1}},
};

static void run_steps(Rig *rig, const void *sizes) {
    SyntheticModel *model = synthetic_plan(sizes);
    rig_reserve(rig, MOST_ROWS, SEQUENCES, MOST_ROWS, model->model.vocabulary);
    synthetic_load(model, rig);
    for (int step = 0; step < (int)COUNT_OF(STEPS); step++) {
        int sequences = STEPS[step][1].count ? 2 : 1;
        rig_describe(rig, STEPS[step], sequences);
        for (int s = 0; s < sequences; s++)
            rig->batch.outputs[s].forced = 11 * step + s;
        TokenLogprob results[SEQUENCES];
        MUST(forward_step(model->forward, &rig->batch, results, &failure));
        for (int s = 0; s < sequences; s++) {
            record((float)results[s].token, 0, step, s);
            record(results[s].logprob, 16 * rounding(rig), step, s);
        }
    }
    synthetic_free(model);
}

/* Whether rejected rows overflow must change no bit of the others. */
static void run_drafts(Rig *rig, const void *kind) {
    TextScores wrong, overflowing;
    MUST(score_texts(rig->backend, synthetic_pool(), *(const DraftModel *)kind, WRONG_DRAFTS, &wrong,
                     &failure));
    Rig other = rig->plugin ? rig_open_gpu(0, rig->dtype, true) : rig_open_cpu(rig->dtype);
    MUST(score_texts(other.backend, synthetic_pool(), *(const DraftModel *)kind, OVERFLOWING_DRAFTS,
                     &overflowing, &failure));
    rig_close(&other);
    record(overflowing.overflows > 0 ? 1 : 0, 0, -1, -1);
    for (int text = 0; text < TEXTS; text++) {
        for (int position = 0; position < TEXT_TOKENS; position++) {
            record(wrong.logprobs[text][position], 32 * rounding(rig), text, position);
            record(overflowing.logprobs[text][position] - wrong.logprobs[text][position], 0, text, position);
        }
    }
}

bool check_forward(bool small) {
    const ModelSizes *models = small ? SMALL : LARGE;
    for (Dtype dtype = DTYPE_FP16; dtype <= DTYPE_BF16; dtype++)
        for (size_t i = 0; i < COUNT_OF(SMALL); i++)
            compare(&(Trial){models[i].name, dtype, .graphs = true, .run = run_steps, .sizes = &models[i]});
    bool passed = compare_report("whole steps, replayed as graphs");
    for (DraftModel kind = 0; kind < DRAFT_MODELS; kind++)
        compare(
            &(Trial){DRAFT_MODEL_NAMES[kind], DTYPE_FP16, .graphs = true, .run = run_drafts, .sizes = &kind});
    return compare_report("steps with drafts") && passed;
}
