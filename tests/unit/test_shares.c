/* The order in which waiting jobs are served. */
#include "common/random.h"
#include "coordinator/shares.h"
#include "tests/unit/unit.h"

enum { MOST_JOBS = 300 };

static Shares shares;
static Job jobs[MOST_JOBS];
static int job_count;

static int set_up(void **state) {
    shares_init(&shares);
    job_count = 0;
    return 0;
}

static int tear_down(void **state) {
    for (int i = 0; i < job_count; i++)
        shares_leave(&shares, &jobs[i]);
    assert_int_equal(shares.count + shares.heap_count + (size_t)shares.running, 0);
    shares_free(&shares);
    return 0;
}

static void arrive(Job *job, uint64_t client, int priority) {
    Error err;
    *job = (Job){.sink.client = client, .options.priority = priority};
    assert_ok(shares_join(&shares, job, &err), err);
    shares_set(&shares, job, STANDING_WAITING);
}

/* A job for each letter, which names its client. */
static void add_jobs(const char *clients, int priority) {
    for (; *clients; clients++)
        arrive(&jobs[job_count++], (uint64_t)*clients, priority);
}

static void expect_served(const char *clients) {
    for (; *clients; clients++) {
        Job *job = shares_next(&shares);
        require(job);
        assert_int_equal(job->sink.client, *clients);
        shares_set(&shares, job, STANDING_RUNNING);
    }
}

static void a_newcomer_catches_up_and_then_takes_turns(void **state) {
    add_jobs("aaaaaa", 0);
    expect_served("aaa");
    assert_false(shares_is_underserved(&shares, shares_next(&shares)));
    add_jobs("bbbbb", 0);
    assert_true(shares_is_underserved(&shares, shares_next(&shares)));
    expect_served("bbbababa");
    assert_null(shares_next(&shares));
}

static void a_lower_priority_goes_first_and_then_a_replay(void **state) {
    add_jobs("aab", 0);
    expect_served("aba");
    add_jobs("c", 0);
    add_jobs("d", 1);
    add_jobs("ee", -1);
    jobs[0].first_context = 100;
    shares_put_back(&shares, &jobs[0]);
    expect_served("eeacd");
}

static void jobs_that_are_passed_over_keep_their_places(void **state) {
    add_jobs("aaaa", 0);
    shares_pass_over(&shares, shares_next(&shares));
    shares_pass_over(&shares, shares_next(&shares));
    assert_ptr_equal(shares_next(&shares), &jobs[2]);
    expect_served("a");
    shares_restore(&shares);
    for (const char *order = "013"; *order; order++) {
        assert_ptr_equal(shares_next(&shares), &jobs[*order - '0']);
        expect_served("a");
    }
}

/* The priority, and then the jobs of the same share that run. */
static int rank_of(const Job *job) {
    int rank = job->options.priority * MOST_JOBS;
    for (const Job *other = jobs; other < jobs + job_count; other++)
        rank += other->standing == STANDING_RUNNING && other->sink.client == job->sink.client &&
                other->options.priority == job->options.priority;
    return rank;
}

static void the_next_job_is_always_the_most_deserving(void **state) {
    job_count = 100;
    for (int i = 0; i < job_count; i++)
        arrive(&jobs[i], (uint64_t)i % 20, 0);
    for (uint64_t step = 0; step < 1000; step++) {
        Job *changed = &jobs[random_mix(1, step) % (uint64_t)job_count];
        shares_leave(&shares, changed);
        arrive(changed, random_mix(2, step) % 20, (int)(random_mix(3, step) % 2));
        Job *next = shares_next(&shares);
        require(next && next->standing == STANDING_WAITING);
        int least = rank_of(next);
        for (int i = 0; i < job_count; i++)
            require(jobs[i].standing != STANDING_WAITING || rank_of(&jobs[i]) >= least);
        if (step % 2)
            shares_set(&shares, next, STANDING_RUNNING);
    }
}

#define shares_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        shares_test(a_newcomer_catches_up_and_then_takes_turns),
        shares_test(a_lower_priority_goes_first_and_then_a_replay),
        shares_test(jobs_that_are_passed_over_keep_their_places),
        shares_test(the_next_job_is_always_the_most_deserving),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
