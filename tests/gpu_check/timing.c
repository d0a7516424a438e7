#include "tests/gpu_check/timing.h"

#include "common/clock.h"
#include "common/random.h"
#include "tests/gpu_check/agenda.h"

#include <cublas_v2.h>
#include <math.h>
#include <stdlib.h>

bool is_timed_once(void) {
    return agenda.once || agenda.small || agenda.simulated;
}

double time_best(void (*work)(void *context), void *context) {
    /* Small sizes keep a warm-up, so that a test sees each graph replayed. */
    int warm_ups = agenda.small ? 1 : is_timed_once() ? 0 : 3, runs = is_timed_once() ? 1 : 7;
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
    Queuing *queue;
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

double time_repeated(Rig *rig, Queuing *queue, const void *context, int repeats) {
    Repetition step = {rig, queue, context, repeats};
    return time_best(run_step, &step) / repeats;
}

double time_operation(Rig *rig, Queuing *queue, const void *context, bool small) {
    return time_repeated(rig, queue, context, small || is_timed_once() ? 1 : MOST_REPEATS);
}

int copies_to_pass_cache(double bytes, int repeats) {
    struct cudaDeviceProp device;
    MUST_CUDA(cudaGetDeviceProperties(&device, 0));
    return (int)fmin(1 + 8.0 * device.l2CacheSize / bytes, repeats);
}

/* ---- The yardsticks ---- */

/* Random numbers in bf16, from 1/128 to 1/32 in size. Equal ones would draw less power, and so run faster. */
static char *allocate_filled(size_t bytes) {
    size_t period = MIN(bytes, 4 * MIB), words = CEIL_DIV(period, sizeof(uint64_t));
    uint64_t *pattern = must_allocate(words, sizeof *pattern);
    for (size_t i = 0; i < words; i++)
        pattern[i] = (random_mix(1, i) & 0x80ff80ff80ff80ff) | 0x3c003c003c003c00;
    char *memory;
    MUST_CUDA(cudaMalloc((void **)&memory, bytes));
    MUST_CUDA(cudaMemcpy(memory, pattern, period, cudaMemcpyHostToDevice));
    for (size_t done = period; done < bytes; done *= 2)
        MUST_CUDA(cudaMemcpy(memory + done, memory, MIN(done, bytes - done), cudaMemcpyDeviceToDevice));
    MUST_CUDA(cudaDeviceSynchronize());
    free(pattern);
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

double measure_bandwidth(size_t bytes) {
    Copy copy = {.from = allocate_filled(bytes), .to = allocate_filled(bytes), .bytes = bytes};
    MUST_CUDA(cudaStreamCreateWithFlags(&copy.stream, cudaStreamNonBlocking));
    double seconds = time_best(run_copy, &copy);
    MUST_CUDA(cudaStreamDestroy(copy.stream));
    MUST_CUDA(cudaFree(copy.from));
    MUST_CUDA(cudaFree(copy.to));
    return 2 * (double)bytes / seconds;
}

typedef struct {
    cudaStream_t stream;
    cublasHandle_t handle;
    int outputs, inputs, rows, copies;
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

static void multiply(const Blas *blas, int repeat) {
    const float one = 1, zero = 0;
    const char *weights = blas->weights + half_bytes(repeat % blas->copies * blas->outputs, blas->inputs);
    must_blas(cublasGemmEx(blas->handle, CUBLAS_OP_T, CUBLAS_OP_N, blas->outputs, blas->rows, blas->inputs,
                           &one, weights, CUDA_R_16BF, blas->inputs, blas->input, CUDA_R_16BF, blas->inputs,
                           &zero, blas->output, CUDA_R_16BF, blas->outputs, CUBLAS_COMPUTE_32F,
                           CUBLAS_GEMM_DEFAULT));
}

static void run_graph(void *context) {
    const Blas *blas = context;
    MUST_CUDA(cudaGraphLaunch(blas->graph, blas->stream));
    MUST_CUDA(cudaStreamSynchronize(blas->stream));
}

/* In a graph, like ours, so that the host's time does not count against it. */
static double time_in_graph(Blas *blas, int repeats) {
    if (agenda.small || !is_timed_once()) /* it loads its kernels at the first call */
        multiply(blas, 0);
    cudaGraph_t graph;
    MUST_CUDA(cudaStreamBeginCapture(blas->stream, cudaStreamCaptureModeRelaxed));
    for (int repeat = 0; repeat < repeats; repeat++)
        multiply(blas, repeat);
    MUST_CUDA(cudaStreamEndCapture(blas->stream, &graph));
    MUST_CUDA(cudaGraphInstantiate(&blas->graph, graph, 0));
    double seconds = time_best(run_graph, blas) / repeats;
    MUST_CUDA(cudaGraphExecDestroy(blas->graph));
    MUST_CUDA(cudaGraphDestroy(graph));
    return seconds;
}

static double measure_cublas(int outputs, int inputs, int rows, int repeats) {
    const size_t workspace_bytes = 32 * MIB;
    Blas blas = {.outputs = outputs, .inputs = inputs, .rows = rows};
    blas.copies = copies_to_pass_cache((double)half_bytes(outputs, inputs), repeats);
    blas.weights = allocate_filled(half_bytes(blas.copies * outputs, inputs));
    blas.input = allocate_filled(half_bytes(rows, inputs));
    blas.output = allocate_filled(half_bytes(rows, outputs));
    void *workspace;
    MUST_CUDA(cudaMalloc(&workspace, workspace_bytes));
    MUST_CUDA(cudaStreamCreateWithFlags(&blas.stream, cudaStreamNonBlocking));
    must_blas(cublasCreate(&blas.handle));
    must_blas(cublasSetStream(blas.handle, blas.stream));
    must_blas(cublasSetWorkspace(blas.handle, workspace, workspace_bytes));
    must_blas(cublasSetMathMode(blas.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    double seconds = time_in_graph(&blas, repeats);
    must_blas(cublasDestroy(blas.handle));
    MUST_CUDA(cudaStreamDestroy(blas.stream));
    MUST_CUDA(cudaFree(workspace));
    MUST_CUDA(cudaFree(blas.weights));
    MUST_CUDA(cudaFree(blas.input));
    MUST_CUDA(cudaFree(blas.output));
    return seconds;
}

typedef struct {
    int outputs, inputs, rows;
    double seconds;
} KnownProduct;

double time_cublas(int outputs, int inputs, int rows, int repeats) {
    static KnownProduct known[256];
    static size_t count;
    for (const KnownProduct *own = known; own < known + count; own++)
        if (own->outputs == outputs && own->inputs == inputs && own->rows == rows)
            return own->seconds;
    double seconds = measure_cublas(outputs, inputs, rows, repeats);
    if (count < COUNT_OF(known))
        known[count++] = (KnownProduct){outputs, inputs, rows, seconds};
    return seconds;
}
