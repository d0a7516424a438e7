/* Turns each operation into launches. */
#include "kernels/cuda/state.h"

static bool embed(Backend *backend, const EmbedOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    return rows == 0 || LAUNCH("embedding", launch_embed, cuda->view, rows, op->table->packed,
                               op->first_token, cuda_rows(cuda, op->output));
}

/* This and `norm` only hold their work. The next operation of another kind launches it. */
static bool add(Backend *backend, const AddOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    if (!cuda_begin_operation(cuda, err))
        return false;
    cuda->held = (AddNorm){.residual = cuda_rows(cuda, op->residual),
                           .partial = cuda_rows(cuda, op->partial),
                           .biases = {cuda_rows(cuda, op->biases[0]), cuda_rows(cuda, op->biases[1])},
                           .positions = cuda_rows(cuda, op->positions),
                           .overwrite = op->overwrite,
                           .multiplier = multiplier_or_one(op->multiplier)};
    cuda->held_rows = op->rows;
    return true;
}

static bool norm(Backend *backend, const NormOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    AddNorm *held = &cuda->held;
    if (cuda->held_rows != op->rows || held->weight.data || held->residual.data != op->input->data ||
        op->rows == 0) {
        if (!cuda_begin_operation(cuda, err))
            return false;
        *held = (AddNorm){.residual = cuda_rows(cuda, op->input)};
        cuda->held_rows = op->rows;
    }
    held->weight = cuda_rows(cuda, op->weight);
    held->bias = cuda_rows(cuda, op->bias);
    held->output = cuda_rows(cuda, op->output);
    held->kind = op->kind;
    held->epsilon = op->epsilon;
    return true;
}

static bool scale(Backend *backend, const ScaleOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return op->rows == 0 || LAUNCH("scaling", launch_scale, op->rows, cuda_rows(cuda, op->values),
                                   multiplier_or_one(op->multiplier), cuda_rows(cuda, op->by), op->cap);
}

static cudaDataType blas_type(Dtype dtype) {
    return dtype == DTYPE_FP32 ? CUDA_R_32F : dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

/* With `weights` that are these rows of the matrix, in the input's type. To cuBLAS, whose matrices lie by
 * columns, that is outputᵀ = weights × inputᵀ. */
static bool multiply_rows(Cuda *cuda, const Matmul *op, const void *weights, Range rows, Error *err) {
    const float one = 1, kept = op->accumulate || op->bias.data ? 1 : 0;
    cudaDataType type = blas_type(op->input.dtype);
    int width = MIN(rows.count, op->width - rows.begin);
    cublasStatus_t status =
        cublasGemmEx(cuda->blas, CUBLAS_OP_T, CUBLAS_OP_N, width, op->rows, op->input.stride, &one, weights,
                     type, op->matrix.stride, op->input.data, type, op->input.stride, &kept,
                     rows_skip(op->output, 0, rows.begin).data, blas_type(op->output.dtype),
                     op->output.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return cuda_blas_ok(cuda, status, "multiplying", err);
}

static bool copy_bias(Cuda *cuda, const Matmul *op, Error *err) {
    Rows bias = {op->bias.data, DTYPE_FP32, .columns = op->width}, output = op->output;
    output.columns = op->width;
    bool aligned = (uintptr_t)output.data % (4 * dtype_size(output.dtype)) == 0;
    return aligned ? LAUNCH("adding a bias", launch_copy, op->rows, bias, output)
                   : LAUNCH("adding a bias", launch_shift, op->rows, bias, 0, output);
}

/* The output starts as the bias. Codes become fp16 in the scratch, in even parts that fit there. */
static bool multiply_with_blas(Cuda *cuda, const Matmul *op, Error *err) {
    const PackedMatrix *matrix = &op->matrix;
    if (op->bias.data && !copy_bias(cuda, op, err))
        return false;
    if (!dtype_is_quantized(matrix->dtype))
        return multiply_rows(cuda, op, matrix->values, (Range){0, matrix->rows}, err);

    size_t panel_bytes = PANEL_ROWS * (size_t)matrix->stride * dtype_size(DTYPE_FP16);
    int panels = matrix->rows / PANEL_ROWS,
        parts = CEIL_DIV(panels, (int)(cuda->scratch_bytes / panel_bytes));
    for (int begin = 0, most = CEIL_DIV(panels, parts) * PANEL_ROWS; begin < matrix->rows; begin += most) {
        Range rows = {begin, MIN(most, matrix->rows - begin)};
        if (!LAUNCH("dequantizing", launch_dequantize, *matrix, rows) ||
            !multiply_rows(cuda, op, cuda->queue.scratch, rows, err))
            return false;
    }
    return true;
}

/* Where a rank's columns begin inside a run of fine scales, the matrix is held from the start of the run.
 * That is rare, so the input is copied to meet it, and no other kernel needs to know. */
static bool shift_input(Cuda *cuda, Matmul *op, Error *err) {
    Rows input = op->input;
    op->input = (Rows){cuda->shifted, input.dtype, op->matrix.stride, op->matrix.stride};
    return LAUNCH("moving rows", launch_shift, op->rows, input, op->matrix.fine.lead, op->input);
}

/* Our kernels take MATMUL_MAX_ROWS at a time. For codes, a second pass moves fewer bytes than dequantizing.
 */
static bool matmul(Backend *backend, const MatmulOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Matmul whole = {.matrix = op->matrix->packed,
                    .input = rows_skip(cuda_rows(cuda, op->input), op->first_row, 0),
                    .bias = cuda_rows(cuda, op->bias),
                    .output = rows_skip(cuda_rows(cuda, op->output), 0, op->first_column),
                    .rows = op->rows,
                    .width = MIN(op->matrix->packed.rows, op->output->stride - op->first_column),
                    .accumulate = op->accumulate};
    if (whole.matrix.rows == 0 || op->rows == 0)
        return true;
    if (whole.matrix.dtype == DTYPE_FP32)
        return LAUNCH("routing", launch_matmul, &whole);
    if (whole.matrix.fine.lead && !shift_input(cuda, &whole, err))
        return false;
    if (op->rows > MATMUL_MAX_ROWS * (dtype_is_quantized(whole.matrix.dtype) ? 2 : 1) &&
        whole.matrix.stride > 0)
        return CUDA_QUEUE(cuda, multiply_with_blas(cuda, &whole, err), err);
    for (int first = 0; first < op->rows; first += MATMUL_MAX_ROWS) {
        Matmul part = whole;
        part.input = rows_skip(whole.input, first, 0);
        part.output = rows_skip(whole.output, first, 0);
        part.rows = MIN(op->rows - first, MATMUL_MAX_ROWS);
        if (!LAUNCH("multiplying", launch_matmul, &part))
            return false;
    }
    return true;
}

static bool angles(Backend *backend, const AnglesOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    return rows == 0 || op->frequencies->columns == 0 ||
           LAUNCH("making angles", launch_angles, cuda->view, rows, cuda_rows(cuda, op->frequencies),
                  multiplier_or_one(op->magnitude), MAX(op->group, 1), cuda_rows(cuda, op->angles));
}

static WideNorm describe_wide_norm(const Cuda *cuda, const WideNormOp *op) {
    return (WideNorm){.qkv = cuda_rows(cuda, op->qkv),
                      .squares = cuda_rows(cuda, op->squares),
                      .query_norm = cuda_rows(cuda, op->query_norm),
                      .key_norm = cuda_rows(cuda, op->key_norm),
                      .heads = op->heads,
                      .kv_heads = op->kv_heads,
                      .head_size = op->head_size,
                      .all_heads = op->all_heads,
                      .all_kv_heads = op->all_kv_heads,
                      .copies_first_kv_head = op->copies_first_kv_head,
                      .epsilon = op->epsilon};
}

static bool square_heads(Backend *backend, const WideNormOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    WideNorm work = describe_wide_norm(cuda, op);
    return rows == 0 || LAUNCH("normalizing heads", launch_square_heads, rows, &work);
}

static bool norm_heads(Backend *backend, const WideNormOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int rows = cuda->batch->count.rows;
    WideNorm work = describe_wide_norm(cuda, op);
    return rows == 0 || op->heads.count == 0 || LAUNCH("normalizing heads", launch_norm_heads, rows, &work);
}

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

static bool activate(Backend *backend, const ActivateOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return op->rows == 0 || op->output->columns == 0 ||
           LAUNCH("activating", launch_activate, op->rows, op->function, op->gated, op->limit,
                  cuda_rows(cuda, op->input), cuda_rows(cuda, op->output));
}

static bool gate(Backend *backend, const GateOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return op->rows == 0 || op->values->columns == 0 ||
           LAUNCH("gating", launch_gate, op->rows, cuda_rows(cuda, op->values), cuda_rows(cuda, op->logits));
}

static bool keep_outputs(Backend *backend, Buffer *buffer, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    int outputs = cuda->batch->count.outputs;
    return outputs == 0 || buffer->columns == 0 ||
           LAUNCH("moving rows", launch_keep_outputs, cuda->view, outputs, cuda_rows(cuda, buffer));
}

static bool sample(Backend *backend, const SampleOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return op->outputs.count == 0 || LAUNCH("sampling", launch_sample, cuda->view, op->outputs,
                                            cuda_rows(cuda, op->logits), cuda->device_results);
}

void cuda_set_operations(Backend *table) {
    table->embed = embed;
    table->add = add;
    table->scale = scale;
    table->norm = norm;
    table->matmul = matmul;
    table->angles = angles;
    table->square_heads = square_heads;
    table->norm_heads = norm_heads;
    table->store = store;
    table->attend = attend;
    table->activate = activate;
    table->gate = gate;
    table->experts = cuda_experts;
    table->keep_outputs = keep_outputs;
    table->sample = sample;
}
