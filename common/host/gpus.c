#include "common/host/gpus.h"

#include "common/file.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_PROCESSES = 1024, NAMED_HOLDERS = 3 };

/* NVML's first forms of these, which every driver since has kept. Its functions return 0 for success. */
typedef struct NvmlDevice NvmlDevice;

typedef struct {
    unsigned long long total, free, used;
} NvmlMemory;

typedef struct {
    unsigned pid;
    unsigned long long bytes; /* all ones where the driver does not know */
} NvmlProcess;

typedef struct {
    void *library;
    int (*start)(void), (*stop)(void);
    int (*by_index)(unsigned, NvmlDevice **);
    int (*by_bus)(const char *, NvmlDevice **);
    int (*uuid)(NvmlDevice *, char *, unsigned);
    int (*memory)(NvmlDevice *, NvmlMemory *);
    int (*processes)(NvmlDevice *, unsigned *, NvmlProcess *);
} Nvml;

#define FIND(member, name) (*(void **)&nvml->member = dlsym(nvml->library, name))

static bool nvml_open(Nvml *nvml) {
    nvml->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!nvml->library)
        return false;
    if (FIND(start, "nvmlInit_v2") && FIND(stop, "nvmlShutdown") &&
        FIND(by_index, "nvmlDeviceGetHandleByIndex_v2") && FIND(by_bus, "nvmlDeviceGetHandleByPciBusId_v2") &&
        FIND(uuid, "nvmlDeviceGetUUID") && FIND(memory, "nvmlDeviceGetMemoryInfo") &&
        FIND(processes, "nvmlDeviceGetComputeRunningProcesses") && nvml->start() == 0)
        return true;
    dlclose(nvml->library);
    return false;
}

static void nvml_close(Nvml *nvml) {
    nvml->stop();
    dlclose(nvml->library);
}

/* An entry of CUDA_VISIBLE_DEVICES is an index, or the start of a UUID. */
static NvmlDevice *find_entry(const Nvml *nvml, const char *entry, size_t length) {
    char *end, uuid[96];
    unsigned long number = strtoul(entry, &end, 10);
    NvmlDevice *device;
    for (unsigned index = 0; length > 0 && index < MAX_GPUS && nvml->by_index(index, &device) == 0; index++)
        if (end > entry ? index == number
                        : nvml->uuid(device, uuid, sizeof uuid) == 0 && strncmp(uuid, entry, length) == 0)
            return device;
    return NULL;
}

/* As for CUDA, the list ends at its first entry that names nothing. */
static NvmlDevice *find_visible(const Nvml *nvml, int number) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    NvmlDevice *device = NULL;
    if (!list)
        return nvml->by_index((unsigned)number, &device) == 0 ? device : NULL;
    for (int i = 0; i <= number && (i == 0 || device); i++) {
        list += strspn(list, ", ");
        size_t length = strcspn(list, ", ");
        device = find_entry(nvml, list, length);
        list += length;
    }
    return device;
}

static NvmlDevice *find_by_bus(const Nvml *nvml, const char *bus_id) {
    NvmlDevice *device;
    return nvml->by_bus(bus_id, &device) == 0 ? device : NULL;
}

static int compare_largest_first(const void *left, const void *right) {
    /* Adding 1 puts the unknown last. */
    unsigned long long a = ((const NvmlProcess *)left)->bytes + 1,
                       b = ((const NvmlProcess *)right)->bytes + 1;
    return (a < b) - (a > b);
}

static void add_holder(Gpu *gpu, const NvmlProcess *process) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/comm", process->pid);
    Bytes name = {0};
    Error ignored;
    if (file_read(path, KIB, &name, &ignored))
        name.data[strcspn(name.data, "\n")] = '\0';
    size_t used = strlen(gpu->holders);
    snprintf(gpu->holders + used, sizeof gpu->holders - used, "%s%.16s (pid %u) holds %s", used ? ", " : "",
             name.data ? name.data : "a process", process->pid,
             process->bytes == ULLONG_MAX ? "some" : size_text(process->bytes).text);
    free(name.data);
}

static void name_holders(const Nvml *nvml, NvmlDevice *device, Gpu *gpu) {
    NvmlProcess processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    if (nvml->processes(device, &count, processes) != 0)
        return;
    qsort(processes, count, sizeof *processes, compare_largest_first);
    int others = 0;
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid != (unsigned)getpid() && ++others <= NAMED_HOLDERS)
            add_holder(gpu, &processes[i]);
    size_t used = strlen(gpu->holders);
    if (others > NAMED_HOLDERS)
        snprintf(gpu->holders + used, sizeof gpu->holders - used, ", and %d more", others - NAMED_HOLDERS);
}

uint64_t gpu_free_once_open(uint64_t free_bytes) {
    return free_bytes - MIN(free_bytes / 16, 640 * MIB);
}

int gpus_list(const GpuOrder *order, Gpu out[MAX_GPUS]) {
    Nvml nvml;
    if (!nvml_open(&nvml))
        return 0;
    int count = 0;
    for (; count < (order->count ? order->count : MAX_GPUS); count++) {
        NvmlDevice *device =
            order->count ? find_by_bus(&nvml, order->bus_ids[count]) : find_visible(&nvml, count);
        NvmlMemory memory;
        if (!device || nvml.memory(device, &memory) != 0)
            break;
        out[count] =
            (Gpu){.present = true, .number = count, .free_bytes = memory.free, .total_bytes = memory.total};
        name_holders(&nvml, device, &out[count]);
    }
    nvml_close(&nvml);
    return count;
}

void gpu_find_holders(const char *bus_id, Gpu *gpu) {
    Nvml nvml;
    gpu->holders[0] = '\0';
    if (!nvml_open(&nvml))
        return;
    NvmlDevice *device = find_by_bus(&nvml, bus_id);
    if (device)
        name_holders(&nvml, device, gpu);
    nvml_close(&nvml);
}
