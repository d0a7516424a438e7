#include "tests/gpu_check/compare.h"

#include "common/tensor/half.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/results.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    float value, tolerance;
    int row, column;
} Entry;

typedef struct {
    Entry *entries;
    size_t count, room;
} Record;

typedef struct {
    int trials, failures, skips;
    size_t values;
    double worst; /* share of a tolerance */
} Tally;

/* More than the largest trial takes on a GPU's host. */
static const double TRIAL_SECONDS = 30;

static Record in_hand;
static Tally tally;

void record(float value, double tolerance, int row, int column) {
    if (in_hand.count == in_hand.room) {
        in_hand.room = 2 * in_hand.room + 1024;
        Entry *grown = realloc(in_hand.entries, in_hand.room * sizeof *grown);
        if (!grown)
            fail("out of memory");
        in_hand.entries = grown;
    }
    in_hand.entries[in_hand.count++] = (Entry){value, (float)tolerance, row, column};
}

/* The GPU's kernels count on padding that is zero, in any row that is finite. */
void record_buffer(Rig *rig, const Buffer *buffer, double tolerance) {
    record_sums(rig, buffer, tolerance, 0);
}

void record_sums(Rig *rig, const Buffer *buffer, double tolerance, float term) {
    float *values = rig_read(rig, buffer);
    for (int row = 0; row < buffer->rows; row++) {
        const float *own = values + (size_t)row * (size_t)buffer->stride;
        float largest = term;
        bool finite = true;
        for (int column = 0; column < buffer->columns; column++) {
            largest = fmaxf(largest, fabsf(own[column]));
            finite &= isfinite(own[column]);
        }
        for (int column = 0; column < buffer->columns; column++)
            record(finite ? own[column] : NAN, tolerance * largest, row, column);
        for (int column = buffer->columns; column < buffer->stride; column++)
            record(rig->plugin && finite ? own[column] : 0, 0, row, column);
    }
    free(values);
}

double rounding(const Rig *rig) {
    return rig->activations == DTYPE_BF16 ? 0x1p-8 : 0x1p-11;
}

static Record run(const Trial *trial, Dtype native, bool on_gpu) {
    Rig rig = on_gpu ? rig_open_gpu_from(native, 0, trial->dtype, trial->graphs)
                     : rig_open_cpu_from(native, trial->dtype);
    in_hand = (Record){0};
    trial->run(&rig, trial->sizes);
    rig_close(&rig);
    return in_hand;
}

static bool agree(const char *name, const Entry *cpu, float gpu, float again) {
    float error = fabsf(gpu - cpu->value);
    bool near = isfinite(cpu->value) ? error <= cpu->tolerance : !isfinite(gpu);
    if (near && float_bits(gpu) == float_bits(again)) {
        tally.worst = fmax(tally.worst, error > 0 ? error / cpu->tolerance : 0);
        return true;
    }
    char reason[200];
    snprintf(reason, sizeof reason,
             "row %d, column %d: the CPU gives %.9g (± %.2g), and the GPU %.9g, then %.9g", cpu->row,
             cpu->column, cpu->value, cpu->tolerance, gpu, again);
    printf("FAILED: %s, %s\n", name, reason);
    Result result = result_begin(name, "failed");
    result_text(&result, "reason", reason);
    result_save(&result);
    return false;
}

static void compare_runs(const Trial *trial, Dtype native, const char *name) {
    Record cpu = run(trial, native, false), gpu = run(trial, native, true),
           again = agenda.once ? gpu : run(trial, native, true);
    if (cpu.count == 0 || gpu.count != cpu.count || again.count != cpu.count)
        fail("%s recorded %zu values on the CPU, and %zu on the GPU", trial->name, cpu.count, gpu.count);
    size_t i = 0;
    while (i < cpu.count && agree(name, &cpu.entries[i], gpu.entries[i].value, again.entries[i].value))
        i++;
    tally.trials++;
    tally.failures += i < cpu.count;
    tally.values += cpu.count;
    free(cpu.entries);
    if (again.entries != gpu.entries)
        free(again.entries);
    free(gpu.entries);
}

static void compare_from(Dtype native, const Trial *trial) {
    char name[256];
    bool is_quantized = dtype_is_quantized(trial->dtype);
    snprintf(name, sizeof name, "%s in %s%s%s", trial->name, dtype_name(trial->dtype),
             is_quantized ? " and " : "", is_quantized ? dtype_name(native) : "");
    if (!agenda_wants(name))
        return;
    if (agenda.lists)
        puts(name);
    else if (agenda_has_time(TRIAL_SECONDS))
        compare_runs(trial, native, name);
    else
        tally.skips++;
}

void compare(const Trial *trial) {
    compare_from(DTYPE_BF16, trial);
    if (dtype_is_quantized(trial->dtype))
        compare_from(DTYPE_FP16, trial);
}

bool compare_report(const char *subject) {
    bool passed = tally.failures == 0;
    if (tally.skips)
        result_skip(subject, "too little time is left for %d cases. Run them with ops:CHECK", tally.skips);
    if (tally.trials) {
        Result result = result_begin(subject, passed ? "ok" : "failed");
        result_number(&result, "cases", tally.trials);
        result_number(&result, "failures", tally.failures);
        result_number(&result, "values", (double)tally.values);
        result_number(&result, "worst_share_of_tolerance", tally.worst);
        result_save(&result);
    }
    if (passed && tally.trials)
        printf("ok: %s: %d cases, %zu values, the worst at %.0f%% of its tolerance\n", subject, tally.trials,
               tally.values, 100 * tally.worst);
    if (!passed)
        printf("FAILED: %s: %d of %d cases\n", subject, tally.failures, tally.trials);
    passed &= tally.skips == 0; /* what was not compared is not known to be right */
    tally = (Tally){0};
    return passed;
}
