/* What the machine can do at best: read memory, and multiply and add in fp32 and in int8. Prints JSON.
 * Usage: bench-limits [THREADS [avx2]] */
#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__x86_64__)
#include <immintrin.h>

#define MEMORY_BYTES (1024 * MIB)
#define EACH_SUM _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++)
#define KEEP(value) \
    __asm__ volatile("" : "+v"(value)) /* the compiler must make it, and then forgets what it is */

enum { SUMS = 12, STEPS = 4000000, LINE = 64, AHEAD = 768, FAR_AHEAD = 4096 };
static const double SECONDS_A_LIMIT = 0.6;

typedef struct {
    const char *data;
    size_t stream_bytes; /* not a power of two, which would put all streams in one set of the cache */
    size_t streams;      /* for each thread */
    bool in_two_steps;   /* lines are fetched to L2 first, as the AVX-512 kernels do */
} Reading;

/* One word of a line brings in all of it. */
static void read_streams(void *context, int task, int thread) {
    (void)thread;
    Reading reading = *(const Reading *)context;
    const char *first = reading.data + (size_t)task * reading.streams * reading.stream_bytes;
    for (const char *at = first; at < first + reading.stream_bytes; at += LINE) {
        for (size_t stream = 0; stream < reading.streams; stream++) {
            __builtin_prefetch(at + stream * reading.stream_bytes + AHEAD);
            if (reading.in_two_steps)
                __builtin_prefetch(at + stream * reading.stream_bytes + FAR_AHEAD, 0, 2);
            (void)*(const volatile uint64_t *)(at + stream * reading.stream_bytes);
        }
    }
}

/* Defines a task that repeats `step` on independent sums. */
#define PEAK(name, features, Vector, step)                                                    \
    __attribute__((target(features))) static void name(void *context, int task, int thread) { \
        (void)context, (void)task, (void)thread;                                              \
        Vector sums[SUMS] = {{0}}, x = {0}, y = {0};                                          \
        KEEP(y);                                                                              \
        for (int turn = 0; turn < STEPS; turn++) {                                            \
            EACH_SUM {                                                                        \
                KEEP(x);                                                                      \
                sums[i] = step;                                                               \
                KEEP(sums[i]);                                                                \
            }                                                                                 \
        }                                                                                     \
    }
PEAK(fp32_avx2, "avx2,fma", __m256, _mm256_fmadd_ps(x, y, sums[i]))
PEAK(fp32_avx512, "avx512f", __m512, _mm512_fmadd_ps(x, y, sums[i]))
PEAK(int8_avx2, "avx2", __m256i, _mm256_add_epi32(sums[i], _mm256_madd_epi16(_mm256_maddubs_epi16(x, y), y)))
PEAK(int8_avx512, "avx512f,avx512vnni", __m512i, _mm512_dpbusd_epi32(sums[i], x, y))

/* Billions a second in the best run, where each thread does `amount`. */
static double best_rate(Pool *pool, PoolTask *task, void *context, double amount) {
    double least = 1e9;
    for (double end = clock_seconds() + SECONDS_A_LIMIT, start; (start = clock_seconds()) < end;) {
        pool_run(pool, pool_threads(pool), task, context);
        double seconds = clock_seconds() - start;
        least = MIN(least, seconds);
    }
    return 1e-9 * amount * pool_threads(pool) / least;
}

static bool measure(Pool *pool, bool only_avx2, Error *err) {
    if (!__builtin_cpu_supports("avx2"))
        return error_input(err, "this needs AVX2");
    char *data = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_no_memory(err);
    madvise(data, MEMORY_BYTES, MADV_HUGEPAGE);
    memset(data, 1, MEMORY_BYTES);
    double read = 0;
    static const Reading WAYS[] = {
        {.streams = 1}, {.streams = 2}, {.streams = 4}, {.streams = 8}, {.streams = 4, .in_two_steps = true}};
    for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
        size_t streams = WAYS[i].streams;
        Reading reading = {data, MEMORY_BYTES / (size_t)pool_threads(pool) / streams - 5 * LINE, streams,
                           WAYS[i].in_two_steps};
        double rate = best_rate(pool, read_streams, &reading, (double)(reading.stream_bytes * streams));
        read = MAX(read, rate);
    }
    munmap(data, MEMORY_BYTES);
    bool wide = !only_avx2 && __builtin_cpu_supports("avx512vnni");
    double operations = 2.0 * STEPS * SUMS * (wide ? 64 : 32); /* on bytes */
    printf("{\"isa\": \"%s\", \"read_gb_per_s\": %.1f, \"fp32_gop_per_s\": %.1f, \"int8_gop_per_s\": %.1f}\n",
           wide ? "avx512" : "avx2", read,
           best_rate(pool, wide ? fp32_avx512 : fp32_avx2, NULL, operations / 4),
           best_rate(pool, wide ? int8_avx512 : int8_avx2, NULL, operations));
    return true;
}
#else
static bool measure(Pool *pool, bool only_avx2, Error *err) {
    (void)pool, (void)only_avx2;
    return error_input(err, "this measures only x86-64 processors");
}
#endif

int main(int argc, char **argv) {
    log_set_program("bench-limits");
    Error err;
    long threads = argc > 1 ? strtol(argv[1], NULL, 10) : 2;
    Pool *pool = pool_create((int)MIN(MAX(threads, 1), 1024), &err);
    bool ok = pool && measure(pool, argc > 2 && strcmp(argv[2], "avx2") == 0, &err);
    pool_destroy(pool);
    return ok ? 0 : log_failure(&err);
}
