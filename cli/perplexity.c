#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_CONTEXT = 1024, WINDOWS_IN_FLIGHT = 16 };

typedef struct {
    const char *text;
    int context;
    bool json;
} PerplexityOptions;

static const Option OPTIONS[] = {
    {.name = "text",
     OPTION_FIELD(PerplexityOptions, text),
     .kind = OPTION_BORROWED,
     .placeholder = "FILE",
     .help = "the text to score; - is stdin"},
    {.name = "context",
     OPTION_FIELD(PerplexityOptions, context),
     .kind = OPTION_INT,
     .min = 2,
     .max = INT_MAX,
     .placeholder = "N",
     .help = "tokens in a window (default: 1024, or the model's limit if that is less)"},
    OPTION_JSON(PerplexityOptions),
};

typedef struct {
    TokenIds tokens;
    size_t context, window_count;
    double *sums; /* [window_count], kept apart so that the order of arrival cannot change the total */
    size_t scored;
} Scoring;

static bool read_tokens(const Settings *settings, const char *path, TokenIds *out, Error *err) {
    return input_read_tokens(settings, path, out, err) &&
           (out->count >= 2 ||
            error_input(err, "%s is too short to score. It needs two tokens or more", input_name(path)));
}

static bool cut_windows(Scoring *scoring, int context, const LlmReplica *replica, Error *err) {
    int limit = replica->max_input_tokens;
    if (context > limit && scoring->tokens.count > (size_t)limit)
        return error_input(err, "--context is %d, but a prompt may have %d tokens at most. Lower it", context,
                           limit);
    scoring->context = (size_t)(context ? context : MAX(MIN(DEFAULT_CONTEXT, limit), 2));
    /* A last window of one token has nothing to score. */
    scoring->window_count = CEIL_DIV(scoring->tokens.count - 1, scoring->context);
    scoring->sums = calloc(scoring->window_count, sizeof *scoring->sums);
    return scoring->sums || error_no_memory(err);
}

static bool submit_window(CliSession *session, const Scoring *scoring, size_t window, Error *err) {
    size_t begin = window * scoring->context;
    LlmRequest request = LLM_REQUEST_INIT;
    request.user = &scoring->sums[window];
    request.prompt_ids = scoring->tokens.ids + begin;
    request.prompt_id_count = MIN(scoring->context, scoring->tokens.count - begin);
    request.max_tokens = 0;
    request.prompt_logprobs = true;
    return session_submit(session, &request, err);
}

static bool score_windows(CliSession *session, Scoring *scoring, Error *err) {
    for (size_t sent = 0, done = 0; done < scoring->window_count;) {
        for (; sent < scoring->window_count && sent - done < WINDOWS_IN_FLIGHT; sent++)
            if (!submit_window(session, scoring, sent, err))
                return false;
        const LlmEvent *event = session_next(session, err);
        if (!event)
            return false;
        if (event->kind == LLM_EVENT_FAILED)
            return session_error(event->error, err);
        if (event->kind == LLM_EVENT_PROMPT_TOKEN) {
            *(double *)event->user += event->token.logprob;
            scoring->scored++;
        }
        done += event->kind == LLM_EVENT_DONE;
        progress_show("scoring", (double)scoring->scored / (double)scoring->tokens.count);
    }
    progress_clear();
    return true;
}

static bool print_score(const Scoring *scoring, bool json, Error *err) {
    double total = 0;
    for (size_t i = 0; i < scoring->window_count; i++)
        total += scoring->sums[i];
    double perplexity = exp(-total / (double)scoring->scored);
    if (json)
        return output_json(json_pack("{s:o, s:I, s:I}", "perplexity", output_number(perplexity), "tokens",
                                     (json_int_t)scoring->scored, "context", (json_int_t)scoring->context),
                           err);
    printf("perplexity %.4f over %zu tokens, in windows of %zu\n", perplexity, scoring->scored,
           scoring->context);
    return output_flush(err);
}

static bool measure_perplexity(const Settings *settings, const void *values, Error *err) {
    const PerplexityOptions *options = values;
    if (!options->text)
        return error_input(err, "there is nothing to score. Give --text FILE");
    Scoring scoring = {0};
    CliSession session = {0};
    bool ok = read_tokens(settings, options->text, &scoring.tokens, err) &&
              session_start(&session, settings, CLUSTER_PRIVATE, err) &&
              cut_windows(&scoring, options->context, session.replica, err) &&
              score_windows(&session, &scoring, err) && print_score(&scoring, options->json, err);
    session_close(&session);
    free(scoring.tokens.ids);
    free(scoring.sums);
    return ok;
}

const Command PERPLEXITY_COMMAND = {
    .name = "perplexity",
    .brief = "measure how well a model predicts a text",
    .usage = {.name = "llm-cluster perplexity",
              .summary =
                  "Starts a private cluster and scores a text in windows that do not overlap. Each window\n"
                  "scores all but its first token.",
              .example =
                  "llm-cluster perplexity /models/bloom -n 4 --dtype int8 --text book.txt --context 512",
              .settings = SETTINGS_OF_LAUNCH,
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(PerplexityOptions),
    .run = measure_perplexity,
};
