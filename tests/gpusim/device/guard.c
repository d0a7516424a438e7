#include "tests/gpusim/device/guard.h"

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/heap.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

struct Hold {
    Pinned pinned;
    Call call;
    LIST_ENTRY(Hold) link;
};

/* The handler may take this lock, because no code touches the program's memory while holding it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Hold) holds;
static struct sigaction earlier_action;
static size_t page_size;
static uint64_t generation; /* of the pages' protection */

static uint8_t *page_of(uint8_t *address) {
    return address - (uintptr_t)address % page_size;
}

static void protect(uint8_t *start, size_t size, int protection) {
    if (mprotect(page_of(start), (size_t)(start - page_of(start)) + size, protection) != 0)
        report(FAULT_SIMULATOR, "cannot protect pinned memory");
}

/* Protects the pages of `changed` as the holds now demand. The stricter protection goes last. */
static void apply_holds(Pinned changed) {
    uint8_t *first = page_of(changed.start);
    size_t size = ROUND_UP((size_t)(changed.start - first) + changed.size, page_size);
    generation++;
    protect(first, size, PROT_READ | PROT_WRITE);
    for (int writes = 0; writes < 2; writes++) {
        for (const Hold *hold = LIST_FIRST(&holds); hold; hold = LIST_NEXT(hold, link)) {
            Pinned held = hold->pinned;
            if (held.device_writes != writes || !memory_overlaps(first, size, held.start, held.size))
                continue;
            uint8_t *begin = MAX(first, held.start), *end = MIN(first + size, held.start + held.size);
            protect(begin, (size_t)(end - begin), writes ? PROT_NONE : PROT_READ);
        }
    }
}

Hold *guard_hold(Pinned pinned, Call call) {
    Hold *hold = heap_allocate(sizeof *hold);
    *hold = (Hold){.pinned = pinned, .call = call};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&holds, hold, link);
    apply_holds(pinned);
    pthread_mutex_unlock(&lock);
    return hold;
}

void guard_release(Hold *hold) {
    pthread_mutex_lock(&lock);
    LIST_REMOVE(hold, link);
    apply_holds(hold->pinned);
    pthread_mutex_unlock(&lock);
    free(hold);
}

static const Hold *hold_at(const uint8_t *address, bool device_writes) {
    for (const Hold *hold = LIST_FIRST(&holds); hold; hold = LIST_NEXT(hold, link))
        if (hold->pinned.device_writes == device_writes &&
            memory_overlaps(address, 1, hold->pinned.start, hold->pinned.size))
            return hold;
    return NULL;
}

/* The innermost frame that is the program's own, and not memcpy's or the handler's. */
static void blame_faulting_code(void) {
    static const char *const FOREIGN[] = {"/libc.so", "/libasan", "/gpusim/lib", "linux-vdso"};
    void *frames[16];
    int count = backtrace(frames, COUNT_OF(frames));
    Call call = {.name = "host code"};
    for (int i = 0; i < count && !call.return_address; i++) {
        Dl_info info;
        bool own = dladdr(frames[i], &info);
        for (size_t name = 0; own && name < COUNT_OF(FOREIGN); name++)
            own = !strstr(info.dli_fname, FOREIGN[name]);
        if (own) /* the address of a faulting instruction is its start, and not its end */
            call.return_address = (const uint8_t *)frames[i] + 1;
    }
    report_set_call(call);
}

_Noreturn static void report_early(const Hold *hold, const char *verb) {
    blame_faulting_code();
    report(FAULT_HOST_ACCESS, "%s pinned memory before a sync with %s", verb, call_describe(hold->call).text);
}

/* Protection is by page and holds are by byte. An innocent access opens its page until the holds change. */
static void judge_pinned_access(uint8_t *address) {
    static _Thread_local const uint8_t *retried_as_read;
    static _Thread_local uint64_t retried_in;
    pthread_mutex_lock(&lock);
    const Hold *written = hold_at(address, true), *read = hold_at(address, false);
    if (written)
        report_early(written, "touches");
    if (read && retried_as_read == address && retried_in == generation)
        report_early(read, "overwrites");
    retried_as_read = address;
    retried_in = generation;
    protect(address, 1, read ? PROT_READ : PROT_READ | PROT_WRITE);
    pthread_mutex_unlock(&lock);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    uint64_t address = (uintptr_t)info->si_addr;
    const Allocation *allocation = info->si_code > 0 ? memory_near(address) : NULL;
    if (!allocation) {
        sigaction(number, &earlier_action, NULL);
        if (info->si_code <= 0) /* sent, so returning will not raise it again */
            raise(number);
    } else if (allocation->gpu == GPU_NONE && memory_holds(allocation, address, 1)) {
        judge_pinned_access(info->si_addr);
    } else {
        blame_faulting_code();
        report(FAULT_HOST_ACCESS, "touches offset %td of the %zu bytes of %s%s memory from %s",
               (ptrdiff_t)memory_offset(allocation, address), allocation->size,
               allocation->usable ? "" : "freed ", allocation->gpu == GPU_NONE ? "pinned" : "device",
               call_describe(allocation->made_by).text);
    }
}

void guard_install(void) {
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, &earlier_action);
}

void guard_admit_thread(void) {
    static _Thread_local bool admitted;
    if (admitted)
        return;
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    admitted = true;
}
