#include "common/pool.h"

#include "common/clock.h"
#include "common/futex.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64, SPINS_BEFORE_YIELD = 256 };
static const double SECONDS_BEFORE_SLEEP = 1e-3;

/* A thread, and the run of tasks that is its own until another thread has finished its run. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int unclaimed;
    int end;
    Pool *pool;
    pthread_t handle; /* the caller, who is member 0, has none */
} Member;

struct Pool {
    /* These and a member's `end` are read only by a thread that has claimed a task, and so cannot change
     * under it. */
    PoolTask *task;
    void *context;

    int capacity, threads; /* wanted, and started */
    bool is_patient;
    _Alignas(CACHE_LINE) atomic_bool stopping;
    _Alignas(CACHE_LINE) atomic_int unfinished;
    atomic_int sleepers;
    atomic_uint finishes; /* what the caller of a patient pool waits on */
    atomic_uint alarm;    /* what sleepers wait on */
    Member members[];
};

static void work(Pool *pool, int thread) {
    int done = 0;
    for (int i = 0; i < pool->capacity; i++) {
        Member *owner = &pool->members[(thread + i) % pool->capacity];
        for (int left = atomic_load(&owner->unclaimed); left > 0;) {
            if (!atomic_compare_exchange_weak(&owner->unclaimed, &left, left - 1))
                continue;
            pool->task(pool->context, owner->end - left, thread);
            done++;
            left = atomic_load(&owner->unclaimed);
        }
    }
    if (done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done && pool->is_patient) {
        atomic_fetch_add(&pool->finishes, 1);
        futex_wake_all(&pool->finishes);
    }
}

static bool has_news(Member *member) {
    return atomic_load(&member->unclaimed) > 0 || atomic_load(&member->pool->stopping);
}

static bool spin_for_news(Member *member) {
    double start = clock_seconds();
    do {
        for (int spin = 0; spin < SPINS_BEFORE_YIELD; spin++) {
            if (has_news(member))
                return true;
            spin_pause();
        }
        sched_yield();
    } while (clock_seconds() - start < SECONDS_BEFORE_SLEEP);
    return false;
}

static void await_news(Member *member) {
    Pool *pool = member->pool;
    if (!pool->is_patient && spin_for_news(member))
        return;
    unsigned seen = atomic_load(&pool->alarm);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!has_news(member))
        futex_wait(&pool->alarm, seen, -1);
    atomic_fetch_sub(&pool->sleepers, 1);
}

static void wake_sleepers(Pool *pool) {
    atomic_fetch_add(&pool->alarm, 1);
    futex_wake_all(&pool->alarm);
}

static void *helper_main(void *argument) {
    Member *member = argument;
    Pool *pool = member->pool;
    while (!atomic_load(&pool->stopping)) {
        work(pool, (int)(member - pool->members));
        await_news(member);
    }
    return NULL;
}

static Pool *create(int threads, bool is_patient, Error *err) {
    size_t bytes = sizeof(Pool) + (size_t)threads * sizeof(Member);
    Pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool) {
        error_no_memory(err);
        return NULL;
    }
    memset(pool, 0, bytes);
    pool->capacity = threads;
    pool->is_patient = is_patient;
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        Member *member = &pool->members[pool->threads];
        member->pool = pool;
        int failure = pthread_create(&member->handle, NULL, helper_main, member);
        if (failure) {
            error_runtime(err, "cannot start %d threads: %s. Lower --threads", threads, strerror(failure));
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

Pool *pool_create(int threads, Error *err) {
    return create(threads, false, err);
}

Pool *pool_create_patient(int threads, Error *err) {
    return create(threads, true, err);
}

void pool_destroy(Pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (int i = 1; i < pool->threads; i++)
        pthread_join(pool->members[i].handle, NULL);
    free(pool);
}

int pool_threads(const Pool *pool) {
    return pool->threads;
}

static void sleep_until_finished(Pool *pool) {
    for (unsigned seen = pool->finishes; atomic_load(&pool->unfinished) > 0; seen = pool->finishes)
        futex_wait(&pool->finishes, seen, -1);
}

void pool_run(Pool *pool, int count, PoolTask *task, void *context) {
    if (count <= 1 || pool->threads == 1) {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (int i = 0, begin = 0; i < pool->threads; i++) {
        Member *member = &pool->members[i];
        member->end = begin + count / pool->threads + (i < count % pool->threads);
        atomic_store_explicit(&member->unclaimed, member->end - begin, memory_order_release);
        begin = member->end;
    }
    /* Unlike a load, this cannot pass the stores above, so a thread that is going to sleep sees one or is
     * seen. */
    if (atomic_fetch_add(&pool->sleepers, 0) > 0)
        wake_sleepers(pool);
    work(pool, 0);
    if (pool->is_patient)
        sleep_until_finished(pool);
    for (unsigned spin = 1; atomic_load(&pool->unfinished) > 0; spin++) {
        spin_pause();
        if (spin % SPINS_BEFORE_YIELD == 0)
            sched_yield();
    }
}
