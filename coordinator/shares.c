#include "coordinator/shares.h"

#include "common/random.h"

#include <stdlib.h>

#define NOT_IN_HEAP SIZE_MAX

struct Share {
    uint64_t id;
    int32_t priority;
    int jobs, running;
    uint64_t turn; /* when it was made or last served */
    struct JobQueue waiting;
    size_t place; /* in the heap */
};

void shares_init(Shares *shares) {
    *shares = (Shares){0};
    TAILQ_INIT(&shares->passed);
}

void shares_free(Shares *shares) {
    free(shares->heap);
}

/* ---- The heap ---- */

static bool starts_with_replay(const Share *share) {
    return TAILQ_FIRST(&share->waiting)->first_context != 0;
}

static bool goes_before(const Share *share, const Share *other) {
    if (share->priority != other->priority)
        return share->priority < other->priority;
    if (starts_with_replay(share) != starts_with_replay(other))
        return starts_with_replay(share);
    return share->running != other->running ? share->running < other->running : share->turn < other->turn;
}

static void put(Shares *shares, Share *share, size_t place) {
    shares->heap[place] = share;
    share->place = place;
}

/* Puts `share` in the heap, which has a hole at `place`. */
static void sift(Shares *shares, Share *share, size_t place) {
    Share **heap = shares->heap;
    for (; place > 0 && goes_before(share, heap[(place - 1) / 2]); place = (place - 1) / 2)
        put(shares, heap[(place - 1) / 2], place);
    for (size_t child; (child = 2 * place + 1) < shares->heap_count; place = child) {
        if (child + 1 < shares->heap_count && goes_before(heap[child + 1], heap[child]))
            child++;
        if (!goes_before(heap[child], share))
            break;
        put(shares, heap[child], place);
    }
    put(shares, share, place);
}

/* After any change to a share. */
static void reorder(Shares *shares, Share *share) {
    size_t place = share->place;
    if (!TAILQ_EMPTY(&share->waiting)) {
        sift(shares, share, place == NOT_IN_HEAP ? shares->heap_count++ : place);
    } else if (place != NOT_IN_HEAP) {
        Share *last = shares->heap[--shares->heap_count];
        if (last != share)
            sift(shares, last, place);
        share->place = NOT_IN_HEAP;
    }
}

/* ---- Joining and leaving ---- */

/* The heap has room for every share, so that nothing but joining can fail. */
static bool reserve_place(Shares *shares, Error *err) {
    if (shares->count < shares->heap_capacity)
        return true;
    size_t capacity = 2 * shares->count + 16;
    Share **heap = realloc(shares->heap, capacity * sizeof(Share *));
    if (!heap)
        return error_no_memory(err);
    shares->heap = heap;
    shares->heap_capacity = capacity;
    return true;
}

static Share *add_share(Shares *shares, uint64_t id, int32_t priority, Error *err) {
    Share *share = malloc(sizeof *share);
    if (!share) {
        error_no_memory(err);
        return NULL;
    }
    *share = (Share){.id = id, .priority = priority, .turn = ++shares->turns, .place = NOT_IN_HEAP};
    TAILQ_INIT(&share->waiting);
    if (!reserve_place(shares, err) || !id_map_add(&shares->by_id, share, err)) {
        free(share);
        return NULL;
    }
    shares->count++;
    return share;
}

bool shares_join(Shares *shares, Job *job, Error *err) {
    uint64_t id = random_mix(job->sink.client, (uint32_t)job->options.priority);
    Share *share = id_map_find(&shares->by_id, id);
    job->share = share ? share : add_share(shares, id, job->options.priority, err);
    if (!job->share)
        return false;
    job->share->jobs++;
    job->standing = STANDING_ASIDE;
    return true;
}

void shares_leave(Shares *shares, Job *job) {
    Share *share = job->share;
    if (!share)
        return;
    shares_set(shares, job, STANDING_ASIDE);
    job->share = NULL;
    if (--share->jobs > 0)
        return;
    id_map_remove(&shares->by_id, share->id);
    shares->count--;
    free(share);
}

/* ---- Taking turns ---- */

void shares_set(Shares *shares, Job *job, JobStanding standing) {
    Share *share = job->share;
    if (job->standing == STANDING_WAITING)
        TAILQ_REMOVE(&share->waiting, job, share_link);
    if (standing == STANDING_WAITING)
        TAILQ_INSERT_TAIL(&share->waiting, job, share_link);
    if (standing == STANDING_RUNNING)
        share->turn = ++shares->turns;
    int started = (standing == STANDING_RUNNING) - (job->standing == STANDING_RUNNING);
    share->running += started;
    shares->running += started;
    job->standing = standing;
    reorder(shares, share);
}

void shares_put_back(Shares *shares, Job *job) {
    shares_set(shares, job, STANDING_ASIDE);
    TAILQ_INSERT_HEAD(&job->share->waiting, job, share_link);
    job->standing = STANDING_WAITING;
    reorder(shares, job->share);
}

Job *shares_next(const Shares *shares) {
    return shares->heap_count > 0 ? TAILQ_FIRST(&shares->heap[0]->waiting) : NULL;
}

void shares_pass_over(Shares *shares, Job *job) {
    shares_set(shares, job, STANDING_ASIDE);
    TAILQ_INSERT_HEAD(&shares->passed, job, share_link);
}

void shares_restore(Shares *shares) {
    for (Job *job; (job = TAILQ_FIRST(&shares->passed));) {
        TAILQ_REMOVE(&shares->passed, job, share_link);
        shares_put_back(shares, job);
    }
}

bool shares_is_underserved(const Shares *shares, const Job *job) {
    return (job->share->running + 1) * (int64_t)shares->count <= shares->running;
}
