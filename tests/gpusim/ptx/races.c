#include "tests/gpusim/ptx/races.h"

#include "tests/gpusim/heap.h"
#include "tests/gpusim/ptx/shadow.h"

/* From the top, a stamp is a time, a place in the source, three flags and a thread. A flag says that others,
 * which nothing orders before this thread, have done the same to the byte. The place is then the first one's.
 */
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

/* What the lanes of an instruction do. */
typedef struct {
    Warp *warp;
    const Allocation *allocation; /* NULL in shared memory */
    Shadow *shadow;
    ShadowPage *pages;
    Stamp horizon;
    uint32_t size;
    Use use;
} Visit;

/* One thread's view of the past. Whatever came before `horizon` is ordered before it. */
typedef struct {
    Stamp thread, horizon, block, barrier, met;
} Observer;

/* An atomic that followed a fence. It hands what its block did before to blocks that update the same word. */
typedef struct {
    const uint8_t *word;
    Stamp block, barrier, fence, thread;
    Stamp taken; /* by such an update */
} Release;

static Shadow shared_shadow, global_shadow;
static ShadowPage shared_pages[MAX_SHARED_BYTES / SHADOW_PAGE_BYTES];
static Stamp now, launch_began, block_began, barrier_passed, fence_passed;
static Release *releases;
static size_t release_count;

static Stamp tick(void) {
    return now += TICK;
}

void races_begin_launch(void) {
    launch_began = tick();
    release_count = 0;
    shadow_begin(&global_shadow);
}

void races_begin_block(void) {
    races_pass_barrier();
    block_began = barrier_passed;
    shadow_begin(&shared_shadow);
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

static ALWAYS_INLINE Observer observer(const Warp *warp, unsigned lane, Stamp horizon) {
    return (Observer){warp->first_thread + lane, horizon, block_began, barrier_passed,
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

static int place_of(Stamp stamp) {
    return (int)(stamp % TICK / PLACE) - 1;
}

/* ---- Between blocks ---- */

static void note_update(Observer by, const uint8_t *word) {
    for (Release *release = releases; release < releases + release_count; release++)
        if (release->word == word && release->taken < block_began)
            release->taken = now | by.thread;
    if (fence_passed > block_began)
        APPEND(releases, release_count,
               (Release){word, block_began, barrier_passed, fence_passed, by.thread, .taken = 0});
}

/* Of several blocks that share a stamp only the last is known, and it stands for the others. */
static bool is_handed_over(Observer by, Stamp stamp) {
    static size_t last_found; /* neighbouring bytes tend to have come the same way */
    for (size_t tried = 0; tried < release_count; tried++, last_found++) {
        last_found = last_found < release_count ? last_found : 0;
        const Release *release = &releases[last_found];
        bool covered = stamp >= release->block && stamp < release->fence &&
                       (stamp < release->barrier || (stamp & THREAD_BITS) == release->thread);
        bool taken = release->taken >= block_began && !rivals(by, release->taken);
        if (taken && (covered || stamp >= block_began))
            return true;
    }
    return false;
}

/* ---- Checks ---- */

_Noreturn static void report_race(const Visit *visit, size_t offset, History history, Stamp stamp) {
    const Warp *warp = visit->warp;
    Use use = visit->use;
    static const char *const DID[] = {[WRITES] = "wrote", [READS] = "read", [UPDATES] = "updated"};
    Phrase what = {0}, place = kernel_describe_place(warp->block->launch->kernel, place_of(stamp));
    phrase_add(&what, "%s byte %zu",
               use == USE_UPDATE  ? "updates"
               : use >= USE_WRITE ? "writes"
                                  : "reads",
               offset);
    if (visit->allocation)
        phrase_add(&what, " of the memory from %s", call_describe(visit->allocation->made_by).text);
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
    report(visit->allocation ? FAULT_GLOBAL_RACE : FAULT_SHARED_RACE, "%s at %s", what.text, place.text);
}

static void judge(const Visit *visit, unsigned lane, size_t offset, History history, Stamp stamp) {
    Observer by = observer(visit->warp, lane, visit->horizon);
    Stamp found = rivals(by, stamp);
    visit->warp->lane = (int)lane;
    if (visit->use == USE_READ_ONLY ? stamp >= by.horizon
                                    : found && (found != OTHER_BLOCKS || !is_handed_over(by, stamp)))
        report_race(visit, offset, history, stamp);
}

_Noreturn static void report_unwritten(const Visit *visit, unsigned lane, size_t offset) {
    visit->warp->lane = (int)lane;
    report(FAULT_UNINITIALIZED,
           "no thread has written the %u bytes at byte %zu of shared memory, or not before a barrier",
           visit->size, offset);
}

/* The stamp of a read or an update, which must remember the others that came before it. */
static ALWAYS_INLINE Stamp joined(Observer by, Stamp settled, Stamp old, Stamp own) {
    Stamp others = old < settled ? 0 : rivals(by, old);
    return others ? (own & ~(Stamp)(TICK - PLACE)) | (old & (TICK - PLACE)) | others : own;
}

/* The page of the bytes at `offset`, with records that do not reach past them. */
static ALWAYS_INLINE ShadowPage page_at(Shadow *shadow, ShadowPage *pages, size_t offset, unsigned grain) {
    ShadowPage *page = &pages[offset / SHADOW_PAGE_BYTES];
    if (__builtin_expect(page->era != shadow->era || page->grain > grain, false))
        shadow_refine(shadow, page, grain);
    return *page;
}

/* This is where most of the simulator's time goes, so it is compiled for each use and each kind of memory. */
static ALWAYS_INLINE void visit_lanes(const Visit *visit, Mask mask, const uint64_t offsets[LANES], Use use,
                                      bool is_shared) {
    const Warp *warp = visit->warp;
    Observer by = observer(warp, 0, visit->horizon);
    Stamp settled =
        is_shared ? barrier_passed : launch_began; /* what is older is ordered before every thread */
    Stamp time = use == USE_COPY ? IN_FLIGHT : use == USE_READ_TOGETHER ? barrier_passed : now;
    Stamp unsigned_stamp = time | (Stamp)MIN(warp->current->place + 1, PLACES - 1) * PLACE;
    uint32_t size = visit->size;
    unsigned grain = (unsigned)__builtin_ctz(size), first_thread = warp->first_thread;
#define CHECK(history, stamp)                                                                       \
    if (__builtin_expect((stamp) >= settled, false) && (use == USE_READ_ONLY || rivals(by, stamp))) \
    judge(visit, lane, offset, history, stamp)

    EACH_LANE_OF(mask, lane) {
        size_t offset = offsets[lane], end = offset + size;
        ShadowPage page = page_at(visit->shadow, visit->pages, offset, grain);
        ShadowRecord *record = page.records + (offset % SHADOW_PAGE_BYTES >> page.grain);
        by.thread = first_thread + lane;
        Stamp own = unsigned_stamp | by.thread;
        do {
            CHECK(WRITES, record->written);
            if (use >= USE_UPDATE)
                CHECK(READS, record->read);
            if (use != USE_UPDATE)
                CHECK(UPDATES, record->updated);
            if (is_shared && use < USE_WRITE && !record->written)
                report_unwritten(visit, lane, offsets[lane]);
            if (use >= USE_WRITE)
                record->written = own;
            else if (use == USE_UPDATE)
                record->updated = joined(by, settled, record->updated, own);
            else
                record->read = joined(by, settled, record->read, own);
            record++;
        } while ((offset += (size_t)1 << page.grain) < end);
        if (!is_shared && use == USE_UPDATE)
            note_update(by, visit->allocation->bytes + offsets[lane]);
    }
#undef CHECK
}

static ALWAYS_INLINE void visit_by_use(const Visit *visit, Mask mask, const uint64_t offsets[LANES],
                                       bool is_shared) {
    switch (visit->use) {
    case USE_READ: visit_lanes(visit, mask, offsets, USE_READ, is_shared); break;
    case USE_READ_ONLY: visit_lanes(visit, mask, offsets, USE_READ_ONLY, is_shared); break;
    case USE_READ_TOGETHER: visit_lanes(visit, mask, offsets, USE_READ_TOGETHER, is_shared); break;
    case USE_UPDATE: visit_lanes(visit, mask, offsets, USE_UPDATE, is_shared); break;
    case USE_WRITE: visit_lanes(visit, mask, offsets, USE_WRITE, is_shared); break;
    case USE_COPY: visit_lanes(visit, mask, offsets, USE_COPY, is_shared); break;
    }
}

void races_access_shared(Warp *warp, Mask mask, const uint64_t offsets[LANES], uint32_t size, Use use) {
    visit_by_use(&(Visit){warp, NULL, &shared_shadow, shared_pages, block_began, size, use}, mask, offsets,
                 true);
    if (use != USE_COPY)
        return;
    warp->copies = heap_grow(warp->copies, warp->copy_count, sizeof *warp->copies);
    Copy *copy = &warp->copies[warp->copy_count++];
    copy->lanes = mask;
    copy->size = size;
    EVERY_LANE(lane) {
        copy->offsets[lane] = (uint32_t)offsets[lane];
        copy->groups[lane] = warp->groups[lane];
    }
}

/* Memory that no kernel has written, such as weights, is not followed. */
void races_access_global(Warp *warp, Mask mask, Allocation *allocation, const uint64_t offsets[LANES],
                         uint32_t size, Use use) {
    if (allocation->shadow || use >= USE_UPDATE)
        visit_by_use(
            &(Visit){warp, allocation, &global_shadow, shadow_pages(allocation), launch_began, size, use},
            mask, offsets, false);
}

static void end_copy(const Copy *copy, Mask mask) {
    Stamp time = now;
    EACH_LANE_OF(mask, lane) {
        uint32_t offset = copy->offsets[lane], end = offset + copy->size;
        ShadowPage page = shared_pages[offset / SHADOW_PAGE_BYTES];
        ShadowRecord *record = page.records + (offset % SHADOW_PAGE_BYTES >> page.grain);
        Stamp done = time | (record->written % TICK & ~(Stamp)OTHERS);
        do
            record++->written = done;
        while ((offset += 1u << page.grain) < end);
    }
}

void races_await_copies(Warp *warp, Mask mask, uint32_t spared, bool all) {
    size_t left = 0;
    for (size_t i = 0; i < warp->copy_count; i++) {
        Copy *copy = &warp->copies[i];
        Row is_old;
        EVERY_LANE(lane) is_old.of[lane] = warp->groups[lane] - copy->groups[lane] > spared;
        Mask ended = copy->lanes & mask & (all ? ALL_LANES : row_truth(&is_old));
        end_copy(copy, ended);
        copy->lanes &= ~ended;
        if (copy->lanes && left++ < i)
            warp->copies[left - 1] = *copy;
    }
    warp->copy_count = left;
}
