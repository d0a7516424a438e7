/* Runs steps of the first rank of a model with random weights, for gpusim to count. */
#include "model/families/family.h"
#include "tests/gpu_check/synthetic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USAGE                                                                                    \
    "usage: gpu-steps CONFIG RANKS DTYPE STEP...\n"                                              \
    "CONFIG is the text of a config.json. A step is a list of SEQUENCESxROWS@CONTEXT, such as\n" \
    "64x1@2048, or 1x512@8192,3x1@100. A context includes the sequence's new rows."

enum { MOST_SEQUENCES = 1024, MOST_ROWS = 1 << 16, MOST_RANKS = 64, FIRST_STEP = 4 };

typedef struct {
    Range positions[MOST_SEQUENCES];
    int sequences, rows;
} Step;

/* Reads a number from 1 to `most`, which one of `ends` or the end of the text must follow. */
static int take_number(const char **text, int most, const char *ends) {
    char *end;
    long number = strtol(*text, &end, 10);
    if (number < 1 || number > most || !strchr(ends, *end))
        fail("expected a number from 1 to %d at '%s'\n" USAGE, most, *text);
    *text = end + (*end != '\0');
    return (int)number;
}

static Step parse_step(const char *text, int most_context) {
    Step step = {0};
    do {
        int sequences = take_number(&text, MOST_SEQUENCES - step.sequences, "x");
        int rows = take_number(&text, MOST_ROWS, "@"), context = take_number(&text, most_context, ",");
        if (rows > context)
            fail("%d rows do not fit a context of %d", rows, context);
        for (int i = 0; i < sequences; i++)
            step.positions[step.sequences++] = (Range){context - rows, rows};
        step.rows += sequences * rows;
    } while (*text);
    return step;
}

static Dtype parse_dtype(const char *name) {
    static const Dtype DTYPES[] = {DTYPE_FP16, DTYPE_BF16, DTYPE_INT8, DTYPE_INT4};
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++)
        if (strcmp(name, dtype_name(DTYPES[i])) == 0)
            return DTYPES[i];
    fail("the type must be fp16, bf16, int8 or int4");
}

static SyntheticModel *plan_config(const char *config, int ranks, Dtype dtype) {
    SyntheticModel *made = must_allocate(1, sizeof *made);
    json_t *object = json_parse(config, strlen(config), "the config", &failure);
    MUST(object);
    ConfigReader reader = {object, &failure, true};
    family_read_config(&reader, &made->model);
    json_decref(object);
    int hosts[MOST_RANKS] = {0};
    PlanInput input = {.ranks = ranks, .hosts = hosts, .tp = ranks, .dtype = dtype};
    MUST(reader.ok && plan_make(&made->model, &input, &made->plan, &failure));
    return made;
}

/* The last layer drops the rows that give no output, so here all give one. */
static void output_every_row(Batch *batch) {
    BatchOutput output = batch->outputs[0];
    for (int row = 0; row < batch->count.rows; row++) {
        output.result = batch->output_rows[row] = row;
        batch->outputs[row] = output;
    }
    batch->count.outputs = batch->count.results = batch->count.rows;
}

int main(int argc, char **argv) {
    if (argc <= FIRST_STEP)
        fail(USAGE);
    const char *ranks = argv[2];
    Dtype dtype = parse_dtype(argv[3]);
    SyntheticModel *model = plan_config(argv[1], take_number(&ranks, MOST_RANKS, ""), dtype);
    int context = model->model.context, rows = 1, sequences = 1;
    for (int i = FIRST_STEP; i < argc; i++) {
        Step step = parse_step(argv[i], context);
        rows = MAX(rows, step.rows);
        sequences = MAX(sequences, step.sequences);
    }

    Rig rig = rig_open_gpu(0, dtype, true);
    rig_reserve(&rig, rows, sequences, context, model->model.vocabulary);
    synthetic_load(model, &rig);
    TokenLogprob *results = must_allocate((size_t)rows, sizeof *results);
    for (int i = FIRST_STEP; i < argc; i++) {
        Step step = parse_step(argv[i], context);
        rig_describe(&rig, step.positions, step.sequences);
        output_every_row(&rig.batch);
        MUST(forward_step(model->forward, &rig.batch, results, &failure));
    }
    free(results);
    synthetic_free(model);
    rig_close(&rig);
    return 0;
}
