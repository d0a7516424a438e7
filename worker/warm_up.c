#include "worker/warm_up.h"

#include "engine/footprint.h"
#include "engine/padding.h"

#include <stdlib.h>

#define WARMING_UP "warming up the GPUs"

enum {
    TRIAL_ROWS = 4,
    LEAST_REHEARSED_ROWS = 8, /* of a prompt. Shorter ones need no other kernels than the trial's */
};

/* How long a rank that has failed waits for the others to fail too, so that one message serves for all. */
#define GRACE_SECONDS 5.0

/* ---- Steps that belong to no request ---- */

/* Sequences that are all alike. Each has one output. */
typedef struct {
    int sequences;
    Range positions;
} StepShape;

static BatchCounts counts_of(StepShape shape) {
    int pages = CEIL_DIV(shape.positions.begin + shape.positions.count, PAGE_TOKENS);
    return (BatchCounts){.rows = shape.sequences * shape.positions.count,
                         .sequences = shape.sequences,
                         .outputs = shape.sequences,
                         .results = shape.sequences,
                         .pages = STATE_KINDS * pages};
}

/* Every page is the first spare one, and no state is saved. So only a step that lies in one page can be
 * computed, and it leaves the caches as they were. */
static Batch describe_step(const Limits *limits, StepShape shape, Step *step) {
    *step = (Step){STEP_COMPUTE, counts_of(shape)};
    Batch batch = step_batch(step);
    int rows = shape.positions.count, pages = batch.count.pages / STATE_KINDS;
    for (int i = 0; i < batch.count.pages; i++)
        batch.page_tables[i] = footprint_pages(limits, (StateKind)(i / pages));
    for (int row = 0; row < batch.count.rows; row++) {
        batch.tokens[row] = 0;
        batch.saves[row] = NO_SLOT;
    }
    for (int i = 0; i < shape.sequences; i++) {
        batch.sequences[i] = (BatchSequence){.row = i * rows,
                                             .count = rows,
                                             .position = shape.positions.begin,
                                             .pages = {[STATE_WINDOWED] = pages},
                                             .slot = NO_SLOT};
        batch.output_rows[i] = (i + 1) * rows - 1;
        batch.outputs[i] = (BatchOutput){SAMPLING_GREEDY, .position = shape.positions.begin + rows,
                                         .forced = -1, .result = i, .history = -1};
    }
    return batch;
}

static int longest_prompt(const Limits *limits) {
    return MIN(limits->max_batch_tokens, limits->max_context);
}

static StepShape trial_prompt(const Limits *limits) {
    return (StepShape){1, {0, MIN(TRIAL_ROWS, longest_prompt(limits))}};
}

/* ---- Rehearsals, which compute nothing ---- */

/* The replica's share of the model, or the draft model. */
typedef struct {
    Forward *forward;
    const Limits *limits;
    Vigil *vigil;
} Player;

static bool rehearse(const Player *player, StepShape shape, Error *err) {
    vigil_advance(player->vigil, WARMING_UP);
    Step *step = malloc(step_bytes(counts_of(shape)));
    if (!step)
        return error_no_memory(err);
    Batch batch = describe_step(player->limits, shape, step);
    batch.is_rehearsal = true;
    bool ok = forward_step(player->forward, &batch, NULL, err);
    free(step);
    return ok;
}

/* A prompt's length chooses among kernels, and some serve only long contexts. So these prompts double in
 * length, and end where the context does. */
static bool rehearse_prompts(const Player *player, Error *err) {
    int context = player->limits->max_context;
    for (int rows = longest_prompt(player->limits); rows >= LEAST_REHEARSED_ROWS; rows /= 2)
        if (!rehearse(player, (StepShape){1, {context - rows, rows}}, err))
            return false;
    return true;
}

static bool rehearse_decoding(const Player *player, Error *err) {
    int largest = padding_largest_graph(player->limits);
    for (int rows = 0; rows < largest;) {
        rows = MIN(graph_size(rows + 1), largest);
        if (!rehearse(player, (StepShape){rows, {0, 1}}, err))
            return false;
    }
    return true;
}

static bool rehearse_all(Worker *worker, Error *err) {
    Player own = {worker->forward, &worker->limits, worker->vigil};
    Player draft = {worker->draft.forward, &worker->draft.limits, worker->vigil};
    if (!rehearse_prompts(&own, err) || !rehearse_decoding(&own, err))
        return false;
    return !draft.forward || (rehearse_prompts(&draft, err) && rehearse_decoding(&draft, err)) ||
           error_context(err, "--draft-model %s", worker->settings.draft_model);
}

/* ---- Trials, which go the way of a request's steps ---- */

static bool lead_trial(Worker *worker, StepShape shape, Error *err) {
    Pipeline *pipeline = &worker->pipeline;
    static TokenLogprob result; /* after a wait that fails, MPI may still write here */
    bool samples = pipeline_sampling_rank(pipeline) == 0;
    vigil_advance(worker->vigil, WARMING_UP);
    describe_step(&worker->limits, shape, pipeline->step);
    if (!pipeline_announce(pipeline, err) || !worker_compute(worker, samples ? &result : NULL, err))
        return false;
    if (samples)
        return true;
    Delivery arrival = pipeline_expect_results(pipeline, &result);
    return delivery_finish(&arrival, err);
}

static bool follow_trial(Worker *worker, Error *err) {
    Pipeline *pipeline = &worker->pipeline;
    TokenLogprob result;
    bool samples = pipeline_sampling_rank(pipeline) == worker->world.rank;
    return pipeline_await_due_step(pipeline, err) && worker_compute(worker, samples ? &result : NULL, err) &&
           (!samples || pipeline_send_results(pipeline, &result, err));
}

/* The shape has one sequence. */
static bool try_step(Worker *worker, StepShape shape, Error *err) {
    return worker->world.rank == 0 ? lead_trial(worker, shape, err) : follow_trial(worker, err);
}

/* ---- The order ---- */

static bool agree(Worker *worker, bool ok, Error *err) {
    if (!ok)
        error_add_context(err, WARMING_UP);
    return worker_agree_soon(worker, ok, GRACE_SECONDS, err);
}

/* The prompt comes first, so that no library meets its first call inside a capture. */
bool worker_warm_up(Worker *worker, Error *err) {
    if (!worker->gpu.backend)
        return true;
    Trace *trace = worker->world.trace;
    worker->world.trace = NULL; /* a trace is of requests */
    bool ok = agree(worker, try_step(worker, trial_prompt(&worker->limits), err), err) &&
              agree(worker, rehearse_all(worker, err), err) &&
              agree(worker, try_step(worker, (StepShape){1, {0, 1}}, err), err);
    worker->world.trace = trace;
    return ok;
}
