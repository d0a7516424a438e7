#include "tests/gpusim/ptx/races.h"

#include "tests/gpusim/heap.h"

/* From the top, a stamp is a time, a place in the source, three flags and a thread. A flag says that others,
 * which nothing orders before this thread, have done the same to the byte. The place is then the first one's.
 */
typedef uint64_t Stamp;

enum {
    THREAD_BITS = MAX_THREADS - 1,
    OTHER_LANES = MAX_THREADS,
    OTHER_WARPS = 2 * MAX_THREADS,
    OTHER_BLOCKS = 4 * MAX_THREADS,
    OTHERS = OTHER_LANES | OTHER_WARPS | OTHER_BLOCKS,
    PLACE = 8 * MAX_THREADS,
    PLACES = 1 << 16,
    TICK = PLACES * PLACE,
};
#define IN_FLIGHT (~(Stamp)0 / TICK * TICK | OTHER_WARPS)

typedef enum { WRITES, READS, UPDATES } History;

/* The stamps of some bytes. Those of the next History lie `pitch` further on. */
typedef struct {
    Stamp *stamps;
    size_t pitch, offset;
    uint32_t size;
    const Allocation *allocation; /* NULL in shared memory */
} Span;

/* One thread's view of the past. Whatever came before `horizon` is ordered before it. */
typedef struct {
    Stamp thread, horizon, block, barrier, met;
} Observer;

/* An atomic that followed a fence. It hands what its block did before to blocks that update the same word. */
typedef struct {
    const Stamp *word;
    Stamp block, barrier, fence, thread;
    Stamp taken; /* by such an update */
} Release;

static Stamp shared_stamps[HISTORIES * MAX_SHARED_BYTES];
static Stamp now, launch_began, block_began, barrier_passed, fence_passed, last_update;
static Release *releases;
static size_t release_count;

static Stamp tick(void) {
    return now += TICK;
}

void races_begin_launch(void) {
    launch_began = tick();
    release_count = 0;
}

void races_begin_block(void) {
    races_pass_barrier();
    block_began = barrier_passed;
}

/* The second tick leaves a time that is after the barrier, but before anything that a warp does next. */
void races_pass_barrier(void) {
    barrier_passed = tick();
    tick();
}

void races_meet_lanes(Warp *warp) {
    warp->met = tick();
}

void races_pass_fence(void) {
    fence_passed = tick();
}

static ALWAYS_INLINE Observer observer(const Warp *warp, Stamp horizon) {
    return (Observer){warp->first_thread + (unsigned)warp->lane, horizon, block_began, barrier_passed,
                      MAX(warp->met, barrier_passed + TICK)};
}

/* The flags of those behind the stamp that are not ordered before the observer. */
static ALWAYS_INLINE Stamp rivals(Observer by, Stamp stamp) {
    Stamp difference = stamp ^ by.thread;
    bool blocks = (stamp >= by.horizon) & ((stamp < by.block) | ((stamp & OTHER_BLOCKS) != 0));
    bool warps = (stamp >= by.barrier) & ((difference & ((THREAD_BITS & -LANES) | OTHER_WARPS)) != 0);
    bool lanes = (stamp >= by.met) & ((difference & (THREAD_BITS | OTHER_LANES)) != 0);
    return (blocks ? OTHER_BLOCKS : 0u) | (warps ? OTHER_WARPS : 0u) | (lanes ? OTHER_LANES : 0u);
}

static ALWAYS_INLINE Stamp *stamps_of(Span span, History history) {
    return span.stamps + history * span.pitch + span.offset;
}

static int place_of(Stamp stamp) {
    return (int)(stamp % TICK / PLACE) - 1;
}

/* ---- Between blocks ---- */

static void note_update(Observer by, const Stamp *word) {
    for (Release *release = releases; release < releases + release_count; release++)
        if (release->word == word && release->taken < block_began)
            release->taken = now | by.thread;
    if (fence_passed > block_began)
        APPEND(releases, release_count,
               (Release){word, block_began, barrier_passed, fence_passed, by.thread, .taken = 0});
}

/* Of several blocks that share a stamp only the last is known, and it stands for the others. */
static bool is_handed_over(Observer by, Stamp stamp) {
    for (const Release *release = releases; release < releases + release_count; release++) {
        bool covered = stamp >= release->block && stamp < release->fence &&
                       (stamp < release->barrier || (stamp & THREAD_BITS) == release->thread);
        bool taken = release->taken >= block_began && !rivals(by, release->taken);
        if (taken && (covered || stamp >= block_began))
            return true;
    }
    return false;
}

/* ---- Checks ---- */

_Noreturn static void report_race(const Warp *warp, Span span, History history, Stamp stamp, Use use) {
    static const char *const DID[] = {[WRITES] = "wrote", [READS] = "read", [UPDATES] = "updated"};
    Phrase what = {0}, place = kernel_describe_place(warp->block->launch->kernel, place_of(stamp));
    phrase_add(&what, "%s byte %zu",
               use == USE_UPDATE  ? "updates"
               : use >= USE_WRITE ? "writes"
                                  : "reads",
               span.offset);
    if (span.allocation)
        phrase_add(&what, " of the memory from %s", call_describe(span.allocation->made_by).text);
    if (stamp >= IN_FLIGHT)
        phrase_add(&what, " before the wait for the cp.async");
    else if (use == USE_READ_ONLY)
        phrase_add(&what, " through the read-only cache, though this launch %s it", DID[history]);
    else if (stamp < block_began || stamp & OTHER_BLOCKS)
        phrase_add(&what, ", which another block %s with no fence and atomic since,", DID[history]);
    else if (stamp & OTHERS)
        phrase_add(&what, ", which several threads %s with no barrier since, the first", DID[history]);
    else
        phrase_add(&what, ", which thread %u %s with no barrier since,", (unsigned)stamp & THREAD_BITS,
                   DID[history]);
    report(span.allocation ? FAULT_GLOBAL_RACE : FAULT_SHARED_RACE, "%s at %s", what.text, place.text);
}

static void judge_rivals(const Warp *warp, Span span, History history, Stamp horizon, Use use) {
    Observer by = observer(warp, horizon);
    Stamp cleared = 0;
    for (size_t end = span.offset + span.size; span.offset < end; span.offset++) {
        Stamp stamp = *stamps_of(span, history), found = rivals(by, stamp);
        bool races = use == USE_READ_ONLY
                         ? stamp >= horizon
                         : found && stamp != cleared && (found != OTHER_BLOCKS || !is_handed_over(by, stamp));
        if (races)
            report_race(warp, span, history, stamp, use);
        cleared = stamp;
    }
}

static ALWAYS_INLINE void check(const Warp *warp, Span span, History history, Observer by, Use use) {
    const Stamp *stamps = stamps_of(span, history);
    Stamp found = 0, newest = 0;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < span.size; i++) {
        found |= rivals(by, stamps[i]);
        newest = MAX(newest, stamps[i]);
    }
    if (found || (use == USE_READ_ONLY && newest >= by.horizon))
        judge_rivals(warp, span, history, by.horizon, use);
}

static ALWAYS_INLINE void check_and_record(const Warp *warp, Span span, Observer by, Use use) {
    check(warp, span, WRITES, by, use);
    if (use >= USE_UPDATE)
        check(warp, span, READS, by, use);
    if (use != USE_UPDATE && last_update >= by.horizon)
        check(warp, span, UPDATES, by, use);
    if (use == USE_UPDATE)
        last_update = now;

    Stamp time = use == USE_COPY ? IN_FLIGHT : use == USE_READ_TOGETHER ? barrier_passed : now;
    Stamp place = (Stamp)MIN(warp->current->place + 1, PLACES - 1) * PLACE;
    Stamp *stamps = stamps_of(span, use >= USE_WRITE ? WRITES : use == USE_UPDATE ? UPDATES : READS);
    Stamp inherited = use >= USE_WRITE ? 0 : OTHERS;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < span.size; i++) {
        Stamp others = rivals(by, stamps[i]) & inherited;
        stamps[i] = time | (others ? stamps[i] & (TICK - PLACE) : place) | others | by.thread;
    }
}

/* The common sizes get loops of a known length. */
static ALWAYS_INLINE void access_span(const Warp *warp, Span span, Observer by, Use use) {
    if (span.size == 16)
        check_and_record(warp, (Span){span.stamps, span.pitch, span.offset, 16, span.allocation}, by, use);
    else if (span.size == 4)
        check_and_record(warp, (Span){span.stamps, span.pitch, span.offset, 4, span.allocation}, by, use);
    else
        check_and_record(warp, span, by, use);
}

void races_access_shared(Warp *warp, uint32_t offset, uint32_t size, Use use) {
    Span span = {shared_stamps, MAX_SHARED_BYTES, offset, size, NULL};
    access_span(warp, span, observer(warp, block_began), use);
    Stamp oldest = IN_FLIGHT;
    for (uint32_t i = 0; i < size; i++)
        oldest = MIN(oldest, stamps_of(span, WRITES)[i]);
    if (oldest < block_began)
        report(FAULT_UNINITIALIZED,
               "no thread has written the %u bytes at byte %u of shared memory, or not before a barrier",
               size, offset);
    if (use == USE_COPY)
        APPEND(warp->copies, warp->copy_count,
               (Copy){offset, size, (unsigned)warp->lane, warp->groups[warp->lane]});
}

/* Memory that no kernel has written, such as weights, is not followed. */
void races_access_global(Warp *warp, Allocation *allocation, size_t offset, uint32_t size, Use use) {
    if (!allocation->stamps && use < USE_UPDATE)
        return;
    Span span = {memory_stamps(allocation), allocation->size, offset, size, allocation};
    Observer by = observer(warp, launch_began);
    access_span(warp, span, by, use);
    if (use == USE_UPDATE)
        note_update(by, stamps_of(span, UPDATES));
}

void races_await_copies(Warp *warp, Mask mask, uint32_t spared, bool all) {
    size_t left = 0;
    for (size_t i = 0; i < warp->copy_count; i++) {
        Copy copy = warp->copies[i];
        if (!(mask >> copy.lane & 1) || (!all && warp->groups[copy.lane] - copy.group <= spared)) {
            warp->copies[left++] = copy;
            continue;
        }
        Stamp *stamps = shared_stamps + copy.offset, done = now | (stamps[0] % TICK & ~(Stamp)OTHERS);
        for (uint32_t byte = 0; byte < copy.size; byte++)
            stamps[byte] = done;
    }
    warp->copy_count = left;
}
