#include "tests/gpu_check/facts.h"

#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/results.h"
#include "tests/gpu_check/rig.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    char text[80]; /* empty if it is not known */
} VersionText;

static VersionText driver_version(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    int (*start)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    int (*ask)(char *, unsigned) = nvml ? dlsym(nvml, "nvmlSystemGetDriverVersion") : NULL;
    VersionText version = {""};
    bool known = start && ask && start() == 0 && ask(version.text, sizeof version.text) == 0;
    return known ? version : (VersionText){""};
}

static VersionText cuda_version(int number) {
    VersionText version;
    snprintf(version.text, sizeof version.text, "%d.%d", number / 1000, number % 1000 / 10);
    return version;
}

static VersionText nccl_version(const CudaCollectives *nccl) {
    VersionText version = {""};
    int number = nccl ? nccl->version() : 0;
    if (number)
        snprintf(version.text, sizeof version.text, "%d.%d.%d", number / 10000, number / 100 % 100,
                 number % 100);
    return version;
}

static void report_version(Result *result, const char *key, const char *title, VersionText version) {
    result_text(result, key, version.text[0] ? version.text : NULL);
    printf("%s %s", title, version.text[0] ? version.text : "not found");
}

HostFacts report_host(void) {
    int count = cuda_count_gpus(&failure), runtime, driver;
    if (count == 0)
        fail("there is no GPU to check: %s", failure.message);
    Rig rig = rig_open_gpu(0, DTYPE_FP16, false);
    struct cudaDeviceProp device;
    MUST_CUDA(cudaGetDeviceProperties(&device, 0));
    MUST_CUDA(cudaRuntimeGetVersion(&runtime));
    MUST_CUDA(cudaDriverGetVersion(&driver));
    HostFacts facts = {count, strcmp(device.name, "Simulated GPU") == 0};
    printf("%d GPU%s; the first is %s\n", count, count == 1 ? "" : "s", rig.backend->name);

    Result result = result_begin("host", "ok");
    result_text(&result, "version", LLM_VERSION);
    result_flag(&result, "simulated", facts.simulated);
    result_flag(&result, "small", agenda.small);
    result_number(&result, "gpus", count);
    result_text(&result, "gpu", device.name);
    result_number(&result, "compute_capability", device.major + device.minor / 10.0);
    result_number(&result, "multiprocessors", device.multiProcessorCount);
    result_number(&result, "memory_bytes", (double)rig.facts.total_bytes);
    result_number(&result, "free_bytes", (double)rig.facts.free_bytes);
    report_version(&result, "driver", "Driver", facts.simulated ? (VersionText){""} : driver_version());
    report_version(&result, "driver_cuda", ", for CUDA", cuda_version(driver));
    report_version(&result, "cuda", "; runtime", cuda_version(runtime));
    report_version(&result, "nccl", "; NCCL", nccl_version(rig.plugin->collectives));
    putchar('\n');
    result_save(&result);
    rig_close(&rig);
    return facts;
}
