#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "common/clock.h"

#include <math.h>
#include <stdlib.h>

#define COUNT(member, low, high, value)                                                                      \
    OPTION_FIELD(BenchOptions, member), .kind = OPTION_INT, .min = (low), .max = (high), .initial = (value), \
                                        .placeholder = "N"

enum {
    MAX_TOKENS = 1 << 24,
    MAX_CONCURRENCY = 1024,
    MAX_REPEAT = 100,
    WARM_UP_PROMPT = 16,
    WARM_UP_ANSWER = 2
};

typedef struct {
    int prompt_tokens, new_tokens, concurrency, repeat;
    bool json;
} BenchOptions;

static const Option OPTIONS[] = {
    {.name = "prompt-tokens", COUNT(prompt_tokens, 1, MAX_TOKENS, "128"), .help = "tokens in each prompt"},
    {.name = "new-tokens", COUNT(new_tokens, 1, MAX_TOKENS, "64"), .help = "tokens in each answer"},
    {.name = "concurrency", COUNT(concurrency, 1, MAX_CONCURRENCY, "1"), .help = "requests sent together"},
    {.name = "repeat",
     COUNT(repeat, 1, MAX_REPEAT, "1"),
     .help = "rounds to take the median of, after a short one to warm up"},
    OPTION_JSON(BenchOptions),
};

typedef enum { PREFILL_RATE, DECODE_RATE, FIRST_TOKEN_MS, METRIC_COUNT } Metric;

static const char *const METRIC_KEYS[METRIC_COUNT] = {"prefill_tokens_per_s", "decode_tokens_per_s",
                                                      "ttft_ms"};

typedef struct {
    double values[METRIC_COUNT];
} Round;

/* When a request's tokens arrived, in seconds since its round began. */
typedef struct {
    double first, last;
    int tokens;
} Timing;

typedef struct {
    const BenchOptions *options;
    CliSession session;
    unsigned short random_state[3];
    Timing timings[MAX_CONCURRENCY];
    Round rounds[MAX_REPEAT];
} Bench;

static bool check_limits(const BenchOptions *options, const LlmReplica *replica, Error *err) {
    if (options->prompt_tokens + options->new_tokens > replica->max_context)
        return error_input(err, "--prompt-tokens %d and --new-tokens %d exceed the context of %d. Lower them",
                           options->prompt_tokens, options->new_tokens, replica->max_context);
    /* Rates are summed over requests, which holds only if they all run at once. */
    if (options->concurrency > replica->max_requests)
        return error_input(
            err, "--concurrency is %d, but the replica runs %d requests at once. Raise --max-requests",
            options->concurrency, replica->max_requests);
    return true;
}

static bool submit_round(Bench *bench, const BenchOptions *options, Error *err) {
    int32_t *ids = calloc((size_t)options->prompt_tokens, sizeof *ids);
    bool ok = ids || error_no_memory(err);
    int vocabulary = bench->session.replica->vocabulary;
    for (int i = 0; ok && i < options->concurrency; i++) {
        for (int at = 0; at < options->prompt_tokens; at++)
            ids[at] = (int32_t)(nrand48(bench->random_state) % vocabulary);
        bench->timings[i] = (Timing){0};
        LlmRequest request = LLM_REQUEST_INIT;
        request.user = &bench->timings[i];
        request.prompt_ids = ids;
        request.prompt_id_count = (size_t)options->prompt_tokens;
        request.max_tokens = options->new_tokens;
        request.ignore_eos = request.no_cache = true;
        ok = session_submit(&bench->session, &request, err);
    }
    free(ids);
    return ok;
}

static Round summarize_round(const Bench *bench) {
    int count = bench->options->concurrency;
    double prefill_end = 0;
    Round round = {{0}};
    for (const Timing *timing = bench->timings; timing < bench->timings + count; timing++) {
        prefill_end = MAX(prefill_end, timing->first);
        round.values[DECODE_RATE] +=
            timing->tokens > 1 ? (timing->tokens - 1) / (timing->last - timing->first) : NAN;
        round.values[FIRST_TOKEN_MS] += 1000 * timing->first / count;
    }
    round.values[PREFILL_RATE] = (double)count * bench->options->prompt_tokens / prefill_end;
    return round;
}

static bool run_round(Bench *bench, const BenchOptions *options, Round *out, Error *err) {
    double start = clock_seconds();
    if (!submit_round(bench, options, err))
        return false;
    while (llm_in_flight(bench->session.client) > 0) {
        const LlmEvent *event = session_next(&bench->session, err);
        if (!event)
            return false;
        if (event->kind == LLM_EVENT_FAILED)
            return session_error(event->error, err);
        if (event->kind == LLM_EVENT_TOKEN) {
            Timing *timing = event->user;
            timing->last = clock_seconds() - start;
            if (timing->tokens++ == 0)
                timing->first = timing->last;
        }
    }
    *out = summarize_round(bench);
    return true;
}

static bool run_rounds(Bench *bench, Error *err) {
    const BenchOptions *options = bench->options;
    BenchOptions brief = {MIN(options->prompt_tokens, WARM_UP_PROMPT),
                          MIN(options->new_tokens, WARM_UP_ANSWER), .concurrency = 1};
    bool ok = run_round(bench, &brief, &(Round){{0}}, err);
    for (int i = 0; ok && i < options->repeat; i++) {
        progress_show("measuring", (double)i / options->repeat);
        ok = run_round(bench, options, &bench->rounds[i], err);
    }
    progress_clear();
    return ok;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static Round median_round(const Bench *bench) {
    int count = bench->options->repeat;
    Round median;
    for (Metric metric = 0; metric < METRIC_COUNT; metric++) {
        double sorted[MAX_REPEAT] = {0};
        for (int i = 0; i < count; i++)
            sorted[i] = bench->rounds[i].values[metric];
        qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
        median.values[metric] = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
    }
    return median;
}

static json_t *describe_round(Round round) {
    json_t *object = json_object();
    for (Metric metric = 0; metric < METRIC_COUNT; metric++)
        output_set(&object, METRIC_KEYS[metric], output_number(round.values[metric]));
    return object;
}

static bool print_results(const Bench *bench, Error *err) {
    const BenchOptions *options = bench->options;
    Round median = median_round(bench);
    if (options->json) {
        json_t *result = describe_round(median), *rounds = json_array();
        for (int i = 0; i < options->repeat; i++)
            output_append(&rounds, describe_round(bench->rounds[i]));
        output_set(&result, "rounds", rounds);
        return output_json(result, err);
    }
    printf("prefill      %10.1f tokens/s\n", median.values[PREFILL_RATE]);
    if (options->new_tokens > 1)
        printf("decode       %10.1f tokens/s\n", median.values[DECODE_RATE]);
    printf("first token  %10.1f ms\n", median.values[FIRST_TOKEN_MS]);
    return output_flush(err);
}

static bool run_bench(const Settings *settings, const void *options, Error *err) {
    Bench bench = {.options = options};
    bool ok = session_start(&bench.session, settings, CLUSTER_PRIVATE, err) &&
              check_limits(options, bench.session.replica, err) && run_rounds(&bench, err) &&
              print_results(&bench, err);
    session_close(&bench.session);
    return ok;
}

const Command BENCH_COMMAND = {
    .name = "bench",
    .brief = "measure prefill and decode speed",
    .usage =
        {.name = "llm-cluster bench",
         .summary = "Starts a private cluster and times random prompts through its coordinator.",
         .example =
             "llm-cluster bench /models/bloom --dtype int8 --prompt-tokens 512 --concurrency 8 --repeat 3",
         .settings = SETTINGS_OF_LAUNCH,
         .options = OPTIONS,
         .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(BenchOptions),
    .run = run_bench,
};
