#include "tests/gpu_check/timing.h"

#include "common/clock.h"

#include <cublas_v2.h>
#include <math.h>

/* Enough that a step's copy, launch and wait hardly count. */
static int repeats_for(bool small) {
    return small ? 1 : 200;
}

double time_best(void (*work)(void *context), void *context, bool small) {
    int warm_ups = small ? 1 : 2, runs = small ? 1 : 5;
    double best = INFINITY;
    for (int run = -warm_ups; run < runs; run++) {
        double start = clock_seconds();
        work(context);
        if (run >= 0)
            best = fmin(best, clock_seconds() - start);
    }
    return best;
}

typedef struct {
    Rig *rig;
    void (*queue)(Rig *, const void *, int);
    const void *context;
    int repeats;
} Repetition;

static void run_step(void *context) {
    const Repetition *step = context;
    rig_begin(step->rig);
    for (int repeat = 0; repeat < step->repeats; repeat++)
        step->queue(step->rig, step->context, repeat);
    rig_end(step->rig);
}

double time_operation(Rig *rig, void (*queue)(Rig *, const void *, int), const void *context, bool small) {
    Repetition step = {rig, queue, context, repeats_for(small)};
    return time_best(run_step, &step, small) / step.repeats;
}

int copies_to_pass_cache(uint64_t bytes, bool small) {
    struct cudaDeviceProp device;
    MUST_CUDA(cudaGetDeviceProperties(&device, 0));
    uint64_t copies = 1 + 8 * (uint64_t)device.l2CacheSize / bytes;
    return (int)MIN(copies, (uint64_t)repeats_for(small));
}

/* ---- The yardsticks ---- */

/* As fp16, each pair of bytes is a small normal number. */
static char *allocate_filled(size_t bytes) {
    void *memory;
    MUST_CUDA(cudaMalloc(&memory, bytes));
    MUST_CUDA(cudaMemset(memory, 0x1b, bytes));
    MUST_CUDA(cudaDeviceSynchronize());
    return memory;
}

typedef struct {
    cudaStream_t stream;
    char *from, *to;
    size_t bytes;
} Copy;

static void run_copy(void *context) {
    const Copy *copy = context;
    MUST_CUDA(cudaMemcpyAsync(copy->to, copy->from, copy->bytes, cudaMemcpyDeviceToDevice, copy->stream));
    MUST_CUDA(cudaStreamSynchronize(copy->stream));
}

double measure_bandwidth(bool small) {
    size_t bytes = small ? MIB : 2 * GIB;
    Copy copy = {.from = allocate_filled(bytes), .to = allocate_filled(bytes), .bytes = bytes};
    MUST_CUDA(cudaStreamCreateWithFlags(&copy.stream, cudaStreamNonBlocking));
    double seconds = time_best(run_copy, &copy, small);
    MUST_CUDA(cudaStreamDestroy(copy.stream));
    MUST_CUDA(cudaFree(copy.from));
    MUST_CUDA(cudaFree(copy.to));
    return 2 * (double)bytes / seconds;
}

typedef struct {
    cudaStream_t stream;
    cublasHandle_t handle;
    int outputs, inputs, copies;
    char *weights, *input, *output;
    cudaGraphExec_t graph;
} Blas;

static void must_blas(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail("cuBLAS failed: %s", cublasGetStatusString(status));
}

static size_t half_bytes(int rows, int columns) {
    return (size_t)rows * (size_t)columns * sizeof(uint16_t);
}

static void multiply(const Blas *blas, int tokens, int repeat) {
    const float one = 1, zero = 0;
    const char *weights = blas->weights + half_bytes(repeat % blas->copies * blas->outputs, blas->inputs);
    must_blas(cublasGemmEx(blas->handle, CUBLAS_OP_T, CUBLAS_OP_N, blas->outputs, tokens, blas->inputs, &one,
                           weights, CUDA_R_16F, blas->inputs, blas->input, CUDA_R_16F, blas->inputs, &zero,
                           blas->output, CUDA_R_16F, blas->outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

static void run_graph(void *context) {
    const Blas *blas = context;
    MUST_CUDA(cudaGraphLaunch(blas->graph, blas->stream));
    MUST_CUDA(cudaStreamSynchronize(blas->stream));
}

/* In a graph, like ours, so that the host's time does not count against it. */
static double time_products(Blas *blas, int tokens, bool small) {
    blas->input = allocate_filled(half_bytes(tokens, blas->inputs));
    blas->output = allocate_filled(half_bytes(tokens, blas->outputs));
    multiply(blas, tokens, 0);
    cudaGraph_t graph;
    MUST_CUDA(cudaStreamBeginCapture(blas->stream, cudaStreamCaptureModeRelaxed));
    for (int repeat = 0; repeat < repeats_for(small); repeat++)
        multiply(blas, tokens, repeat);
    MUST_CUDA(cudaStreamEndCapture(blas->stream, &graph));
    MUST_CUDA(cudaGraphInstantiate(&blas->graph, graph, 0));
    double seconds = time_best(run_graph, blas, small) / repeats_for(small);
    MUST_CUDA(cudaGraphExecDestroy(blas->graph));
    MUST_CUDA(cudaGraphDestroy(graph));
    MUST_CUDA(cudaFree(blas->input));
    MUST_CUDA(cudaFree(blas->output));
    return seconds;
}

void time_cublas(int outputs, int inputs, const int *tokens, int count, double *seconds, bool small) {
    const size_t workspace_bytes = 32 * MIB;
    Blas blas = {.outputs = outputs, .inputs = inputs};
    blas.copies = copies_to_pass_cache(half_bytes(outputs, inputs), small);
    blas.weights = allocate_filled(half_bytes(blas.copies * outputs, inputs));
    void *workspace;
    MUST_CUDA(cudaMalloc(&workspace, workspace_bytes));
    MUST_CUDA(cudaStreamCreateWithFlags(&blas.stream, cudaStreamNonBlocking));
    must_blas(cublasCreate(&blas.handle));
    must_blas(cublasSetStream(blas.handle, blas.stream));
    must_blas(cublasSetWorkspace(blas.handle, workspace, workspace_bytes));
    must_blas(cublasSetMathMode(blas.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    for (int i = 0; i < count; i++)
        seconds[i] = time_products(&blas, tokens[i], small);
    must_blas(cublasDestroy(blas.handle));
    MUST_CUDA(cudaStreamDestroy(blas.stream));
    MUST_CUDA(cudaFree(workspace));
    MUST_CUDA(cudaFree(blas.weights));
}
