#include "common/pool.h"

#include "common/clock.h"
#include "common/futex.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { SPINS_BEFORE_YIELD = 256 };
static const double SECONDS_BEFORE_SLEEP = 1e-3;

typedef struct {
    Pool *pool;
    pthread_t handle;
    int number;
} Helper;

struct Pool {
    /* Read only by a thread that has claimed a task, and so cannot change under it. */
    PoolTask *task;
    void *context;
    int count;

    atomic_int unclaimed, unfinished;
    atomic_int sleepers;
    atomic_uint alarm; /* what sleepers wait on */
    atomic_bool stopping;

    int helper_count;
    Helper helpers[];
};

static void work(Pool *pool, int thread) {
    int left = atomic_load(&pool->unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->task(pool->context, pool->count - left, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
        left = atomic_load(&pool->unclaimed);
    }
}

static bool has_news(Pool *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->stopping);
}

static void await_news(Pool *pool) {
    double start = clock_seconds();
    do {
        for (int spin = 0; spin < SPINS_BEFORE_YIELD; spin++) {
            if (has_news(pool))
                return;
            spin_pause();
        }
        sched_yield();
    } while (clock_seconds() - start < SECONDS_BEFORE_SLEEP);

    unsigned seen = atomic_load(&pool->alarm);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!has_news(pool))
        futex_wait(&pool->alarm, seen, -1);
    atomic_fetch_sub(&pool->sleepers, 1);
}

static void wake_sleepers(Pool *pool) {
    if (atomic_load(&pool->sleepers) > 0) {
        atomic_fetch_add(&pool->alarm, 1);
        futex_wake_all(&pool->alarm);
    }
}

static void *helper_main(void *argument) {
    const Helper *helper = argument;
    while (!atomic_load(&helper->pool->stopping)) {
        work(helper->pool, helper->number);
        await_news(helper->pool);
    }
    return NULL;
}

Pool *pool_create(int threads, Error *err) {
    Pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(Helper));
    if (!pool) {
        error_no_memory(err);
        return NULL;
    }
    for (; pool->helper_count < threads - 1; pool->helper_count++) {
        Helper *helper = &pool->helpers[pool->helper_count];
        *helper = (Helper){.pool = pool, .number = pool->helper_count + 1};
        int failure = pthread_create(&helper->handle, NULL, helper_main, helper);
        if (failure) {
            error_runtime(err, "cannot start %d threads: %s. Lower --threads", threads, strerror(failure));
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_destroy(Pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].handle, NULL);
    free(pool);
}

int pool_threads(const Pool *pool) {
    return pool->helper_count + 1;
}

void pool_run(Pool *pool, int count, PoolTask *task, void *context) {
    if (count == 1 || pool->helper_count == 0) {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    wake_sleepers(pool);
    work(pool, 0);
    for (unsigned spin = 1; atomic_load(&pool->unfinished) > 0; spin++) {
        spin_pause();
        if (spin % SPINS_BEFORE_YIELD == 0)
            sched_yield();
    }
}
