/* 16-bit floats, the thread pool, and what the host allows. */
#include "common/host/host.h"
#include "common/pool.h"
#include "common/tensor/half.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <unistd.h>

/* From IEEE 754's definition, taking the exponent past the largest to be finite too. */
static float fp16_value(int bits) {
    int exponent = bits >> 10, fraction = bits & 0x3ff;
    return exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
}

static void every_half_converts_and_rounds_to_nearest_even(void **state) {
    (void)state;
    for (int bits = 0; bits < 0x7c00; bits++) {
        float value = fp16_value(bits), middle = (value + fp16_value(bits + 1)) / 2;
        assert_true(fp16_to_float(bits) == value && fp16_to_float(bits | 0x8000) == -value);
        assert_int_equal(fp16_from_float(-value), bits | 0x8000);
        assert_int_equal(fp16_from_float(nextafterf(middle, 0)), bits);
        assert_int_equal(fp16_from_float(middle), bits + bits % 2);
        assert_int_equal(fp16_from_float(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_true(isinf(fp16_to_float(fp16_from_float(1e9f))) && isnan(fp16_to_float(fp16_from_float(NAN))));
    assert_true(bf16_to_float(bf16_from_float(257)) == 256 && bf16_to_float(bf16_from_float(259)) == 260);
}

static void count_task(void *counts, int task, int thread) {
    ((int *)counts)[task] += thread < 3;
}

static void a_pool_runs_every_task_once_awake_or_asleep(void **state) {
    (void)state;
    Error err;
    Pool *pool = pool_create(3, &err);
    assert_ok(pool, err);
    for (int job = 0; job < 5000; job++) {
        int counts[41] = {0};
        if (job % 1000 == 0)
            usleep(5000);
        pool_run(pool, job % 41, count_task, counts);
        for (int task = 0; task < 41; task++)
            assert_int_equal(counts[task], task < job % 41);
    }
    pool_destroy(pool);
}

static void cgroups_of_both_versions_limit_cores_and_memory(void **state) {
    (void)state;
    assert_int_equal(host_free_memory(FIXTURES "/hosts/plain"), 8 * GIB);
    assert_int_equal(host_free_memory(FIXTURES "/hosts/cgroup1"), 1000 - 700 + 50 + 100);
    assert_int_equal(host_free_memory(FIXTURES "/hosts/cgroup2"), 5000 - 3000 + 20 + 400);
    assert_int_equal(host_usable_cores(FIXTURES "/hosts/cgroup1"), 1);
    assert_int_equal(host_usable_cores(FIXTURES "/hosts/cgroup2"), 1);
}

static void a_programs_memory_is_summed_over_its_processes(void **state) {
    (void)state;
    assert_int_equal(host_memory_held_by(FIXTURES "/hosts/plain", "llm-worker"), (300 + 40) * KIB);
    assert_int_equal(host_memory_held_by(FIXTURES "/hosts/cgroup1", "llm-worker"), 0);
}

static void crowding_counts_the_other_threads_that_want_a_processor(void **state) {
    (void)state;
    assert_true(host_crowding(FIXTURES "/hosts/plain") == 4096.0 / (double)sysconf(_SC_NPROCESSORS_ONLN));
    assert_true(host_crowding(FIXTURES "/hosts/cgroup1") == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_converts_and_rounds_to_nearest_even),
        cmocka_unit_test(a_pool_runs_every_task_once_awake_or_asleep),
        cmocka_unit_test(cgroups_of_both_versions_limit_cores_and_memory),
        cmocka_unit_test(a_programs_memory_is_summed_over_its_processes),
        cmocka_unit_test(crowding_counts_the_other_threads_that_want_a_processor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
