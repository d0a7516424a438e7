#include "tests/gpu_check/stopwatch.h"

#include "common/file.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/results.h"
#include "tests/gpu_check/timing.h"

#include <math.h>
#include <stdio.h>

/* An H100 SXM or an H200 is known by these. Its data sheet gives the rate of dense products in bf16. */
enum { HOPPER = 9, H100_MULTIPROCESSORS = 132 };
static const double H100_PEAK_FLOPS = 989.4e12;

/* Far more than any case takes on a GPU, once its weights are loaded. */
static const double CASE_SECONDS = 15;

static double bandwidth, peak_flops;

void stopwatch_calibrate(void) {
    struct cudaDeviceProp device;
    MUST_CUDA(cudaGetDeviceProperties(&device, 0));
    int side = agenda.small || agenda.simulated ? 64 : 8192;
    double cublas_flops = 2 * pow(side, 3) / time_cublas(side, side, side, is_timed_once() ? 1 : 4);
    bool is_h100 = device.major == HOPPER && device.multiProcessorCount == H100_MULTIPROCESSORS;
    bandwidth = measure_bandwidth(agenda.small || agenda.simulated ? MIB : GIB);
    peak_flops = is_h100 ? H100_PEAK_FLOPS : cublas_flops;

    if (agenda.small || agenda.simulated)
        puts(agenda.simulated ? "In a simulator the times mean nothing."
                              : "At these sizes the times mean nothing.");
    printf("The bandwidth is a copy's: %.0f GB/s, reads and writes together.\n"
           "The peak is %s: %.0f TFLOP/s. A large product in cuBLAS reaches %.0f.\n\n"
           "%12s %9s %5s %9s\n",
           bandwidth / 1e9, is_h100 ? "the data sheet's" : "taken from cuBLAS", peak_flops / 1e12,
           cublas_flops / 1e12, "microseconds", "bandwidth", "peak", "vs cuBLAS");
    Result result = result_begin("yardsticks", "ok");
    result_number(&result, "bytes_per_second", bandwidth);
    result_number(&result, "peak_flops", peak_flops);
    result_text(&result, "peak_from", is_h100 ? "data sheet" : "cuBLAS");
    result_number(&result, "cublas_flops", cublas_flops);
    result_save(&result);
}

double stopwatch_free_bytes(void) {
    size_t free_bytes, total_bytes;
    MUST_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return (double)(free_bytes - MIN(free_bytes / 2, 2 * GIB));
}

bool stopwatch_admits(const Workload *work, double bytes, double seconds) {
    if (!agenda_wants(work->name))
        return false;
    if (agenda.lists) {
        printf("%s\t%.3g billion multiply-adds\t%s\n", work->name, work->multiply_adds / 1e9,
               size_text((uint64_t)bytes).text);
        return false;
    }
    double free_bytes = stopwatch_free_bytes();
    if (bytes > free_bytes)
        result_skip(work->name, "it needs %s of the GPU's memory, and %s can be had",
                    size_text((uint64_t)bytes).text, size_text((uint64_t)free_bytes).text);
    else if (!agenda_has_time(seconds + CASE_SECONDS))
        result_skip(work->name, "too little time is left. Run it with --only");
    else
        return true;
    return false;
}

int stopwatch_repeats(const Workload *work) {
    const double step_seconds = 0.01;
    double least_seconds = fmax(work->bytes / bandwidth, 2 * work->multiply_adds / peak_flops);
    return is_timed_once() ? 1 : (int)fmax(fmin(step_seconds / least_seconds, MOST_REPEATS), 2);
}

static void print_share(int width, double share) {
    if (share > 0)
        printf(" %*.0f%%", width - 1, 100 * share);
    else
        printf(" %*s", width, "");
}

Timing stopwatch_report(const Workload *work, double seconds, double cublas_seconds) {
    Timing timing = {seconds, work->bytes / seconds / bandwidth,
                     2 * work->multiply_adds / seconds / peak_flops};
    printf("%12.1f", seconds * 1e6);
    print_share(9, timing.bandwidth_share);
    print_share(5, timing.peak_share);
    if (cublas_seconds > 0)
        printf(" %8.2fx  %s\n", cublas_seconds / seconds, work->name);
    else
        printf(" %9s  %s\n", "", work->name);

    Result result = result_begin(work->name, "ok");
    result_number(&result, "seconds", seconds);
    if (work->bytes > 0) {
        result_number(&result, "bytes", round(work->bytes));
        result_number(&result, "bandwidth_share", timing.bandwidth_share);
    }
    if (work->multiply_adds > 0) {
        result_number(&result, "multiply_adds", round(work->multiply_adds));
        result_number(&result, "peak_share", timing.peak_share);
    }
    if (cublas_seconds > 0)
        result_number(&result, "cublas_seconds", cublas_seconds);
    result_save(&result);
    return timing;
}
