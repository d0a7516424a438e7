/* Stands in for libnvidia-ml.so.1: four GPUs of 80 GiB. On the first, the parent process holds 40 GiB and one
 * that cannot be seen holds 30. It lists them in the reverse of gpusim's order, as it may where GPUs differ.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIB (1ULL << 30)

enum { GPUS = 4, INVALID_ARGUMENT = 2, NOT_FOUND = 6, HIDDEN_PID = 99999999 };

typedef struct {
    unsigned long long total, free, used;
} Memory;

typedef struct {
    unsigned pid;
    unsigned long long bytes;
} Process;

static unsigned devices[GPUS] = {0, 1, 2, 3};

int nvmlInit_v2(void) {
    return 0;
}

int nvmlShutdown(void) {
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **out) {
    *out = &devices[index % GPUS];
    return index < GPUS ? 0 : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, unsigned **out) {
    unsigned long number = strtoul(bus + strlen("0000:"), NULL, 16);
    if (number < 1 || number > GPUS)
        return NOT_FOUND;
    *out = &devices[GPUS - number];
    return 0;
}

int nvmlDeviceGetUUID(const unsigned *device, char *out, unsigned size) {
    snprintf(out, size, "GPU-%u0c0ffee", *device);
    return 0;
}

int nvmlDeviceGetMemoryInfo(const unsigned *device, Memory *out) {
    unsigned long long used = *device == 0 ? 70 * GIB : 0;
    *out = (Memory){80 * GIB, 80 * GIB - used, used};
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses(const unsigned *device, unsigned *count, Process *out) {
    *count = *device == 0 ? 2 : 0;
    out[0] = (Process){HIDDEN_PID, 30 * GIB};
    out[1] = (Process){(unsigned)getppid(), 40 * GIB};
    return 0;
}
