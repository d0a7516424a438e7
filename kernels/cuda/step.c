/* A step: one copy to the GPU (and one each for penalties, masks and biases, if it has them), its operations,
 * one copy back, and one wait.
 *
 * Kernels read positions, page tables and slots from the copy, and a decode step's launches depend only on
 * its number of rows. So the first with each number is captured as a graph, and the others replay it. All
 * ranks of a stage see the same steps, so they capture and replay together, as NCCL demands.
 *
 * A rehearsal is captured and not launched. A decode step's graph is then ready for use. Any other's is
 * dropped, for making it has loaded its kernels.
 *
 * A draft is one more decoding row. So a step with drafts replays the graph of any other with as many
 * rows. */
#include "kernels/cuda/product_cuts.h"
#include "kernels/cuda/state.h"

#include <string.h>

/* A launch blocks with no deadline once the driver's queue is full, at about a thousand. So a long step that
 * is not a graph waits on the way. */
enum { MOST_QUEUED = 256 };

/* Offsets in the copy, which starts with the outputs. */
typedef struct {
    size_t rows, sequences, attention, runs, first_padding, output_rows, page_tables, end;
} StepOffsets;

/* There are never more runs or sequences than rows. */
static StepOffsets lay_out(BatchCounts count) {
    StepOffsets layout = {.rows = (size_t)count.outputs * sizeof(BatchOutput)};
    layout.sequences = layout.rows + (size_t)count.rows * sizeof(StepRow);
    layout.attention =
        ROUND_UP(layout.sequences + (size_t)count.rows * sizeof(StepSequence), sizeof(ListedSequence));
    layout.runs = layout.attention + STATE_KINDS * (size_t)count.rows * sizeof(ListedSequence);
    layout.first_padding = layout.runs + (size_t)count.rows * sizeof(Range);
    layout.output_rows = layout.first_padding + sizeof(int32_t);
    layout.page_tables = layout.output_rows + (size_t)count.outputs * sizeof(int32_t);
    layout.end = layout.page_tables + (size_t)count.pages * sizeof(int32_t);
    return layout;
}

typedef struct {
    size_t histories, masks, biases, end;
} SamplerOffsets;

/* These lie past the longest page tables, each with all its room, so that a graph always finds them in one
 * place. */
static SamplerOffsets lay_out_sampler(const StepLimits *limits) {
    BatchCounts most = limits->vocabulary ? limits->batch : (BatchCounts){0};
    SamplerOffsets layout = {.histories = lay_out(limits->batch).end};
    layout.masks = layout.histories + (size_t)most.history_tokens * sizeof(int32_t);
    layout.biases = layout.masks + (size_t)most.mask_words * sizeof(uint32_t);
    layout.end = layout.biases + (size_t)most.biases * sizeof(TokenBias);
    return layout;
}

static bool prepare(Backend *backend, const StepLimits *limits, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Queue *queue = &cuda->queue;
    cuda->limits = *limits;
    if (!cuda_prepare_mixers(cuda, err))
        return false;
    size_t logits =
        (size_t)MIN(limits->batch.rows, LOGIT_ROWS) * (size_t)ROUND_UP(limits->vocabulary, PANEL_ROWS);
    size_t needs[] = {logits * sizeof(float), product_scratch_bytes(queue),
                      attend_decode_scratch_bytes(queue), attend_prefill_scratch_bytes(queue)};
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        cuda->scratch_bytes = MAX(cuda->scratch_bytes, needs[i]);

    size_t step = lay_out_sampler(limits).end;
    size_t results = (size_t)limits->batch.results * sizeof(TokenLogprob);
    size_t arrivals = BLOCKS_WANTED * (size_t)queue->multiprocessors * sizeof *queue->arrivals;
    size_t shifted = (size_t)limits->batch.rows * (size_t)cuda->shifted_columns * dtype_size(DTYPE_FP16);
#define ALLOCATE(pointer, kind, bytes) ((pointer) = cuda_allocate(cuda, kind, bytes, err))
    return ALLOCATE(queue->scratch, MEMORY_DEVICE, cuda->scratch_bytes) &&
           ALLOCATE(queue->arrivals, MEMORY_DEVICE, arrivals) &&
           (shifted == 0 || ALLOCATE(cuda->shifted, MEMORY_DEVICE, shifted)) &&
           ALLOCATE(cuda->host_step, MEMORY_PINNED, step) &&
           ALLOCATE(cuda->device_step, MEMORY_DEVICE, step) &&
           ALLOCATE(cuda->host_results, MEMORY_PINNED, results) &&
           ALLOCATE(cuda->device_results, MEMORY_DEVICE, results) &&
           cuda_prepare_experts(cuda, limits->experts, limits->batch.rows, err) &&
           cuda_wait(cuda, "loading", err);
}

static void describe_rows(const Batch *batch, StepRow *rows, StepSequence *sequences) {
    for (int number = batch->count.sequences; number < batch->count.rows; number++)
        sequences[number] = (StepSequence){0};
    for (int number = 0; number < batch->count.sequences; number++) {
        const BatchSequence *own = &batch->sequences[number];
        sequences[number] = (StepSequence){{own->row, own->count}, own->position ? own->slot : NO_SLOT, -1};
        for (int i = 0, row = own->row; i < own->count; i++, row++) {
            rows[row] = (StepRow){.token = batch->tokens[row],
                                  .position = own->position + i,
                                  .pages = own->pages[STATE_PAGED],
                                  .window_pages = own->pages[STATE_WINDOWED],
                                  .sequence = number,
                                  .save = batch->saves ? batch->saves[row] : NO_SLOT};
            if (rows[row].save != NO_SLOT && rows[row].save == sequences[number].slot)
                sequences[number].overwriting_row = row;
        }
    }
}

static int longest_context(const Batch *batch) {
    int longest = 0;
    for (int i = 0; i < batch->count.sequences; i++)
        longest = MAX(longest, batch->sequences[i].position + batch->sequences[i].count);
    return longest;
}

/* Whether it has one row, or a few that are all outputs. `output` is a cursor, for sequences that come in
 * order. */
static bool is_decoding(const Batch *batch, const BatchSequence *sequence, int *output) {
    int outputs = 0;
    for (; *output < batch->count.outputs && batch->output_rows[*output] < sequence->row + sequence->count;
         ++*output)
        outputs++;
    return sequence->count == 1 || (sequence->count <= 1 + MAX_DRAFT_ROWS && outputs == sequence->count);
}

/* Adds the runs of the sequences that are decoding, or of the others. */
static Range describe_runs(const Batch *batch, bool decoding, Range *runs, int first) {
    int count = first, output = 0, most = decoding ? 1 : RUN_ROWS;
    for (const BatchSequence *own = batch->sequences; own < batch->sequences + batch->count.sequences; own++)
        if (is_decoding(batch, own, &output) == decoding)
            for (int i = 0; i < own->count; i += most)
                runs[count++] = (Range){own->row + i, MIN(most, own->count - i)};
    return (Range){first, count - first};
}

static bool keeps_graph(const Cuda *cuda) {
    return cuda->options.steps_repeat && batch_suits_graph(cuda->batch);
}

static Mode choose_mode(const Cuda *cuda) {
    if (!keeps_graph(cuda))
        return cuda->batch->is_rehearsal ? MODE_TO_CAPTURE : MODE_DIRECT;
    return cuda->graphs[cuda->batch->count.rows] ? MODE_REPLAYING : MODE_TO_CAPTURE;
}

static bool copy_to_device(Cuda *cuda, size_t offset, size_t bytes, Error *err) {
    return cuda_ok(cuda,
                   cudaMemcpyAsync(cuda->device_step + offset, cuda->host_step + offset, bytes,
                                   cudaMemcpyHostToDevice, cuda->queue.stream),
                   "receiving a step", err);
}

/* The array is NULL on a rank that does not sample. */
static bool send_array(Cuda *cuda, size_t offset, const void *array, int count, size_t size, Error *err) {
    if (!array || count == 0)
        return true;
    memcpy(cuda->host_step + offset, array, (size_t)count * size);
    return copy_to_device(cuda, offset, (size_t)count * size, err);
}

static bool send_sampler_arrays(Cuda *cuda, SamplerOffsets to, const Batch *batch, Error *err) {
    BatchCounts count = batch->count;
    return send_array(cuda, to.histories, batch->histories, count.history_tokens, sizeof(int32_t), err) &&
           send_array(cuda, to.masks, batch->masks, count.mask_words, sizeof(uint32_t), err) &&
           send_array(cuda, to.biases, batch->biases, count.biases, sizeof(TokenBias), err);
}

static bool begin_step(Backend *backend, const Batch *batch, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    StepOffsets layout = lay_out(batch->count);
    SamplerOffsets sampler = lay_out_sampler(&cuda->limits);
    char *host = cuda->host_step, *device = cuda->device_step;
    cuda->batch = batch;
    cuda->queued = 0;
    cuda->decode_runs = describe_runs(batch, true, (Range *)(host + layout.runs), 0);
    cuda->prefill_runs = describe_runs(batch, false, (Range *)(host + layout.runs), cuda->decode_runs.count);
    cuda->mode = choose_mode(cuda);
    cuda->context = cuda->mode == MODE_DIRECT ? longest_context(batch) : cuda->limits.context;
    cuda->view = (StepView){.rows = (StepRow *)(device + layout.rows),
                            .sequences = (StepSequence *)(device + layout.sequences),
                            .runs = (Range *)(device + layout.runs),
                            .output_rows = (int32_t *)(device + layout.output_rows),
                            .page_tables = (int32_t *)(device + layout.page_tables),
                            .first_padding = (int32_t *)(device + layout.first_padding),
                            .outputs = (BatchOutput *)device,
                            .histories = (int32_t *)(device + sampler.histories),
                            .masks = (uint32_t *)(device + sampler.masks),
                            .biases = (TokenBias *)(device + sampler.biases)};
    if (batch->outputs)
        memcpy(host, batch->outputs, layout.rows);
    describe_rows(batch, (StepRow *)(host + layout.rows), (StepSequence *)(host + layout.sequences));
    cuda_list_for_attention(cuda, (Range *)(host + layout.runs), layout.attention);
    *(int32_t *)(host + layout.first_padding) =
        batch->padding ? batch->count.rows - batch->padding : INT32_MAX;
    memcpy(host + layout.output_rows, batch->output_rows, layout.page_tables - layout.output_rows);
    memcpy(host + layout.page_tables, batch->page_tables, layout.end - layout.page_tables);
    return copy_to_device(cuda, 0, layout.end, err) && send_sampler_arrays(cuda, sampler, batch, err);
}

bool cuda_begin_operation(Cuda *cuda, Error *err) {
    if (cuda->mode == MODE_TO_CAPTURE) {
        /* Relaxed, because cuBLAS and NCCL may allocate on first use. */
        if (!cuda_ok(cuda, cudaStreamBeginCapture(cuda->queue.stream, cudaStreamCaptureModeRelaxed),
                     "beginning a graph", err))
            return false;
        cuda->mode = MODE_CAPTURING;
    }
    if (cuda->mode == MODE_DIRECT && ++cuda->queued % MOST_QUEUED == 0 && !cuda_wait(cuda, "a step", err))
        return false;
    int rows = cuda->held_rows;
    cuda->held_rows = 0;
    return rows == 0 || cuda->mode == MODE_REPLAYING ||
           cuda_ok(cuda, launch_add_norm(&cuda->queue, cuda->view, rows, &cuda->held),
                   "adding and normalizing", err);
}

static bool finish_graph(Cuda *cuda, cudaGraphExec_t *out, Error *err) {
    cudaGraph_t graph;
    if (!cuda_ok(cuda, cudaStreamEndCapture(cuda->queue.stream, &graph), "ending a graph", err))
        return false;
    cudaError_t status = cudaGraphInstantiate(out, graph, 0), freed = cudaGraphDestroy(graph);
    return cuda_ok(cuda, status != cudaSuccess ? status : freed, "making a graph", err);
}

static bool finish_and_drop_graph(Cuda *cuda, Error *err) {
    cudaGraphExec_t graph;
    return finish_graph(cuda, &graph, err) &&
           cuda_ok(cuda, cudaGraphExecDestroy(graph), "dropping a graph", err);
}

bool cuda_launch(Backend *backend, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    if (!cuda_begin_operation(cuda, err))
        return false;
    Mode mode = cuda->mode;
    cuda->mode = MODE_DIRECT;
    if (mode == MODE_DIRECT)
        return true;
    if (!keeps_graph(cuda))
        return finish_and_drop_graph(cuda, err);
    cudaGraphExec_t *graph = &cuda->graphs[cuda->batch->count.rows];
    if (mode == MODE_CAPTURING && !finish_graph(cuda, graph, err))
        return false;
    return cuda->batch->is_rehearsal
               ? cuda_ok(cuda, cudaGraphUpload(*graph, cuda->queue.stream), "uploading a graph", err)
               : cuda_ok(cuda, cudaGraphLaunch(*graph, cuda->queue.stream), "launching a graph", err);
}

static bool end_step(Backend *backend, TokenLogprob *results, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    size_t bytes = results ? (size_t)cuda->batch->count.results * sizeof *results : 0;
    bool ok = cuda_launch(backend, err) &&
              (bytes == 0 || cuda_ok(cuda,
                                     cudaMemcpyAsync(cuda->host_results, cuda->device_results, bytes,
                                                     cudaMemcpyDeviceToHost, cuda->queue.stream),
                                     "returning tokens", err)) &&
              cuda_wait(cuda, "a step", err);
    if (ok && results)
        memcpy(results, cuda->host_results, bytes);
    return ok;
}

void cuda_set_step_functions(Backend *table) {
    table->prepare = prepare;
    table->begin_step = begin_step;
    table->end_step = end_step;
}
