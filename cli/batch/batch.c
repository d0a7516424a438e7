#include "cli/batch/batch.h"

#include "cli/batch/pace.h"
#include "cli/batch/results.h"
#include "cli/batch/tally.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "common/clock.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_INPUT_BYTES (256 * MIB)

enum {
    PAUSE_MS = 20,
    MOST_IDLE_REFUSALS = 4, /* a request that is refused so often asks for more than the server ever takes */
};

typedef struct {
    const Settings *settings;
    PromptOptions flags;
    char *schema;
    SessionOpener *open_session;
    CliSession session;
    RequestFile requests; /* with no lines, and a count of 1, where the flags give the prompt */
    ResultFile results;   /* {0} without --output */
    ResultStamp stamp;    /* its options and its model */
    BatchPace pace;
    BatchTally tally;
    size_t next;    /* the first request that has not been begun */
    size_t refused; /* items that are to be sent again */

    /* `order` is a ring of all the items. Those in use are from `ended` up to `begun`, and without --output
     * they are in the input's order. */
    size_t begun, ended;
    BatchItem *order[PACE_MOST];
    BatchItem items[PACE_MOST];
} BatchRun;

static size_t count_in_flight(const BatchRun *batch) {
    return batch->session.client ? llm_in_flight(batch->session.client) : 0;
}

/* ---- Results ---- */

static bool write_result(BatchRun *batch, BatchItem *item, Error *err) {
    ResultStamp stamp = batch->stamp;
    if (batch->requests.lines) {
        stamp.request = stamp_request(batch->requests.lines[item->index]);
        stamp.line = item->answer.line;
    }
    if (item_has_failed(item))
        stamp.model = 0;
    Bytes line = {0};
    bool ok = item_describe(item, stamp, batch->flags.output != NULL, &line, err);
    if (ok && batch->flags.output) {
        ok = results_add(&batch->results, item->index, (Span){line.data, line.size}, !item_has_failed(item),
                         err);
    } else if (ok) {
        fwrite(line.data, 1, line.size, stdout);
        ok = output_flush(err);
    }
    free(line.data);
    return ok;
}

/* The first of those in use takes the item's place in the ring. */
static void release(BatchRun *batch, BatchItem *item) {
    BatchItem **first = &batch->order[batch->ended++ % PACE_MOST];
    (*first)->place = item->place;
    batch->order[item->place] = *first;
    *first = item;
    tally_add(&batch->tally, item);
    item_free(item);
}

/* Prints the answers that are next in order; plain text is printed as it comes. */
static bool print_ready(BatchRun *batch, Error *err) {
    while (batch->ended < batch->begun) {
        BatchItem *item = batch->order[batch->ended % PACE_MOST];
        if (!batch->flags.json && !answer_print_text(&item->answer, err))
            return false;
        if (!item->answer.ended)
            break;
        if (batch->flags.json && !write_result(batch, item, err))
            return false;
        release(batch, item);
    }
    return true;
}

/* Call it whenever an item has changed. */
static bool pass_on(BatchRun *batch, BatchItem *item, Error *err) {
    if (!batch->flags.output)
        return print_ready(batch, err);
    if (!item->answer.ended)
        return true;
    if (!write_result(batch, item, err))
        return false;
    release(batch, item);
    return true;
}

/* ---- Sending. These fail only where the whole batch cannot go on. ---- */

static bool need_session(BatchRun *batch, Error *err) {
    CliSession *session = &batch->session;
    if (session->client)
        return true;
    if (!batch->open_session(session, batch->settings, err))
        return false;
    batch->stamp.model = stamp_model(session->replica);
    if (batch->results.model && batch->results.model != batch->stamp.model)
        return error_input(err,
                           "%s was answered by another model or dtype than %s in %s. Name another file with "
                           "--output, or remove this one to start again",
                           batch->flags.output, session->replica->model, session->replica->dtype);
    pace_review(&batch->pace, session->status, session->replica->served_name, 0);
    batch->tally.start = clock_seconds();
    return true;
}

static bool submit(BatchRun *batch, BatchItem *item, LlmRequest *request, Error *err) {
    CliSession *session = &batch->session;
    PrintedAnswer *answer = &item->answer;
    if (!need_session(batch, err) ||
        !answer_open(answer, request, !batch->flags.json && !session->replica->has_tokenizer, err))
        return false;
    if (request->timeout_ms > 0 && isinf(item->give_up))
        item->give_up = clock_seconds() + request->timeout_ms / 1000.0;
    else if (request->timeout_ms > 0)
        request->timeout_ms = (int)fmax(1, 1000 * (item->give_up - clock_seconds()));
    request->user = item;
    answer->ended = !session_submit(session, request, &answer->failure);
    return true;
}

static bool send_own(BatchRun *batch, BatchItem *item, const char *line, Error *err) {
    PrintedAnswer *answer = &item->answer;
    Prompt prompt;
    answer->ended = line ? !prompt_from_line(&batch->flags, line, &prompt, &answer->failure)
                         : !prompt_from_flags(&batch->flags, &prompt, &answer->failure);
    answer->id = prompt.id;
    bool ok = answer->ended || submit(batch, item, &prompt.request, err);
    prompt_free(&prompt);
    return ok;
}

static bool send_openai(BatchRun *batch, BatchItem *item, const char *line, Error *err) {
    OpenaiLine *request = &item->openai;
    if (!openai_line_read(line, request, err) || !need_session(batch, err))
        return false;
    if (batch->session.model && batch->session.model[0])
        return error_input(err,
                           "--served-model-name does not apply to OpenAI's batch format. Name the model in "
                           "each line's body");
    LlmError cause;
    item->answer.ended =
        !llm_post(batch->session.client, request->url, request->body.data, request->body.size, item, &cause);
    if (item->answer.ended)
        session_error(&cause, &item->answer.failure);
    return true;
}

static BatchItem *take_refused(BatchRun *batch) {
    size_t at = batch->ended;
    while (!batch->order[at % PACE_MOST]->is_refused)
        at++;
    batch->refused--;
    batch->order[at % PACE_MOST]->is_refused = false;
    return batch->order[at % PACE_MOST];
}

static void skip_answered(BatchRun *batch) {
    const ResultPlace *places = batch->results.places;
    while (places && batch->next < batch->requests.count && places[batch->next].is_answer)
        batch->next++;
}

static BatchItem *begin_item(BatchRun *batch) {
    size_t place = batch->begun++ % PACE_MOST;
    *batch->order[place] = (BatchItem){.index = batch->next++, .place = place, .give_up = INFINITY};
    skip_answered(batch);
    return batch->order[place];
}

static bool send_next(BatchRun *batch, Error *err) {
    BatchItem *item = batch->refused > 0 ? take_refused(batch) : begin_item(batch);
    RequestLine line = batch->requests.lines ? batch->requests.lines[item->index] : (RequestLine){0};
    item->answer.line = line.number;
    return (batch->requests.is_openai ? send_openai : send_own)(batch, item, line.text, err) &&
           pass_on(batch, item, err);
}

/* ---- Receiving ---- */

static bool should_send_again(const BatchRun *batch, BatchItem *item) {
    if (!batch->flags.input || !item_has_failed(item) || !pace_is_refusal(item->answer.failure.message))
        return false;
    item->idle_refusals += batch->pace.is_alone && count_in_flight(batch) == 0;
    return item->idle_refusals < MOST_IDLE_REFUSALS && clock_seconds() < item->give_up;
}

static bool take_event(BatchRun *batch, const LlmEvent *event, Error *err) {
    BatchItem *item = event->user;
    item_take_event(item, event);
    if (item->answer.ended && should_send_again(batch, item)) {
        item_reset(item);
        item->is_refused = true;
        batch->refused++;
        pace_back_off(&batch->pace, count_in_flight(batch));
    }
    return pass_on(batch, item, err);
}

/* For a batch that cannot go on: saves the answers that have arrived, and were not yet read. */
static bool save_arrived(BatchRun *batch) {
    Error ignored; /* the first failure is the one to report */
    for (const LlmEvent *event; batch->flags.output && (event = llm_next(batch->session.client, 0));)
        if (event->kind != LLM_EVENT_FAILED && !take_event(batch, event, &ignored))
            break;
    return false;
}

static bool receive_next(BatchRun *batch, Error *err) {
    const LlmEvent *event = session_next(&batch->session, err);
    return event ? take_event(batch, event, err) : save_arrived(batch);
}

/* ---- The whole ---- */

/* A batch that can be resumed stops when its server is gone. Any other owes each line a result. */
static bool review_pace(BatchRun *batch, Error *err) {
    LlmError cause;
    LlmStatus *status = llm_status(batch->session.client, &cause);
    bool is_gone = !status;
    if (is_gone)
        batch->pace = (BatchPace){.window = PACE_MOST, .next_review = INFINITY};
    else
        pace_review(&batch->pace, status, batch->session.replica->served_name, count_in_flight(batch));
    llm_status_free(status);
    bool ok = interrupt_check(err) && (!is_gone || !batch->flags.output || session_error(&cause, err));
    return ok || save_arrived(batch);
}

static bool advance(BatchRun *batch, Error *err) {
    bool has_room = batch->begun - batch->ended < PACE_MOST;
    bool has_work = batch->refused > 0 || (batch->next < batch->requests.count && has_room);
    if (has_work && clock_seconds() >= batch->pace.next_review)
        return review_pace(batch, err);
    if (has_work && count_in_flight(batch) < batch->pace.window)
        return send_next(batch, err);
    if (count_in_flight(batch) > 0)
        return receive_next(batch, err);
    poll(NULL, 0, PAUSE_MS);
    return interrupt_check(err);
}

static bool answer_all(BatchRun *batch, Error *err) {
    const char *output = batch->flags.output;
    bool ok = true;
    skip_answered(batch);
    while (ok && (batch->next < batch->requests.count || batch->ended < batch->begun)) {
        ok = advance(batch, err);
        if (ok && batch->session.client)
            tally_show_progress(&batch->tally);
    }
    ok = ok && (!output || results_sort(&batch->results, err));
    tally_end(&batch->tally, output);
    return ok && (batch->tally.outcome == ERROR_NONE || error_reported(err, batch->tally.outcome));
}

static bool read_input(BatchRun *batch, Bytes *text, Error *err) {
    PromptOptions *flags = &batch->flags;
    if (!input_read(flags->input, MAX_INPUT_BYTES, text, err) ||
        !requests_read(*text, input_name(flags->input), &batch->requests, err))
        return false;
    const Option *unused = batch->requests.is_openai ? stamp_find_flag(flags) : NULL;
    if (unused)
        return error_input(err,
                           "--%s does not apply to %s, which is in OpenAI's batch format. There each line's "
                           "body has the whole request",
                           unused->name, input_name(flags->input));
    flags->json |= batch->requests.is_openai;
    return true;
}

static bool prepare(BatchRun *batch, Bytes *input, Error *err) {
    PromptOptions *flags = &batch->flags;
    if ((flags->input && !read_input(batch, input, err)) || !prompt_read_schema(flags, &batch->schema, err))
        return false;
    batch->stamp.options = stamp_options(flags);
    batch->results =
        (ResultFile){.path = flags->output, .requests = &batch->requests, .options = batch->stamp.options};
    if (flags->output && !results_open(&batch->results, err))
        return false;
    /* Answers that come to the terminal are their own sign of progress. */
    bool is_watched = flags->input && isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO);
    batch->tally = (BatchTally){.input = flags->input ? input_name(flags->input) : NULL,
                                .is_shown = !batch->settings->quiet && (flags->output || is_watched),
                                .total = batch->requests.count,
                                .kept = batch->results.answers,
                                .start = clock_seconds()};
    return true;
}

static void batch_free(BatchRun *batch) {
    if (batch->order[batch->ended % PACE_MOST]->answer.printed > 0) {
        putchar('\n'); /* ends the line of an answer that was cut short */
        fflush(stdout);
    }
    session_close(&batch->session);
    for (size_t i = batch->ended; i < batch->begun; i++)
        item_free(batch->order[i % PACE_MOST]);
    results_close(&batch->results);
    free(batch->requests.lines);
    free(batch->schema);
    free(batch);
}

bool batch_run(const Settings *settings, const PromptOptions *flags, SessionOpener *open_session,
               Error *err) {
    BatchRun *batch = calloc(1, sizeof *batch);
    if (!batch)
        return error_no_memory(err);
    batch->settings = settings;
    batch->flags = *flags;
    batch->flags.json |= flags->output != NULL;
    batch->open_session = open_session;
    batch->requests.count = 1;
    batch->pace = (BatchPace){.window = 1, .next_review = INFINITY};
    for (size_t i = 0; i < PACE_MOST; i++)
        batch->order[i] = &batch->items[i];

    Bytes input = {0};
    bool ok = prompt_check_flags(&batch->flags, err) && prepare(batch, &input, err) && answer_all(batch, err);
    batch_free(batch);
    free(input.data);
    return ok;
}
