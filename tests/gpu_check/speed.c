/* Which cases are timed, in what order, and what they are held against. */
#include "tests/gpu_check/speed.h"

#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/results.h"

#include <stdio.h>

typedef enum { LLAMA_8B, LLAMA_70B, QWEN_30B, LLAMA_2, BLOOM, SUBJECT_COUNT } SubjectId;

static const Subject LARGE_SUBJECTS[SUBJECT_COUNT] = {
    {{"llama-3-8b", LLAMA_3_8B(32)}, NULL},
    {{"llama-3-70b/8", LLAMA_3_70B_ON_8(80)}, NULL},
    {{"qwen3-30b-a3b", QWEN3_30B_A3B(48)}, adapt_to_qwen3_moe},
    {{"llama-2-7b", LLAMA_LIKE, 32, 4096, 11008, 32000, 32, 32, 1}, NULL},
    {{"bloom-176b/8", BLOOM_LIKE, 70, 14336, 57344, 250880, 112, 112, 8}, NULL},
};

static const Subject SMALL_SUBJECTS[SUBJECT_COUNT] = {
    {{"toy-llama", LLAMA_LIKE, 2, 32, 64, 64, 2, 1, 1}, NULL},
    {{"toy-llama/2", LLAMA_LIKE, 1, 32, 256, 64, 2, 2, 2}, NULL},
    {{"toy-qwen3", LLAMA_LIKE, 1, 32, 16, 64, 1, 1, 1}, adapt_to_qwen3_moe},
    {{"toy-llama-2", LLAMA_LIKE, 1, 32, 64, 64, 1, 1, 1}, NULL},
    {{"toy-bloom/2", BLOOM_LIKE, 1, 32, 256, 64, 2, 2, 2}, NULL},
};

enum { SHORT = 2048, MIDDLE = 8192, LONG = 32768 }; /* contexts */

/* The places of the steps that have targets. Quantized weights change nothing in attention, so they take only
 * the first few steps. */
enum { ONE_ROW, MANY_ROWS, PROMPT, FIRST_STEPS = 4 };

static const StepShape LARGE_STEPS[] = {
    [ONE_ROW] = {STEP_DECODE, 1, SHORT},
    [MANY_ROWS] = {STEP_DECODE, 64, SHORT},
    [PROMPT] = {STEP_PREFILL, SHORT, SHORT},
    {STEP_DECODE, 16, SHORT},
    {STEP_DECODE, 1, MIDDLE},
    {STEP_DECODE, 1, LONG},
    {STEP_UNEVEN, 64, LONG},
    {STEP_PREFILL, 512, MIDDLE},
    {STEP_PREFILL, 256, LONG},
    {STEP_DECODE, 16, MIDDLE},
    {STEP_DECODE, 16, LONG},
    {STEP_DECODE, 64, MIDDLE},
    {STEP_DECODE, 64, LONG},
    {STEP_TOP_P, 1, SHORT},
    {STEP_TOP_P, 64, SHORT},
};

static const StepShape SMALL_STEPS[] = {
    [ONE_ROW] = {STEP_DECODE, 1, 40},
    [MANY_ROWS] = {STEP_DECODE, 3, 40},
    [PROMPT] = {STEP_PREFILL, 18, 18},
    {STEP_DECODE, 2, 40},
    {STEP_UNEVEN, 2, 130},
    {STEP_PREFILL, 3, 40},
    {STEP_TOP_P, 1, 40},
};

enum { AS_BF16, AS_INT8, AS_INT4, WEIGHT_TYPES };
static const Dtype DTYPES[WEIGHT_TYPES] = {DTYPE_BF16, DTYPE_INT8, DTYPE_INT4};

/* ---- Targets ---- */

/* A value of 0 was not measured. */
static void report_target(const char *name, double value, double target, bool is_share) {
    if (value == 0)
        return;
    const char *verdict = value >= target ? "met" : "missed";
    if (is_share)
        printf("target %s: %s: %.1f%%, against %.0f%%\n", verdict, name, 100 * value, 100 * target);
    else
        printf("target %s: %s: %.2f times, against %.1f\n", verdict, name, value, target);
    Result result = result_begin(name, verdict);
    result_number(&result, "value", value);
    result_number(&result, "target", target);
    result_save(&result);
}

static double gain(Timing quantized, Timing plain) {
    return quantized.seconds > 0 ? plain.seconds / quantized.seconds : 0;
}

static void report_targets(Timing (*times)[COUNT_OF(LARGE_STEPS)]) {
    const Timing *plain = times[AS_BF16];
    if (plain[ONE_ROW].seconds + plain[MANY_ROWS].seconds + plain[PROMPT].seconds == 0)
        return;
    puts("\nThe targets are for all of Llama-3-8B's layers, on an H100.");
    report_target("the bandwidth with 1 row", plain[ONE_ROW].bandwidth_share, 0.85, true);
    report_target("the bandwidth with 64 rows", plain[MANY_ROWS].bandwidth_share, 0.80, true);
    report_target("int8's speed over bf16's", gain(times[AS_INT8][ONE_ROW], plain[ONE_ROW]), 1.8, false);
    report_target("int4's speed over bf16's", gain(times[AS_INT4][ONE_ROW], plain[ONE_ROW]), 2.8, false);
    report_target("the peak in prefill", plain[PROMPT].peak_share, 0.55, true);
}

/* ---- The order ---- */

static void time_steps_in_all_types(const Subject *subject, const StepShape *steps, int count,
                                    Timing (*times)[COUNT_OF(LARGE_STEPS)]) {
    for (int type = 0; type < WEIGHT_TYPES; type++)
        time_steps(subject, DTYPES[type], steps, type == AS_BF16 ? count : MIN(count, FIRST_STEPS),
                   times ? times[type] : NULL);
}

void report_speed(void) {
    const Subject *subjects = agenda.small ? SMALL_SUBJECTS : LARGE_SUBJECTS;
    const StepShape *steps = agenda.small ? SMALL_STEPS : LARGE_STEPS;
    int count = (int)(agenda.small ? COUNT_OF(SMALL_STEPS) : COUNT_OF(LARGE_STEPS));
    int later_count = agenda.small ? 1 : count;
    if (!agenda.lists)
        stopwatch_calibrate();

    Timing times[WEIGHT_TYPES][COUNT_OF(LARGE_STEPS)] = {0};
    time_steps_in_all_types(&subjects[LLAMA_8B], steps, count, times);
    time_steps_in_all_types(&subjects[LLAMA_70B], steps, later_count, NULL);
    for (SubjectId id = LLAMA_8B; id <= (agenda.small ? LLAMA_8B : QWEN_30B); id++) {
        for (int type = 0; type < WEIGHT_TYPES; type++)
            time_products(&subjects[id], DTYPES[type]);
        time_attention(&subjects[id], steps, count);
        time_row_kernels(&subjects[id]);
    }
    time_steps_in_all_types(&subjects[QWEN_30B], steps, later_count, NULL);
    time_mixers();
    time_other_forms(&subjects[LLAMA_70B]);
    for (SubjectId id = LLAMA_2; id <= BLOOM; id++) { /* which have no grouped queries */
        const StepShape few[] = {{STEP_DECODE, 1, agenda.small ? 20 : 512},
                                 {STEP_DECODE, 16, agenda.small ? 20 : 512}};
        time_steps(&subjects[id], DTYPE_FP16, few, agenda.small ? 1 : 2, NULL);
        time_steps(&subjects[id], DTYPE_INT8, few, agenda.small ? 1 : 2, NULL);
    }
    report_targets(times);
}
