/* Launches, and the private calls with which nvcc's code registers and starts kernels. The toolkit declares
 * those for C++ only, in crt/host_runtime.h and crt/device_functions.h. */
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"
#include "tests/gpusim/ptx/kernel.h"

#include <pthread.h>
#include <string.h>

enum { MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64, MAX_NESTED_LAUNCHES = 8 };

struct CUkern_st {
    const void *stub;
    Module *module;
    const char *name;
    Kernel *kernel;                /* NULL until it is needed */
    size_t dynamic_most[MAX_GPUS]; /* 0 unless the program has set it */
    struct CUkern_st *next;
};

typedef struct {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
} Configuration;

typedef struct {
    Work work;
    Launch launch;
    _Alignas(16) uint8_t parameters[];
} Run;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cudaKernel_t functions;
static _Thread_local Configuration configurations[MAX_NESTED_LAUNCHES];
static _Thread_local int configuration_count;

static cudaKernel_t find_function(const void *stub) {
    pthread_mutex_lock(&lock);
    cudaKernel_t function = functions;
    while (function && function->stub != stub)
        function = function->next;
    pthread_mutex_unlock(&lock);
    report_unless(function, FAULT_USAGE, "%p is not a kernel", stub);
    return function;
}

static Kernel *kernel_of(cudaKernel_t function) {
    pthread_mutex_lock(&lock);
    report_unless(module_read(function->module), FAULT_UNMODELLED,
                  "%s has no plain PTX; compile it with -code=compute_80 and --no-compress", function->name);
    if (!function->kernel) {
        runtime_list_call("loadKernel");
        function->kernel = kernel_decode(function->module, function->name);
    }
    pthread_mutex_unlock(&lock);
    return function->kernel;
}

static void check_configuration(cudaKernel_t function, Configuration with) {
    const Kernel *kernel = kernel_of(function);
    dim3 grid = with.grid, block = with.block;
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ)
        report(FAULT_USAGE, "a grid of %u x %u x %u for %s", grid.x, grid.y, grid.z,
               kernel_name(kernel).text);
    double threads = (double)block.x * block.y * block.z;
    if (threads < 1 || threads > kernel->max_threads || block.z > MAX_BLOCK_Z)
        report(FAULT_USAGE, "a block of %u x %u x %u for %s, which takes up to %u threads", block.x, block.y,
               block.z, kernel_name(kernel).text, kernel->max_threads);
    size_t most = function->dynamic_most[runtime_gpu()];
    most = most ? most : USUAL_SHARED_BYTES - MIN(kernel->storage[SPACE_SHARED], USUAL_SHARED_BYTES);
    if (with.shared > most)
        report(FAULT_USAGE, "%zu bytes of dynamic shared memory for %s, which may have %zu", with.shared,
               kernel_name(kernel).text, most);
}

static void run_kernel(Work *work, int gpu) {
    kernel_run(&((Run *)work)->launch, gpu);
}

static cudaError_t launch(cudaKernel_t function, Configuration with, void **arguments) {
    check_configuration(function, with);
    Kernel *kernel = function->kernel;
    Run *run = work_create(sizeof *run + kernel->storage[SPACE_PARAM], run_kernel);
    run->launch = (Launch){.kernel = kernel,
                           .grid = {with.grid.x, with.grid.y, with.grid.z},
                           .block = {with.block.x, with.block.y, with.block.z},
                           .dynamic_shared = (uint32_t)with.shared,
                           .parameters = run->parameters};
    for (size_t i = 0; i < kernel->parameter_count; i++)
        memcpy(run->parameters + kernel->variables[i].offset, arguments[i],
               kernel->variables[i].declared.size);
    stream_submit(stream_on(with.stream, runtime_gpu()), &run->work);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    ENTER();
    cudaKernel_t function = find_function(func);
    if (attr == cudaFuncAttributePreferredSharedMemoryCarveout) /* a hint */
        return cudaSuccess;
    report_unless(attr == cudaFuncAttributeMaxDynamicSharedMemorySize && value > 0, FAULT_UNMODELLED,
                  "attribute %d with the value %d", attr, value);
    size_t most = (size_t)machine_find()->settings.shared_kib * KIB;
    /* Only a large value is worth decoding the kernel for, since its static memory has a limit too. */
    if ((size_t)value > most - USUAL_SHARED_BYTES &&
        (size_t)value + kernel_of(function)->storage[SPACE_SHARED] > most)
        return runtime_fail(cudaErrorInvalidValue);
    function->dynamic_most[runtime_gpu()] = (size_t)value;
    return cudaSuccess;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"

void *__cudaRegisterFatBinary(void *wrapper) {
    return module_open(wrapper);
}

void __cudaRegisterFatBinaryEnd(void *module) {
}

void __cudaUnregisterFatBinary(void *module) {
}

/* A kernel finds its variables in the PTX, and the host's calls that would reach them are not modelled. */
void __cudaRegisterVar(void *module, char *host, char *device, const char *name, int external, size_t size,
                       int constant, int global) {
}

char __cudaInitModule(void *module) {
    report(FAULT_UNMODELLED, "managed variables");
}

void __cudaRegisterFunction(void *module, const void *stub, char *device, const char *name, int thread_limit,
                            uint3 *thread, uint3 *block, dim3 *block_size, dim3 *grid_size, int *warp_size) {
    cudaKernel_t function = heap_allocate(sizeof *function);
    pthread_mutex_lock(&lock);
    *function = (struct CUkern_st){.stub = stub, .module = module, .name = name, .next = functions};
    functions = function;
    pthread_mutex_unlock(&lock);
    if (machine_find() && machine_find()->settings.load_all)
        kernel_of(function);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    report_unless(configuration_count < MAX_NESTED_LAUNCHES, FAULT_UNMODELLED, "launches nested so deeply");
    configurations[configuration_count++] = (Configuration){grid, block, shared, stream};
    report_set_call((Call){"the launch", __builtin_return_address(0)});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    report_unless(configuration_count > 0, FAULT_USAGE, "a kernel is called without <<<...>>>");
    Configuration with = configurations[--configuration_count];
    *grid = with.grid, *block = with.block, *shared = with.shared, *stream = with.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *function, const void *stub) {
    *function = find_function(stub);
    return cudaSuccess;
}

/* Its caller is generated code, so the blame stays with the line that has the <<<...>>>. */
cudaError_t __cudaLaunchKernel(cudaKernel_t function, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
    if (!runtime_enter(report_call()))
        return runtime_fail(cudaErrorNoDevice);
    return launch(function, (Configuration){grid, block, shared, stream}, arguments);
}
/* NOLINTEND(bugprone-reserved-identifier) */
