/* cublasGemmEx with fp32 sums, and the handle that it needs. */
#include "common/tensor/half.h"
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/heap.h"

#include <cublas_v2.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ENTER_BLAS() ENTER_OR_RETURN(CUBLAS_STATUS_NOT_INITIALIZED)

enum { WORKSPACE_ALIGNMENT = 256 };

/* Of C, as many as the processor's registers hold. */
#ifdef __AVX512F__
enum { TILE_ROWS = 32, TILE_COLUMNS = 8 };
#else
enum { TILE_ROWS = 16, TILE_COLUMNS = 4 };
#endif

#ifdef FP_FAST_FMAF
#define MULTIPLY_ADD(a, b, c) fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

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
    size_t terms; /* of each sum */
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

/* A or B, whose bytes have been checked. A line is a row of A or a column of B, after any transposition. */
typedef struct {
    const uint8_t *bytes;
    cudaDataType type;
    size_t lines, line_step, term_step; /* in elements */
} Factor;

/* Checks every column, and returns the bytes of the first. */
static const uint8_t *read_matrix(const Matrix *matrix, int gpu) {
    size_t size = matrix->rows * element_size(matrix);
    for (size_t column = 1; column < matrix->columns; column++)
        memory_read(gpu, column_start(matrix, column), size);
    return memory_read(gpu, matrix->start, size);
}

static uint8_t *write_matrix(const Matrix *matrix, int gpu) {
    size_t size = matrix->rows * element_size(matrix);
    for (size_t column = 1; column < matrix->columns; column++)
        memory_write(gpu, column_start(matrix, column), size);
    return memory_write(gpu, matrix->start, size);
}

static Factor open_factor(const Matrix *matrix, int gpu, bool lines_are_columns) {
    const uint8_t *bytes = read_matrix(matrix, gpu);
    return lines_are_columns ? (Factor){bytes, matrix->type, matrix->columns, matrix->leading, 1}
                             : (Factor){bytes, matrix->type, matrix->rows, 1, matrix->leading};
}

/* Some lines, as [terms][width]. Past the last, `out` stays as it is. */
static void widen(const Factor *factor, size_t first, size_t width, size_t terms, float *out) {
    enum { RUN = 64 }; /* of terms, whose part of `out` stays in the cache */
    for (size_t begin = 0; begin < terms; begin += RUN) {
        size_t count = MIN(RUN, terms - begin);
        for (size_t line = first; line < MIN(first + width, factor->lines); line++) {
            float run[RUN];
            for (size_t i = 0; i < count; i++)
                run[i] = get(factor->type, factor->bytes,
                             line * factor->line_step + (begin + i) * factor->term_step);
            for (size_t i = 0; i < count; i++)
                out[(begin + i) * width + line - first] = run[i];
        }
    }
}

static __attribute__((noinline)) void multiply_tile(const float *a, const float *b, size_t terms,
                                                    float out[TILE_COLUMNS][TILE_ROWS]) {
    float sums[TILE_COLUMNS][TILE_ROWS] = {0};
    for (size_t term = 0; term < terms; term++, a += TILE_ROWS, b += TILE_COLUMNS) {
#pragma GCC unroll 8
        for (int column = 0; column < TILE_COLUMNS; column++)
            for (int row = 0; row < TILE_ROWS; row++)
                sums[column][row] = MULTIPLY_ADD(a[row], b[column], sums[column][row]);
    }
    memcpy(out, sums, sizeof sums);
}

static void put_tile(const Gemm *gemm, uint8_t *bytes, size_t first_row, size_t first_column,
                     float sums[TILE_COLUMNS][TILE_ROWS]) {
    const Matrix *c = &gemm->c;
    for (size_t column = 0; column < MIN(TILE_COLUMNS, c->columns - first_column); column++) {
        for (size_t row = 0; row < MIN(TILE_ROWS, c->rows - first_row); row++) {
            size_t index = (first_column + column) * c->leading + first_row + row;
            float product = gemm->alpha * sums[column][row];
            put(c->type, bytes, index,
                gemm->beta != 0 ? product + gemm->beta * get(c->type, bytes, index) : product);
        }
    }
}

/* B is widened whole, and A, which holds the weights, a few rows at a time. */
static void run_gemm(Work *work, int gpu) {
    const Gemm *gemm = (Gemm *)work;
    size_t terms = gemm->terms;
    Factor a = open_factor(&gemm->a, gpu, gemm->a_transposed),
           b = open_factor(&gemm->b, gpu, !gemm->b_transposed);
    if (gemm->beta != 0)
        read_matrix(&gemm->c, gpu);
    uint8_t *result = write_matrix(&gemm->c, gpu);
    float *rows = heap_allocate(TILE_ROWS * terms * sizeof *rows);
    float *columns = heap_allocate(ROUND_UP(b.lines, TILE_COLUMNS) * terms * sizeof *columns);
    for (size_t column = 0; column < b.lines; column += TILE_COLUMNS)
        widen(&b, column, TILE_COLUMNS, terms, columns + column * terms);
    for (size_t row = 0; row < a.lines; row += TILE_ROWS) {
        widen(&a, row, TILE_ROWS, terms, rows);
        for (size_t column = 0; column < b.lines; column += TILE_COLUMNS) {
            float sums[TILE_COLUMNS][TILE_ROWS];
            multiply_tile(rows, columns + column * terms, terms, sums);
            put_tile(gemm, result, row, column, sums);
        }
    }
    free(rows);
    free(columns);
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
    gemm->terms = (size_t)k;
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
