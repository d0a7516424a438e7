/* Turns the operations on plain rows into launches. */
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

/* A router wants in fp32 the norm that its experts get in 16 bits. */
static bool repeats_held_norm(const Cuda *cuda, const NormOp *op) {
    const AddNorm *held = &cuda->held;
    return op->rows > 0 && cuda->held_rows == op->rows && held->residual.data == op->input->data &&
           held->output.data != op->input->data && !held->second_output.data &&
           held->weight.data == op->weight->data && held->bias.data == cuda_rows(cuda, op->bias).data &&
           held->kind == op->kind && held->epsilon == op->epsilon;
}

static bool norm(Backend *backend, const NormOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    AddNorm *held = &cuda->held;
    if (repeats_held_norm(cuda, op)) {
        held->second_output = cuda_rows(cuda, op->output);
        return true;
    }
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
    table->angles = angles;
    table->square_heads = square_heads;
    table->norm_heads = norm_heads;
    table->activate = activate;
    table->gate = gate;
    table->experts = cuda_experts;
    table->keep_outputs = keep_outputs;
    table->sample = sample;
}
