#include "tests/gpusim/machine.h"

#include "tests/gpusim/report.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static int file = -1;
static Machine *machine;
static int own_process = -1;

static void *map_span(unsigned index) {
    void *span =
        mmap(NULL, MACHINE_SPAN, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)(index * MACHINE_SPAN));
    return span == MAP_FAILED ? NULL : span;
}

static void open_machine(void) {
    const char *path = getenv(MACHINE_VARIABLE);
    file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file >= 0)
        machine = map_span(0);
}

Machine *machine_find(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_machine);
    return machine;
}

void *machine_map_span(unsigned index) {
    void *span = map_span(index);
    if (!span)
        report(FAULT_SIMULATOR, "cannot map the machine's state: %s", strerror(errno));
    return span;
}

/* A process locks the byte with its number. The system drops the lock when it ends, even as a zombie. */
static struct flock lock_of(int process) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = process, .l_len = 1};
}

void machine_join(void) {
    if (!machine_find())
        report(FAULT_SIMULATOR, "this library works only under a running gpusim");
    for (int process = 0; process < MAX_PROCESSES; process++) {
        struct flock lock = lock_of(process);
        if (fcntl(file, F_SETLK, &lock) != 0)
            continue;
        for (int gpu = 0; gpu < MAX_GPUS; gpu++)
            machine->used[process][gpu] = 0;
        own_process = process;
        return;
    }
    report(FAULT_SIMULATOR, "more than %d processes use the GPUs at once", MAX_PROCESSES);
}

int machine_process(void) {
    return own_process;
}

bool machine_process_lives(int process) {
    struct flock lock = lock_of(process);
    return process == own_process || (fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
}

static uint64_t used_memory(int gpu) {
    uint64_t total = 0;
    for (int process = 0; process < MAX_PROCESSES; process++) {
        uint64_t used = machine->used[process][gpu];
        if (used && machine_process_lives(process))
            total += used;
    }
    return total;
}

uint64_t machine_free_memory(int gpu) {
    uint64_t used = used_memory(gpu);
    return machine->settings.memory - MIN(used, machine->settings.memory);
}

bool machine_take_memory(int gpu, uint64_t size) {
    if (size > machine->settings.memory)
        return false;
    machine->used[own_process][gpu] += size;
    if (used_memory(gpu) <= machine->settings.memory)
        return true;
    machine_return_memory(gpu, size);
    return false;
}

void machine_return_memory(int gpu, uint64_t size) {
    machine->used[own_process][gpu] -= size;
}
