#include "cli/bench_round.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "proto/wire.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>

#define COUNT(member, low, high, value)                                                                      \
    OPTION_FIELD(BenchOptions, member), .kind = OPTION_INT, .min = (low), .max = (high), .initial = (value), \
                                        .placeholder = "N"
#define GIVEN(member) .given_offset = offsetof(BenchOptions, given.member)

enum { MAX_TOKENS = 1 << 24, MAX_REPEAT = 100, WARM_UP_PROMPT = 16, WARM_UP_ANSWER = 2, MOST_BEATS = 20 };

typedef struct {
    const char *input;
    int prompt_tokens, new_tokens, concurrency, repeat;
    bool json;
    struct {
        bool prompt_tokens, new_tokens;
    } given;
} BenchOptions;

static const Option OPTIONS[] = {
    {.name = "input",
     OPTION_FIELD(BenchOptions, input),
     .kind = OPTION_BORROWED,
     .placeholder = "FILE",
     .help = "real requests, as `run` takes them, in place of random prompts; - is stdin"},
    {.name = "prompt-tokens",
     COUNT(prompt_tokens, 1, MAX_TOKENS, "128"),
     GIVEN(prompt_tokens),
     .help = "tokens in each random prompt"},
    {.name = "new-tokens",
     COUNT(new_tokens, 1, MAX_TOKENS, "64"),
     GIVEN(new_tokens),
     .help = "tokens in each answer; if given with --input, the most where a line sets none"},
    {.name = "concurrency",
     COUNT(concurrency, 1, MAX_BENCH_CONCURRENCY, "1"),
     .help = "requests sent together"},
    {.name = "repeat",
     COUNT(repeat, 1, MAX_REPEAT, "1"),
     .help = "rounds to take the median of, after a short one to warm up"},
    OPTION_JSON(BenchOptions),
};

static const char *const FIGURE_KEYS[ROUND_FIGURE_COUNT] = {"prefill_tokens_per_s", "decode_tokens_per_s",
                                                            "ttft_ms", "answer_tokens_per_s"};

typedef struct {
    const BenchOptions *options;
    BenchInput input;
    CliSession session;
    BenchRound rounds[MAX_REPEAT];
    uint64_t answer_tokens, draft_tokens, accepted_tokens; /* in all rounds */
} Bench;

static bool read_input(Bench *bench, Error *err) {
    const BenchOptions *options = bench->options;
    if (!options->input)
        return true;
    if (options->given.prompt_tokens)
        return error_input(err, "--prompt-tokens is for random prompts. Give it or --input, not both");
    int max_tokens = options->given.new_tokens ? options->new_tokens : LLM_REST_OF_CONTEXT;
    return bench_input_read(options->input, max_tokens, &bench->input, err);
}

static bool check_limits(const BenchOptions *options, const LlmReplica *replica, Error *err) {
    if (!options->input && options->prompt_tokens + options->new_tokens > replica->max_context)
        return error_input(err, "--prompt-tokens %d and --new-tokens %d exceed the context of %d. Lower them",
                           options->prompt_tokens, options->new_tokens, replica->max_context);
    /* Rates are summed over requests, which holds only if they all run at once. */
    if (options->concurrency > replica->max_requests)
        return error_input(
            err, "--concurrency is %d, but the replica runs %d requests at once. Raise --max-requests",
            options->concurrency, replica->max_requests);
    return true;
}

static bool run_rounds(Bench *bench, Error *err) {
    const BenchOptions *options = bench->options;
    Workload work = {options->input ? &bench->input : NULL, options->prompt_tokens, options->new_tokens,
                     options->concurrency};
    int room = MAX(bench->session.replica->max_context - WARM_UP_ANSWER, 1);
    Workload brief = {.prompt_tokens = MIN(work.prompt_tokens, MIN(WARM_UP_PROMPT, room)),
                      .new_tokens = MIN(work.new_tokens, WARM_UP_ANSWER),
                      .concurrency = 1};
    unsigned short random_state[3] = {0};
    bool ok = bench_round_run(&bench->session, brief, random_state, &(BenchRound){0}, err);
    for (int i = 0; ok && i < options->repeat; i++) {
        progress_show("measuring", (double)i / options->repeat);
        ok = bench_round_run(&bench->session, work, random_state, &bench->rounds[i], err);
        bench->answer_tokens += bench->rounds[i].answer_tokens;
    }
    progress_clear();
    return ok;
}

/* The counts come with the replicas' reports, and are final once none has a page in use. The warm-up's answer
 * is too short to add to them. */
static bool count_drafts(Bench *bench, Error *err) {
    bool is_complete = false;
    for (int beat = 0; !is_complete && beat <= MOST_BEATS; beat++) {
        if (beat > 0)
            poll(NULL, 0, (int)(1000 * WIRE_BEAT_SECONDS));
        LlmError cause;
        LlmStatus *status = llm_status(bench->session.client, &cause);
        if (!status)
            return session_error(&cause, err);
        is_complete = true;
        for (int i = 0; i < status->replica_count; i++)
            is_complete = is_complete && status->replicas[i]->kv_pages_used == 0;
        bench->draft_tokens = status->draft_tokens;
        bench->accepted_tokens = status->accepted_tokens;
        llm_status_free(status);
    }
    return is_complete || error_runtime(err, "a replica has not reported its count of drafts. Try again");
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static BenchRound median_round(const Bench *bench) {
    int count = bench->options->repeat;
    BenchRound median = {0};
    for (RoundFigure figure = 0; figure < ROUND_FIGURE_COUNT; figure++) {
        double sorted[MAX_REPEAT] = {0};
        for (int i = 0; i < count; i++)
            sorted[i] = bench->rounds[i].figures[figure];
        qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
        median.figures[figure] = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
    }
    return median;
}

static json_t *describe_figures(const BenchRound *round) {
    json_t *object = json_object();
    for (RoundFigure figure = 0; figure < ROUND_FIGURE_COUNT; figure++)
        output_set(&object, FIGURE_KEYS[figure], output_number(round->figures[figure]));
    return object;
}

static bool print_json(const Bench *bench, const BenchRound *median, Error *err) {
    json_t *result = describe_figures(median), *rounds = json_array();
    for (const BenchRound *round = bench->rounds; round < bench->rounds + bench->options->repeat; round++) {
        json_t *described = describe_figures(round);
        output_set(&described, "answers_hash", json_sprintf("%016" PRIx64, round->answers_hash));
        output_append(&rounds, described);
    }
    output_set(&result, "answer_tokens", json_integer((json_int_t)bench->answer_tokens));
    output_set(&result, "draft_tokens", json_integer((json_int_t)bench->draft_tokens));
    output_set(&result, "accepted_tokens", json_integer((json_int_t)bench->accepted_tokens));
    output_set(&result, "rounds", rounds);
    return output_json(result, err);
}

static bool print_results(const Bench *bench, bool may_speculate, Error *err) {
    BenchRound median = median_round(bench);
    if (bench->options->json)
        return print_json(bench, &median, err);
    printf("prefill      %10.1f tokens/s\n", median.figures[PREFILL_RATE]);
    if (!isnan(median.figures[DECODE_RATE]))
        printf("decode       %10.1f tokens/s\n", median.figures[DECODE_RATE]);
    printf("first token  %10.1f ms\n", median.figures[FIRST_TOKEN_MS]);
    if (bench->options->input)
        printf("overall      %10.1f tokens/s\n", median.figures[ANSWER_RATE]);
    if (may_speculate) {
        printf("drafted      %10" PRIu64 " tokens\n", bench->draft_tokens);
        printf("accepted     %10" PRIu64 " tokens, of %" PRIu64 " in the answers\n", bench->accepted_tokens,
               bench->answer_tokens);
    }
    return output_flush(err);
}

static bool run_bench(const Settings *given, const void *options, Error *err) {
    Bench bench = {.options = options};
    /* An answer to a random prompt soon goes round in a loop, which would flatter the lookup. */
    Settings settings = *given;
    if (!bench.options->input && !settings.draft_model[0] && settings.speculate == SPECULATE_BY_DEVICE)
        settings.speculate = SPECULATE_OFF;
    bool may_speculate = settings.speculate != SPECULATE_OFF;
    bool ok = read_input(&bench, err) && session_start(&bench.session, &settings, CLUSTER_PRIVATE, err) &&
              check_limits(options, bench.session.replica, err) && run_rounds(&bench, err) &&
              (!may_speculate || count_drafts(&bench, err)) && print_results(&bench, may_speculate, err);
    session_close(&bench.session);
    bench_input_free(&bench.input);
    return ok;
}

const Command BENCH_COMMAND = {
    .name = "bench",
    .brief = "measure prefill and decode speed",
    .usage =
        {.name = "llm-cluster bench",
         .summary = "Starts a private cluster and times random prompts, or yours, through its coordinator.",
         .example =
             "llm-cluster bench /models/bloom --dtype int8 --prompt-tokens 512 --concurrency 8 --repeat 3",
         .settings = SETTINGS_OF_LAUNCH,
         .options = OPTIONS,
         .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(BenchOptions),
    .run = run_bench,
};
