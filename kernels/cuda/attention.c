/* Turns the operations of plain attention into launches, from lists of a step's sequences. */
#include "kernels/cuda/state.h"

#include <stdlib.h>
#include <string.h>

static int longer_context_first(const void *left, const void *right) {
    const ListedSequence *a = left, *b = right;
    int longer = (b->position + b->count) - (a->position + a->count);
    return longer ? longer : a->row - b->row;
}

/* The decoding sequences are followed by empty ones up to their number of rows, which is all that a graph
 * knows of them. Then come the prompts, which it counts. */
static int list_sequences(const Batch *batch, StateKind kind, const Range *decode_runs, int decode_rows,
                          ListedSequence *list) {
    int run = 0, decodes = 0, prompts = 0;
    memset(list, 0, (size_t)decode_rows * sizeof *list);
    for (int i = 0; i < batch->count.sequences; i++) {
        const BatchSequence *own = &batch->sequences[i];
        ListedSequence listed = {own->row, own->count, own->position, own->pages[kind]};
        if (run < decode_rows && decode_runs[run].begin == own->row) {
            list[decodes++] = listed;
            run += own->count;
        } else {
            list[decode_rows + prompts++] = listed;
        }
    }
    qsort(list + decode_rows, (size_t)prompts, sizeof *list, longer_context_first);
    return prompts;
}

void cuda_list_for_attention(Cuda *cuda, const Range *decode_runs, size_t offset) {
    int decode_rows = cuda->decode_runs.count;
    const int32_t *tables = cuda->view.page_tables;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        ListedSequence *host = (ListedSequence *)(cuda->host_step + offset);
        const ListedSequence *device = (ListedSequence *)(cuda->device_step + offset);
        int prompts = list_sequences(cuda->batch, kind, decode_runs, decode_rows, host);
        cuda->attention[kind] = (AttentionLists){.decodes = {device, decode_rows, tables},
                                                 .prompts = {device + decode_rows, prompts, tables},
                                                 .prompts_on_host = host + decode_rows};
        offset += (size_t)cuda->batch->count.rows * sizeof *host;
    }
}

static RotateStore describe_store(const Cuda *cuda, const StoreOp *op) {
    return (RotateStore){.qkv = cuda_rows(cuda, op->qkv),
                         .query_norm = cuda_rows(cuda, op->query_norm),
                         .key_norm = cuda_rows(cuda, op->key_norm),
                         .angles = cuda_rows(cuda, op->angles),
                         .cache = op->cache->paged,
                         .heads = op->heads,
                         .epsilon = op->epsilon,
                         .pairing = op->pairing,
                         .norms_values = op->norms_values};
}

static Attention describe_attention(const Cuda *cuda, const AttendOp *op) {
    return (Attention){.qkv = cuda_rows(cuda, op->qkv),
                       .slopes = cuda_rows(cuda, op->slopes),
                       .sinks = cuda_rows(cuda, op->sinks),
                       .output = cuda_rows(cuda, op->output),
                       .cache = op->cache->paged,
                       .heads = op->heads,
                       .group = op->group,
                       .group_offset = op->group_offset,
                       .window = op->window,
                       .scale = op->scale};
}

static bool is_wide(const AttendOp *op) {
    return op->cache->paged.head_size > TENSOR_CORE_HEAD_SIZE;
}

static bool store(Backend *backend, const StoreOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    RotateStore work = describe_store(cuda, op);
    return rows == 0 || op->heads == 0 ||
           LAUNCH("storing keys and values", launch_rotate_store, cuda->view, rows, &work);
}

static bool attend(Backend *backend, const AttendOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    const AttentionLists *lists = &cuda->attention[op->cache->paged.kind];
    Attention work = describe_attention(cuda, op);
    if (rows == 0 || op->heads == 0)
        return true;
    if (is_wide(op))
        return LAUNCH("attending", launch_attend_wide, cuda->view, rows, &work);
    return (lists->decodes.count == 0 ||
            LAUNCH("attending", launch_attend_decode, lists->decodes, &work, NULL)) &&
           (lists->prompts.count == 0 ||
            LAUNCH("attending", launch_attend_prefill, lists->prompts, lists->prompts_on_host, &work));
}

/* A prompt needs a launch that stores, and that may as well take all the step's rows. */
static bool store_and_attend(Backend *backend, const StoreOp *store_op, const AttendOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const AttentionLists *lists = &cuda->attention[op->cache->paged.kind];
    if (lists->prompts.count > 0 || lists->decodes.count == 0 || op->heads == 0 || is_wide(op))
        return store(backend, store_op, err) && attend(backend, op, err);
    RotateStore storing = describe_store(cuda, store_op);
    Attention work = describe_attention(cuda, op);
    return LAUNCH("attending", launch_attend_decode, lists->decodes, &work, &storing);
}

void cuda_set_attention_operations(Backend *table) {
    table->store = store;
    table->attend = attend;
    table->store_and_attend = store_and_attend;
}
