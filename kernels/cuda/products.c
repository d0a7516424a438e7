/* Multiplies by matrices, with our kernels or with cuBLAS. */
#include "kernels/cuda/state.h"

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

void cuda_set_product_operations(Backend *table) {
    table->matmul = matmul;
}
