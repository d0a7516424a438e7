/* Turns the operations of plain attention into launches. */
#include "kernels/cuda/state.h"

static bool store(Backend *backend, const StoreOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    RotateStore work = {.qkv = cuda_rows(cuda, op->qkv),
                        .query_norm = cuda_rows(cuda, op->query_norm),
                        .key_norm = cuda_rows(cuda, op->key_norm),
                        .angles = cuda_rows(cuda, op->angles),
                        .cache = op->cache->paged,
                        .heads = op->heads,
                        .epsilon = op->epsilon,
                        .pairing = op->pairing,
                        .norms_values = op->norms_values};
    return rows == 0 || op->heads == 0 ||
           LAUNCH("storing keys and values", launch_rotate_store, cuda->view, rows, &work);
}

static bool attend(Backend *backend, const AttendOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Attention work = {.qkv = cuda_rows(cuda, op->qkv),
                      .slopes = cuda_rows(cuda, op->slopes),
                      .sinks = cuda_rows(cuda, op->sinks),
                      .output = cuda_rows(cuda, op->output),
                      .cache = op->cache->paged,
                      .heads = op->heads,
                      .group = op->group,
                      .group_offset = op->group_offset,
                      .window = op->window,
                      .scale = op->scale};
    if (op->heads == 0)
        return true;
    if (work.cache.head_size > TENSOR_CORE_HEAD_SIZE)
        return cuda->batch->count.rows == 0 ||
               LAUNCH("attending", launch_attend_wide, cuda->view, cuda->batch->count.rows, &work);
    Range decodes = cuda->decode_runs, prefills = cuda->prefill_runs;
    return (decodes.count == 0 ||
            LAUNCH("attending", launch_attend_decode, cuda->view, decodes, cuda->limits.context, &work)) &&
           (prefills.count == 0 || LAUNCH("attending", launch_attend_prefill, cuda->view, prefills, &work));
}

void cuda_set_attention_operations(Backend *table) {
    table->store = store;
    table->attend = attend;
}
