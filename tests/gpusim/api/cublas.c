/* cublasGemmEx with fp32 sums, and the handle that it needs. */
#include "common/tensor/half.h"
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/heap.h"

#include <cublas_v2.h>
#include <stdlib.h>

#define ENTER_BLAS() ENTER_OR_RETURN(CUBLAS_STATUS_NOT_INITIALIZED)

enum { WORKSPACE_ALIGNMENT = 256, PARTIAL_SUMS = 16 };

static const char CONTEXT[] = "cuBLAS handle";

struct cublasContext {
    Handle handle;
    int gpu;
    cudaStream_t stream;
};

/* As it is stored: by columns, which begin `leading` elements apart. */
typedef struct {
    const uint8_t *start;
    cudaDataType type;
    size_t rows, columns, leading;
} Matrix;

typedef struct {
    Work work;
    Matrix a, b, c;
    bool a_transposed, b_transposed;
    size_t terms; /* of each sum, rounded up to PARTIAL_SUMS */
    float alpha, beta;
} Gemm;

static size_t element_size(const Matrix *matrix) {
    return matrix->type == CUDA_R_32F ? sizeof(float) : sizeof(uint16_t);
}

static const uint8_t *column_start(const Matrix *matrix, size_t column) {
    return matrix->start + column * matrix->leading * element_size(matrix);
}

static size_t extent(const Matrix *matrix) {
    return ((matrix->columns - 1) * matrix->leading + matrix->rows) * element_size(matrix);
}

static float get(cudaDataType type, const void *values, size_t index) {
    return type == CUDA_R_32F   ? ((const float *)values)[index]
           : type == CUDA_R_16F ? fp16_to_float(((const uint16_t *)values)[index])
                                : bf16_to_float(((const uint16_t *)values)[index]);
}

static void put(cudaDataType type, void *values, size_t index, float value) {
    if (type == CUDA_R_32F)
        ((float *)values)[index] = value;
    else if (value != value)
        ((uint16_t *)values)[index] = INT16_MAX;
    else
        ((uint16_t *)values)[index] = type == CUDA_R_16F ? fp16_from_float(value) : bf16_from_float(value);
}

/* Each column, or each row, as `length` floats that end with zeros. */
static float *widen(const Matrix *matrix, int gpu, bool by_columns, size_t length) {
    float *out = heap_allocate((by_columns ? matrix->columns : matrix->rows) * length * sizeof *out);
    for (size_t column = 0; column < matrix->columns; column++) {
        const void *from =
            memory_read(gpu, column_start(matrix, column), matrix->rows * element_size(matrix));
        for (size_t row = 0; row < matrix->rows; row++)
            out[by_columns ? column * length + row : row * length + column] = get(matrix->type, from, row);
    }
    return out;
}

static float dot(const float *a, const float *b, size_t count) {
    float sums[PARTIAL_SUMS] = {0}, total = 0;
    for (size_t i = 0; i < count; i += PARTIAL_SUMS)
        for (size_t j = 0; j < PARTIAL_SUMS; j++)
            sums[j] += a[i + j] * b[i + j];
    for (size_t j = 0; j < PARTIAL_SUMS; j++)
        total += sums[j];
    return total;
}

static void run_gemm(Work *work, int gpu) {
    const Gemm *gemm = (Gemm *)work;
    const Matrix *c = &gemm->c;
    size_t terms = gemm->terms, column_size = c->rows * element_size(c);
    float *a = widen(&gemm->a, gpu, gemm->a_transposed, terms);
    float *b = widen(&gemm->b, gpu, !gemm->b_transposed, terms);
    for (size_t column = 0; column < c->columns; column++) {
        const void *old = gemm->beta != 0 ? memory_read(gpu, column_start(c, column), column_size) : NULL;
        void *out = memory_write(gpu, column_start(c, column), column_size);
        for (size_t row = 0; row < c->rows; row++) {
            float product = gemm->alpha * dot(a + row * terms, b + column * terms, terms);
            put(c->type, out, row, old ? product + gemm->beta * get(c->type, old, row) : product);
        }
    }
    free(a);
    free(b);
}

static Matrix describe(char name, const void *start, cudaDataType type, int rows, int columns, int leading,
                       int gpu) {
    report_unless(leading >= rows, FAULT_USAGE, "%c has %d rows, but a leading dimension of %d", name, rows,
                  leading);
    Matrix matrix = {start, type, (size_t)rows, (size_t)columns, (size_t)leading};
    report_unless((uintptr_t)start % element_size(&matrix) == 0, FAULT_ALIGNMENT, "%c is at %p", name, start);
    memory_locate(gpu, (uintptr_t)start, extent(&matrix));
    return matrix;
}

static void check_types(cudaDataType a, cudaDataType b, cudaDataType c, cublasComputeType_t sums) {
    if (sums != CUBLAS_COMPUTE_32F || (a != CUDA_R_16F && a != CUDA_R_16BF && a != CUDA_R_32F))
        report(FAULT_UNMODELLED, "compute type %d with data type %d", sums, a);
    report_unless(b == a && (c == a || c == CUDA_R_32F), FAULT_USAGE,
                  "cuBLAS has no product of the data types %d and %d into %d", a, b, c);
}

static int gpu_of(cublasHandle_t handle) {
    handle_check(handle, CONTEXT);
    report_unless(handle->gpu == runtime_gpu(), FAULT_USAGE, "the handle is GPU %d's, but GPU %d is current",
                  handle->gpu, runtime_gpu());
    return handle->gpu;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m,
                            int n, int k, const void *alpha, const void *A, cudaDataType Atype, int lda,
                            const void *B, cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    ENTER_BLAS();
    int gpu = gpu_of(handle);
    check_types(Atype, Btype, Ctype, computeType);
    if ((algo != CUBLAS_GEMM_DEFAULT && algo != CUBLAS_GEMM_DEFAULT_TENSOR_OP) || transa > CUBLAS_OP_T ||
        transb > CUBLAS_OP_T || m <= 0 || n <= 0 || k <= 0)
        report(FAULT_UNMODELLED, "algorithm %d, operations %d and %d, sizes %d x %d x %d", algo, transa,
               transb, m, n, k);
    Gemm *gemm = work_create(sizeof *gemm, run_gemm);
    gemm->a_transposed = transa == CUBLAS_OP_T;
    gemm->b_transposed = transb == CUBLAS_OP_T;
    gemm->a = describe('A', A, Atype, gemm->a_transposed ? k : m, gemm->a_transposed ? m : k, lda, gpu);
    gemm->b = describe('B', B, Btype, gemm->b_transposed ? n : k, gemm->b_transposed ? k : n, ldb, gpu);
    gemm->c = describe('C', C, Ctype, m, n, ldc, gpu);
    gemm->terms = ROUND_UP((size_t)k, PARTIAL_SUMS);
    gemm->alpha = *(const float *)alpha;
    gemm->beta = *(const float *)beta;
    if (memory_overlaps(C, extent(&gemm->c), A, extent(&gemm->a)) ||
        memory_overlaps(C, extent(&gemm->c), B, extent(&gemm->b)))
        report(FAULT_USAGE, "C overlaps A or B");
    stream_submit(stream_on(handle->stream, gpu), &gemm->work);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    ENTER_BLAS();
    capture_forbid_strict();
    *handle = handle_create(sizeof **handle, CONTEXT);
    (*handle)->gpu = runtime_gpu();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    ENTER_BLAS();
    handle_destroy(handle, CONTEXT);
    stream_wait_for_gpu(handle->gpu);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    ENTER_BLAS();
    stream_on(streamId, gpu_of(handle));
    handle->stream = streamId;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes) {
    ENTER_BLAS();
    int gpu = gpu_of(handle);
    report_unless((uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0, FAULT_ALIGNMENT, "the workspace is at %p",
                  workspace);
    if (workspaceSizeInBytes)
        memory_locate(gpu, (uintptr_t)workspace, workspaceSizeInBytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    ENTER_BLAS();
    handle_check(handle, CONTEXT);
    if (mode != CUBLAS_DEFAULT_MATH && mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        report(FAULT_UNMODELLED, "math mode %d", mode);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "the library was not initialized";
}
