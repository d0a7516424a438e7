#include "tests/gpusim/ptx/shared.h"

#include "tests/gpusim/heap.h"

#include <string.h>

/* A stamp is a time, two flags and a thread. A flag says that others have read the byte since a barrier. */
enum {
    THREAD_BITS = MAX_THREADS - 1,
    OTHER_LANES = MAX_THREADS,
    OTHER_WARPS = 2 * MAX_THREADS,
    TICK = 4 * MAX_THREADS,
    WARP_BITS = (THREAD_BITS & -LANES) | OTHER_WARPS,
};
#define IN_FLIGHT UINT32_MAX

typedef struct {
    uint32_t stamps[MAX_SHARED_BYTES];
    int places[MAX_SHARED_BYTES / 4]; /* of the last access to each word */
} History;

static History writes, reads, updates;
static uint32_t now, block_began, barrier_passed, last_update;

static void tick(void) {
    report_unless(now < IN_FLIGHT - 2 * TICK, FAULT_UNMODELLED, "so many barriers in one block");
    now += TICK;
}

void shared_begin_block(void) {
    if (now > IN_FLIGHT / 8) {
        memset(writes.stamps, 0, sizeof writes.stamps);
        memset(reads.stamps, 0, sizeof reads.stamps);
        memset(updates.stamps, 0, sizeof updates.stamps);
        now = last_update = 0;
    }
    shared_pass_barrier();
    block_began = barrier_passed;
}

/* The second tick leaves a time that is after the barrier, but before anything that a warp does next. */
void shared_pass_barrier(void) {
    tick();
    barrier_passed = now;
    tick();
}

void shared_meet_lanes(Warp *warp) {
    tick();
    warp->met = now;
}

/* One thread's view of the past. */
typedef struct {
    uint32_t thread, barrier, met;
} Observer;

/* OTHER_WARPS or OTHER_LANES if the access is not ordered before the observer; or else 0. */
static ALWAYS_INLINE uint32_t rivals(Observer by, uint32_t stamp) {
    uint32_t difference = (stamp ^ by.thread) & (TICK - 1);
    uint32_t warps = (stamp >= by.barrier) & ((difference & WARP_BITS) != 0);
    uint32_t lanes = (stamp >= by.met) & (difference != 0);
    return warps * OTHER_WARPS | lanes * OTHER_LANES;
}

static ALWAYS_INLINE bool has_rivals(const History *history, Observer by, uint32_t offset, uint32_t size) {
    const uint32_t *stamps = history->stamps + offset;
    uint32_t found = 0;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < size; i++)
        found |= rivals(by, stamps[i]);
    return found;
}

static ALWAYS_INLINE bool is_unwritten(uint32_t offset, uint32_t size) {
    const uint32_t *stamps = writes.stamps + offset;
    uint32_t found = 0;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < size; i++)
        found |= stamps[i] < block_began;
    return found;
}

static ALWAYS_INLINE void record(History *history, Observer by, uint32_t offset, uint32_t size,
                                 uint32_t stamp, int place) {
    uint32_t *stamps = history->stamps + offset;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < size; i++)
        stamps[i] = history == &writes ? stamp : stamp | rivals(by, stamps[i]);
    for (uint32_t i = 0; i < size; i += 4)
        history->places[(offset + i) / 4] = place;
}

_Noreturn static void report_race(const Warp *warp, const History *history, Observer by, uint32_t offset,
                                  Use use) {
    while (!rivals(by, history->stamps[offset]))
        offset++;
    uint32_t stamp = history->stamps[offset];
    const char *does = use == USE_UPDATE ? "updates" : use >= USE_WRITE ? "writes" : "reads";
    const char *did = history == &writes ? "wrote" : history == &reads ? "read" : "updated";
    Phrase place = kernel_describe_place(warp->block->launch->kernel, history->places[offset / 4]);
    if (stamp == IN_FLIGHT)
        report(FAULT_SHARED_RACE, "%s byte %u before the wait for the cp.async at %s", does, offset,
               place.text);
    if (stamp & (OTHER_LANES | OTHER_WARPS))
        report(FAULT_SHARED_RACE,
               "%s byte %u, which several threads %s with no barrier since, the last at %s", does, offset,
               did, place.text);
    report(FAULT_SHARED_RACE, "%s byte %u, which thread %u %s with no barrier since, at %s", does, offset,
           stamp & THREAD_BITS, did, place.text);
}

static ALWAYS_INLINE void access_sized(Warp *warp, Mask mask, const uint32_t *offsets, uint32_t size,
                                       Use use) {
    Observer by = {.barrier = barrier_passed, .met = MAX(warp->met, barrier_passed + TICK)};
    int place = warp->current->place;
    bool writing = use == USE_WRITE || use == USE_COPY;
    bool updated = last_update >= barrier_passed && use != USE_UPDATE;
    uint32_t time = use == USE_READ_TOGETHER ? barrier_passed : now;
    EACH_LANE_OF(mask, lane) {
        uint32_t offset = offsets[lane];
        warp->lane = (int)lane;
        by.thread = warp->first_thread + lane;
        if (has_rivals(&writes, by, offset, size))
            report_race(warp, &writes, by, offset, use);
        if (use >= USE_WRITE && has_rivals(&reads, by, offset, size))
            report_race(warp, &reads, by, offset, use);
        if (updated && has_rivals(&updates, by, offset, size))
            report_race(warp, &updates, by, offset, use);
        if (!writing && is_unwritten(offset, size))
            report(FAULT_UNINITIALIZED,
                   "no thread has written the %u bytes at byte %u of shared memory, or not "
                   "before a barrier",
                   size, offset);
        if (writing)
            record(&writes, by, offset, size, use == USE_COPY ? IN_FLIGHT : time | by.thread, place);
        else if (use == USE_UPDATE)
            record(&updates, by, offset, size, time | by.thread, place);
        else
            record(&reads, by, offset, size, time | by.thread, place);
        if (use == USE_COPY)
            APPEND(warp->copies, warp->copy_count, (Copy){offset, size, lane, warp->groups[lane]});
    }
    if (use == USE_UPDATE)
        last_update = now;
}

void shared_access(Warp *warp, Mask mask, const uint32_t offsets[LANES], uint32_t size, Use use) {
    if (size == 16)
        access_sized(warp, mask, offsets, 16, use);
    else if (size == 4)
        access_sized(warp, mask, offsets, 4, use);
    else
        access_sized(warp, mask, offsets, size, use);
}

void shared_await_copies(Warp *warp, Mask mask, uint32_t spared, bool all) {
    size_t left = 0;
    for (size_t i = 0; i < warp->copy_count; i++) {
        Copy copy = warp->copies[i];
        if (!(mask >> copy.lane & 1) || (!all && warp->groups[copy.lane] - copy.group <= spared)) {
            warp->copies[left++] = copy;
            continue;
        }
        for (uint32_t byte = copy.offset; byte < copy.offset + copy.size; byte++)
            writes.stamps[byte] = now | (warp->first_thread + copy.lane);
    }
    warp->copy_count = left;
}
