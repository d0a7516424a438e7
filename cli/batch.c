#include "cli/batch.h"

#include "cli/answer.h"
#include "cli/input.h"
#include "cli/output.h"
#include "common/lines.h"
#include "common/log.h"

#include <stdlib.h>
#include <string.h>

#define MAX_INPUT_BYTES (256 * MIB)

enum { WINDOW = 1024 }; /* requests that are sent but not yet printed */

typedef struct {
    const Settings *settings;
    PromptOptions flags;
    char *schema;
    SessionOpener *open_session;
    CliSession session;
    Lines lines;
    bool all_sent;
    size_t sent, printed;
    ErrorKind outcome;
    Error last_failure;
    size_t repeats;                /* failures since then that were the same, and were not logged */
    PrintedAnswer answers[WINDOW]; /* request i is at i % WINDOW */
} BatchRun;

/* Fails only where the whole batch cannot go on. */
static bool submit(BatchRun *batch, LlmRequest *request, PrintedAnswer *answer, Error *err) {
    CliSession *session = &batch->session;
    if (!session->client && !batch->open_session(session, batch->settings, err))
        return false;
    if (!answer_open(answer, request, !batch->flags.json && !session->replica->has_tokenizer, err))
        return false;
    request->user = answer;
    answer->ended = !session_submit(session, request, &answer->failure);
    return true;
}

static bool send_next(BatchRun *batch, Error *err) {
    const PromptOptions *flags = &batch->flags;
    const char *line = flags->input ? lines_next(&batch->lines) : NULL;
    batch->all_sent = !line;
    if (flags->input && !line)
        return batch->sent > 0 ||
               error_input(err, "%s has no requests. Write one on each line: {\"prompt\": \"Hello\"}",
                           input_name(flags->input));

    PrintedAnswer *answer = &batch->answers[batch->sent++ % WINDOW];
    Prompt prompt;
    answer->line = batch->lines.number;
    answer->ended = line ? !prompt_from_line(flags, line, &prompt, &answer->failure)
                         : !prompt_from_flags(flags, &prompt, &answer->failure);
    answer->id = prompt.id;
    bool ok = answer->ended || submit(batch, &prompt.request, answer, err);
    prompt_free(&prompt);
    return ok;
}

static void report_repeats(BatchRun *batch) {
    if (batch->repeats > 0)
        log_line("%zu more failed in the same way", batch->repeats);
    batch->repeats = 0;
}

static void report_failure(BatchRun *batch, const PrintedAnswer *answer) {
    /* A cluster that dies fails every request alike. */
    if (answer->failure.kind == ERROR_RUNTIME &&
        strcmp(answer->failure.message, batch->last_failure.message) == 0) {
        batch->repeats++;
        return;
    }
    report_repeats(batch);
    batch->last_failure = answer->failure;
    if (answer->line > 0)
        log_line("%s line %d: %s", input_name(batch->flags.input), answer->line, answer->failure.message);
    else
        log_failure(&answer->failure);
    if (batch->outcome != ERROR_RUNTIME)
        batch->outcome = answer->failure.kind;
}

/* Prints the answers that are next in order; plain text is printed as it comes. */
static bool print_ready(BatchRun *batch, Error *err) {
    for (; batch->printed < batch->sent; batch->printed++) {
        PrintedAnswer *answer = &batch->answers[batch->printed % WINDOW];
        if (!batch->flags.json && !answer_print_text(answer, err))
            return false;
        if (!answer->ended)
            break;
        if (batch->flags.json && !answer_print_json(answer, err))
            return false;
        if (answer->failure.kind != ERROR_NONE)
            report_failure(batch, answer);
        answer_free(answer);
    }
    return true;
}

static bool receive_next(BatchRun *batch, Error *err) {
    const LlmEvent *event = session_next(&batch->session, err);
    if (event)
        answer_add(event->user, event);
    return event != NULL;
}

static bool answer_all(BatchRun *batch, Error *err) {
    while (!batch->all_sent || batch->printed < batch->sent) {
        bool can_send = !batch->all_sent && batch->sent - batch->printed < WINDOW;
        if (!(can_send ? send_next(batch, err) : receive_next(batch, err)) || !print_ready(batch, err))
            return false;
    }
    report_repeats(batch);
    return batch->outcome == ERROR_NONE || error_reported(err, batch->outcome);
}

static void batch_free(BatchRun *batch) {
    if (batch->answers[batch->printed % WINDOW].printed > 0) {
        putchar('\n'); /* ends the line of an answer that was cut short */
        fflush(stdout);
    }
    session_close(&batch->session);
    for (size_t i = batch->printed; i < batch->sent; i++)
        answer_free(&batch->answers[i % WINDOW]);
    free(batch->schema);
    free(batch);
}

bool batch_run(const Settings *settings, const PromptOptions *flags, SessionOpener *open_session,
               Error *err) {
    if (!prompt_check_flags(flags, err))
        return false;
    BatchRun *batch = calloc(1, sizeof *batch);
    if (!batch)
        return error_no_memory(err);
    batch->settings = settings;
    batch->flags = *flags;
    batch->open_session = open_session;

    Bytes input = {0};
    bool ok = !flags->input || (input_read(flags->input, MAX_INPUT_BYTES, &input, err) &&
                                lines_start(input, input_name(flags->input), &batch->lines, err));
    ok = ok && prompt_read_schema(&batch->flags, &batch->schema, err) && answer_all(batch, err);
    batch_free(batch);
    free(input.data);
    return ok;
}
