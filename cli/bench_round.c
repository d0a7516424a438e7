#include "cli/bench_round.h"

#include "common/clock.h"
#include "common/random.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int index;          /* of the request in its round */
    double first, last; /* when its tokens arrived, in seconds since its wave began */
    int prompt_tokens, tokens;
    uint64_t hash;
} TimedAnswer;

/* Sums over the waves so far. */
typedef struct {
    double prompt_tokens, prefill_seconds;
    double decoded_tokens, decode_seconds;
    double answers, first_token_seconds;
    double seconds;
    uint64_t answer_tokens, hash;
} Totals;

static bool submit_random(CliSession *session, Workload workload, unsigned short random_state[3],
                          TimedAnswer *answer, Error *err) {
    int32_t *ids = calloc((size_t)workload.prompt_tokens, sizeof *ids);
    if (!ids)
        return error_no_memory(err);
    for (int at = 0; at < workload.prompt_tokens; at++)
        ids[at] = (int32_t)(nrand48(random_state) % session->replica->vocabulary);
    LlmRequest request = LLM_REQUEST_INIT;
    request.user = answer;
    request.prompt_ids = ids;
    request.prompt_id_count = (size_t)workload.prompt_tokens;
    request.max_tokens = workload.new_tokens;
    request.ignore_eos = request.no_cache = true;
    bool ok = session_submit(session, &request, err);
    free(ids);
    return ok;
}

static bool submit_line(CliSession *session, const BenchInput *input, TimedAnswer *answer, Error *err) {
    Prompt prompt;
    bool ok = bench_input_prompt(input, answer->index, &prompt, err);
    prompt.request.user = answer;
    ok =
        ok && (session_submit(session, &prompt.request, err) || bench_input_blame(input, answer->index, err));
    prompt_free(&prompt);
    return ok;
}

static void add_token(TimedAnswer *answer, LlmToken token, double seconds) {
    answer->last = seconds;
    if (answer->tokens++ == 0)
        answer->first = seconds;
    uint64_t bits;
    _Static_assert(sizeof bits == sizeof token, "an id and a log-probability, with no padding");
    memcpy(&bits, &token, sizeof bits);
    answer->hash = random_mix(answer->hash, bits);
}

static bool receive_wave(CliSession *session, const BenchInput *input, double start, Error *err) {
    while (llm_in_flight(session->client) > 0) {
        const LlmEvent *event = session_next(session, err);
        if (!event)
            return false;
        TimedAnswer *answer = event->user;
        if (event->kind == LLM_EVENT_FAILED) {
            session_error(event->error, err);
            return input && bench_input_blame(input, answer->index, err);
        }
        if (event->kind == LLM_EVENT_TOKEN)
            add_token(answer, event->token, clock_seconds() - start);
        if (event->kind == LLM_EVENT_DONE)
            answer->prompt_tokens = event->prompt_tokens;
        if (event->kind == LLM_EVENT_DONE && answer->tokens == 0) /* its prompt was only scored */
            answer->first = clock_seconds() - start;
    }
    return true;
}

static void add_wave(Totals *totals, const TimedAnswer *answers, int count) {
    double prefill_end = 0, decoded_tokens = 0, decode_rate = 0;
    for (const TimedAnswer *answer = answers; answer < answers + count; answer++) {
        prefill_end = MAX(prefill_end, answer->first);
        if (answer->tokens > 1) {
            decoded_tokens += answer->tokens - 1;
            decode_rate += (answer->tokens - 1) / (answer->last - answer->first);
        }
        totals->prompt_tokens += answer->prompt_tokens;
        totals->first_token_seconds += answer->first;
        totals->answer_tokens += (uint64_t)answer->tokens;
        totals->hash = random_mix(totals->hash, answer->hash);
    }
    totals->answers += count;
    totals->prefill_seconds += prefill_end;
    totals->decoded_tokens += decoded_tokens;
    totals->decode_seconds += decoded_tokens > 0 ? decoded_tokens / decode_rate : 0;
}

bool bench_round_run(CliSession *session, Workload workload, unsigned short random_state[3], BenchRound *out,
                     Error *err) {
    const BenchInput *input = workload.input;
    Totals totals = {0};
    TimedAnswer answers[MAX_BENCH_CONCURRENCY];
    for (int sent = 0; sent < (input ? input->count : workload.concurrency);) {
        double start = clock_seconds();
        for (TimedAnswer *answer = answers; answer < answers + workload.concurrency; answer++) {
            *answer = (TimedAnswer){.index = sent++};
            if (input ? !submit_line(session, input, answer, err)
                      : !submit_random(session, workload, random_state, answer, err))
                return false;
        }
        if (!receive_wave(session, input, start, err))
            return false;
        totals.seconds += clock_seconds() - start;
        add_wave(&totals, answers, workload.concurrency);
    }
    *out = (BenchRound){.figures = {[PREFILL_RATE] = totals.prompt_tokens / totals.prefill_seconds,
                                    [DECODE_RATE] = totals.decoded_tokens / totals.decode_seconds,
                                    [FIRST_TOKEN_MS] = 1000 * totals.first_token_seconds / totals.answers,
                                    [ANSWER_RATE] = (double)totals.answer_tokens / totals.seconds},
                        .answer_tokens = totals.answer_tokens,
                        .answers_hash = totals.hash};
    return true;
}
