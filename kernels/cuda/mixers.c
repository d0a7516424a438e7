/* Turns the operations of kernels/mixers.h, and those of the residual streams, into launches. */
#include "kernels/cuda/mixer_kernels.h"
#include "kernels/cuda/state.h"

/* An indexer scores as many rows at a time as have room in this. */
#define SCORE_BYTES (GPU_SCRATCH_BYTES / 2)

static Heads heads_of(const Cuda *cuda, HeadColumns columns) {
    Rows all = cuda_rows(cuda, columns.buffer);
    return (Heads){columns.buffer ? rows_skip(all, 0, columns.first) : all, columns.step};
}

static Entries entries_of(const Cuda *cuda, EntryCache cache) {
    return (Entries){cuda_rows(cuda, cache.rows), cache.kind, MAX(cache.group, 1)};
}

/* Tensor cores read the entries as they lie. */
static bool check_half(EntryCache cache, Error *err) {
    return !cache.rows || cache.rows->kind == BUFFER_HALF ||
           error_runtime(err, "a GPU can attend only to entries of 16 bits");
}

static LongPrompts find_long_prompts(const Batch *batch) {
    LongPrompts found = {0};
    for (int i = 0; i < batch->count.sequences; i++) {
        int rows = batch->sequences[i].count;
        if (rows <= LONG_PROMPT_ROWS)
            continue;
        int first = found.count ? found.sequences.begin : i;
        found = (LongPrompts){
            {first, i + 1 - first}, found.count + 1, found.rows + rows, MAX(found.longest, rows)};
    }
    return found;
}

static bool recur(Backend *backend, const RecurOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    BatchCounts count = cuda->batch->count;
    if (count.rows == 0 || op->value_heads == 0)
        return true;
    Recurrence work = {.rule = op->rule,
                       .key_heads = op->key_heads,
                       .value_heads = op->value_heads,
                       .key_size = op->key_size,
                       .value_size = op->value_size,
                       .tap_count = op->taps->rows,
                       .projected = cuda_rows(cuda, op->projected),
                       .taps = cuda_rows(cuda, op->taps),
                       .tap_biases = cuda_rows(cuda, op->tap_biases),
                       .log_rates = cuda_rows(cuda, op->log_rates),
                       .step_biases = cuda_rows(cuda, op->step_biases),
                       .skips = cuda_rows(cuda, op->skips),
                       .norm = cuda_rows(cuda, op->norm),
                       .epsilon = op->epsilon,
                       .recent = cuda_rows(cuda, op->recent),
                       .states = cuda_rows(cuda, op->states),
                       .work = cuda_rows(cuda, op->work),
                       .output = cuda_rows(cuda, op->output)};
    int runs = cuda->decode_runs.count + cuda->prefill_runs.count;
    int sequences =
        cuda->mode == MODE_DIRECT ? count.sequences : count.rows; /* the most that a graph will meet */
    LongPrompts prompts = find_long_prompts(cuda->batch);
    return LAUNCH("convolving", launch_convolve, cuda->view, runs, prompts, &work) &&
           LAUNCH("updating recurrent state", launch_scan, cuda->view, sequences, prompts, &work) &&
           LAUNCH("gating", launch_gate_and_norm, count.rows, &work);
}

static bool place(Backend *backend, const PlaceOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    HeadPlacing work = {.heads = op->heads,
                        .size = op->size,
                        .normed = op->normed,
                        .input = heads_of(cuda, op->input),
                        .output = heads_of(cuda, op->output),
                        .norm = op->norm,
                        .weight = cuda_rows(cuda, op->weight),
                        .bias = cuda_rows(cuda, op->bias),
                        .angles = cuda_rows(cuda, op->angles),
                        .epsilon = op->epsilon,
                        .first_rotated = op->first_rotated,
                        .pairing = op->pairing,
                        .backwards = op->backwards,
                        .cache = entries_of(cuda, op->cache)};
    return op->rows == 0 || op->heads == 0 || op->size == 0 ||
           LAUNCH("placing heads", launch_place, cuda->view, op->rows, &work);
}

/* The experts' kernel, with every row going to every member. */
static bool multiply_heads(Cuda *cuda, const MatrixGroup *group, int rows, Heads input, Heads output,
                           Error *err) {
    const GroupTable *table = group->table;
    Product work = {.matrix = table->form,
                    .input = input.rows,
                    .output = output.rows,
                    .rows = rows,
                    .width = group->members[0]->shape.rows,
                    .members = {table->members},
                    .tile_count = group->count,
                    .input_step = input.step,
                    .output_step = output.step};
    return LAUNCH("multiplying heads", launch_product, &work);
}

/* That kernel loads LOADED inputs at once. Heads that do not lie so, which real models' all do, are first
 * copied to the scratch. */
static bool matmul_heads(Backend *backend, const HeadMatmulOp *op, Error *err) {
    enum { LOADED = 8 };
    Cuda *cuda = (Cuda *)backend;
    const MatrixGroup *group = op->matrices;
    if (op->rows == 0 || group->count == 0 || group->members[0]->shape.rows == 0)
        return true;
    Heads input = heads_of(cuda, op->input), output = heads_of(cuda, op->output);
    int size = group->members[0]->shape.columns, step = ROUND_UP(size, LOADED);
    if (size == 0 || (size == step && op->input.first % LOADED == 0 && input.step % LOADED == 0))
        return multiply_heads(cuda, group, op->rows, input, output, err);

    Heads aligned = {{cuda->queue.scratch, input.rows.dtype, .stride = group->count * step}, step};
    int most = (int)(cuda->scratch_bytes / sizeof(uint16_t) / (size_t)aligned.rows.stride);
    if (most == 0)
        return error_runtime(err, "a GPU has no room to align %d heads of %d channels", group->count, size);
    for (int first = 0; first < op->rows; first += most) {
        int rows = MIN(most, op->rows - first);
        Heads from = {rows_skip(input.rows, first, 0), input.step};
        Heads to = {rows_skip(output.rows, first, 0), output.step};
        if (!LAUNCH("aligning heads", launch_align_heads, rows, group->count, size, from, aligned) ||
            !multiply_heads(cuda, group, rows, aligned, to, err))
            return false;
    }
    return true;
}

static bool compress(Backend *backend, const CompressOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    Compression work = {entries_of(cuda, op->tail), op->group, op->overlaps, cuda_rows(cuda, op->biases),
                        cuda_rows(cuda, op->output)};
    return rows == 0 || op->output->columns == 0 ||
           LAUNCH("compressing", launch_compress, cuda->view, rows, &work);
}

/* Rows whose scores fit the scratch together, and the most keys that any of them has. */
typedef struct {
    Range rows;
    int keys;
} ScoredRows;

/* Outside a graph each sequence's length is known, so a long one does not make short ones go in small groups.
 */
static ScoredRows rows_to_score(const Cuda *cuda, const ChooseOp *op, int first) {
    const Batch *batch = cuda->batch;
    ScoredRows group = {{first, 0}, 0};
    for (const BatchSequence *own = batch->sequences; own < batch->sequences + batch->count.sequences;
         own++) {
        if (own->row + own->count <= first)
            continue;
        int context = cuda->mode == MODE_DIRECT ? own->position + own->count : cuda->context;
        int keys = MAX(group.keys, MAX(context / op->keys.group, 1));
        size_t room =
            cuda->scratch_bytes / sizeof(float) / (size_t)score_row_floats(keys, op->chosen->columns);
        if (room <= (size_t)group.rows.count)
            break;
        group = (ScoredRows){{first, (int)MIN(room, (size_t)(own->row + own->count - first))}, keys};
    }
    return group;
}

static bool choose(Backend *backend, const ChooseOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int wanted = op->chosen->columns;
    if (wanted == 0)
        return true;
    Choosing work = {.heads = op->heads,
                     .queries = cuda_rows(cuda, op->queries),
                     .chosen = cuda_rows(cuda, op->chosen),
                     .weights = heads_of(cuda, op->weights),
                     .keys = entries_of(cuda, op->keys),
                     .has_prompts = cuda->prefill_runs.count > 0};
    bool ok = check_half(op->keys, err);
    for (int first = 0; ok && first < cuda->batch->count.rows;) {
        ScoredRows own = rows_to_score(cuda, op, first);
        if (own.rows.count == 0)
            return error_runtime(err, "a GPU has no room for an indexer's scores");
        work.scores = (Rows){cuda->queue.scratch, DTYPE_FP32, own.keys, score_row_floats(own.keys, wanted)};
        ok = own.keys <= wanted || (LAUNCH("scoring keys", launch_score_keys, cuda->view, own.rows, &work) &&
                                    LAUNCH("choosing keys", launch_select_keys, cuda->view, own.rows, &work));
        first += own.rows.count;
    }
    return ok;
}

static int longest_run(const Batch *batch) {
    int longest = 0;
    for (int i = 0; i < batch->count.sequences; i++)
        longest = MAX(longest, batch->sequences[i].count);
    return MIN(longest, RUN_ROWS);
}

static bool attend_entries(Backend *backend, const AttendEntriesOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    if (op->heads == 0 || op->value_size == 0)
        return true;
    int recent = op->recent.rows ? MIN(op->window, cuda->context) : 0;
    int distant = op->distant.rows ? cuda->context / op->distant.group : 0;
    bool chooses = op->chosen && distant > op->chosen->columns;
    EntryAttention work = {.heads = op->heads,
                           .size = op->queries->columns / op->heads,
                           .value_size = op->value_size,
                           .window = op->window,
                           .scale = op->scale,
                           .queries = cuda_rows(cuda, op->queries),
                           .sinks = cuda_rows(cuda, op->sinks),
                           .chosen = cuda_rows(cuda, chooses ? op->chosen : NULL),
                           .output = cuda_rows(cuda, op->output),
                           .recent = entries_of(cuda, op->recent),
                           .distant = entries_of(cuda, op->distant),
                           .most_seen = recent + (chooses ? op->chosen->columns : distant)};
    Range decodes = cuda->decode_runs, prefills = cuda->prefill_runs;
    return check_half(op->recent, err) && check_half(op->distant, err) &&
           (decodes.count == 0 ||
            LAUNCH("attending", launch_attend_entries, cuda->view, decodes, 1, &work)) &&
           (prefills.count == 0 || LAUNCH("attending", launch_attend_entries, cuda->view, prefills,
                                          longest_run(cuda->batch), &work));
}

static bool merge(Backend *backend, const MergeOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Merging work = {.form = op->form,
                    .norm_epsilon = op->norm_epsilon,
                    .streams = cuda_rows(cuda, op->streams),
                    .mix = cuda_rows(cuda, op->mix),
                    .scales = cuda_rows(cuda, op->scales),
                    .biases = cuda_rows(cuda, op->biases),
                    .merged = cuda_rows(cuda, op->merged)};
    return op->rows == 0 || op->merged->columns == 0 ||
           LAUNCH("merging streams", launch_merge, op->rows, &work);
}

static bool spread(Backend *backend, const SpreadOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return op->rows == 0 || op->branch->columns == 0 ||
           LAUNCH("spreading over streams", launch_spread, op->rows, op->count, cuda_rows(cuda, op->streams),
                  cuda_rows(cuda, op->mix), cuda_rows(cuda, op->branch));
}

bool cuda_prepare_mixers(Cuda *cuda, Error *err) {
    const StepLimits *limits = &cuda->limits;
    if (limits->widest_entry == 0)
        return true;
    size_t row = most_score_row_floats(limits->context) * sizeof(float);
    size_t scores = MAX(row, MIN((size_t)limits->batch.rows * row, SCORE_BYTES));
    size_t splits = entry_attention_scratch_bytes(&cuda->queue);
    cuda->scratch_bytes = MAX(cuda->scratch_bytes, MAX(scores, splits));
    return cuda_ok(cuda, choose_prepare(), "loading kernels", err) &&
           cuda_ok(cuda, entry_attention_prepare(), "loading kernels", err);
}

void cuda_set_mixer_operations(Backend *table) {
    table->recur = recur;
    table->place = place;
    table->matmul_heads = matmul_heads;
    table->compress = compress;
    table->choose = choose;
    table->attend_entries = attend_entries;
    table->merge = merge;
    table->spread = spread;
}
