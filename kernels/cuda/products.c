/* Multiplies by matrices, with our kernels or with cuBLAS. */
#include "kernels/cuda/state.h"

/* Of a product of floats. With more, it is the tensor cores that bound it, and cuBLAS has the instructions of
 * each GPU. It cannot read codes, so those always stay with our kernels. */
enum { MOST_OWN_ROWS = 64 };

static bool is_for_blas(const Product *op) {
    const PackedMatrix *matrix = &op->matrix;
    return op->rows > MOST_OWN_ROWS && matrix->dtype == matrix->product && matrix->dtype != DTYPE_FP32 &&
           matrix->stride > 0;
}

static cudaDataType blas_type(Dtype dtype) {
    return dtype == DTYPE_FP32 ? CUDA_R_32F : dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static bool copy_bias(Cuda *cuda, const Product *op, Error *err) {
    Rows bias = {op->biases[0].data, DTYPE_FP32, .columns = op->width}, output = op->output;
    output.columns = op->width;
    bool aligned = (uintptr_t)output.data % (4 * dtype_size(output.dtype)) == 0;
    return aligned ? LAUNCH("adding a bias", launch_copy, op->rows, bias, output)
                   : LAUNCH("adding a bias", launch_shift, op->rows, bias, 0, output);
}

/* The output starts as the bias. To cuBLAS, whose matrices lie by columns, outputᵀ = weights × inputᵀ. */
static bool multiply_with_blas(Cuda *cuda, const Product *op, Error *err) {
    if (op->biases[0].data && !copy_bias(cuda, op, err))
        return false;
    const float one = 1, kept = op->accumulate || op->biases[0].data ? 1 : 0;
    cudaDataType type = blas_type(op->input.dtype);
    cublasStatus_t status = cublasGemmEx(
        cuda->blas, CUBLAS_OP_T, CUBLAS_OP_N, op->width, op->rows, op->input.stride, &one, op->matrix.values,
        type, op->matrix.stride, op->input.data, type, op->input.stride, &kept, op->output.data,
        blas_type(op->output.dtype), op->output.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return cuda_blas_ok(cuda, status, "multiplying", err);
}

/* Where a rank's columns begin inside a run of fine scales, the matrix is held from the start of the run.
 * That is rare, so the input is copied to meet it, and no other kernel needs to know. */
static bool shift_input(Cuda *cuda, Product *op, Error *err) {
    Rows input = op->input;
    op->input = (Rows){cuda->shifted, input.dtype, op->matrix.stride, op->matrix.stride};
    return LAUNCH("moving rows", launch_shift, op->rows, input, op->matrix.fine.lead, op->input);
}

static Product describe_product(const Cuda *cuda, const MatmulOp *op) {
    return (Product){.matrix = op->matrix->packed,
                     .input = rows_skip(cuda_rows(cuda, op->input), op->first_row, 0),
                     .output = rows_skip(cuda_rows(cuda, op->output), 0, op->first_column),
                     .biases = {cuda_rows(cuda, op->bias)},
                     .rows = op->rows,
                     .width = MIN(op->matrix->packed.rows, op->output->stride - op->first_column),
                     .accumulate = op->accumulate};
}

static bool multiply(Cuda *cuda, Product work, Error *err) {
    if (work.matrix.rows == 0 || work.rows == 0)
        return true;
    if (work.matrix.fine.lead && !shift_input(cuda, &work, err))
        return false;
    return is_for_blas(&work) ? CUDA_QUEUE(cuda, multiply_with_blas(cuda, &work, err), err)
                              : LAUNCH("multiplying", launch_product, &work);
}

static bool matmul(Backend *backend, const MatmulOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return multiply(cuda, describe_product(cuda, op), err);
}

/* A block takes whole panels of the gate and of up, so up must begin with one. */
static bool matmul_and_activate(Backend *backend, const MatmulOp *op, const ActivateOp *then, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Product work = describe_product(cuda, op);
    int columns = then->output->columns;
    if (is_for_blas(&work) || (then->gated && columns % PANEL_ROWS != 0))
        return multiply(cuda, work, err) && backend->activate(backend, then, err);
    work.activating = (Activating){true, then->gated, then->function, then->limit};
    work.output = cuda_rows(cuda, then->output);
    work.width = work.output.stride;
    if (then->gated) {
        work.up_row = columns;
        work.biases[1] = op->bias ? rows_skip(work.biases[0], 0, columns) : (Rows){0};
    }
    return multiply(cuda, work, err);
}

void cuda_set_product_operations(Backend *table) {
    table->matmul = matmul;
    table->matmul_and_activate = matmul_and_activate;
}
