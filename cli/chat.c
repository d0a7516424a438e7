#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "cli/session.h"
#include "common/file.h"
#include "common/lines.h"
#include "common/log.h"
#include "text/tokenizer/tokenizer.h"
#include "text/unicode.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const PromptOptions *flags;
    bool at_terminal; /* then a failed turn or Ctrl-C in an answer does not end the conversation */
    CliSession session;
    json_t *messages;
} Dialogue;

static bool add_message(Dialogue *dialogue, const char *role, Span content, Error *err) {
    if (utf8_valid_size(content) < content.size)
        return error_input(err, "the %s message is not UTF-8. Convert it to UTF-8", role);
    json_t *message = json_pack("{ss ss%}", "role", role, "content", content.data, content.size);
    return json_array_append_new(dialogue->messages, message) == 0 || error_no_memory(err);
}

static bool start_afresh(Dialogue *dialogue, Error *err) {
    const char *system = dialogue->flags->system;
    json_array_clear(dialogue->messages);
    return !system || add_message(dialogue, "system", span_of(system), err);
}

/* ---- The user's turn ---- */

static bool drop_last(ByteBuffer *text, char byte) {
    bool found = text->size > 0 && text->data[text->size - 1] == byte;
    if (found)
        text->data[--text->size] = '\0';
    return found;
}

/* Reads a line, and those that a backslash at its end joins to it. */
static bool read_message(const Dialogue *dialogue, ByteBuffer *text, Error *err) {
    text->size = 0;
    if (dialogue->at_terminal)
        fputs("> ", stderr);
    bool ok = buffer_append(text, span_of(""), err);
    for (int byte; ok && interrupt_check(err) && (byte = getchar()) != EOF;) {
        if (byte == '\n') {
            drop_last(text, '\r');
            if (!drop_last(text, '\\'))
                return true;
        }
        if (text->size == TOKENIZER_MAX_TEXT_BYTES)
            return error_input(err, "the message is larger than the limit of %s", size_text(text->size).text);
        ok = buffer_append(text, (Span){&(char){(char)byte}, 1}, err);
    }
    int cause = errno;
    if (dialogue->at_terminal)
        fputc('\n', stderr);
    return ok && interrupt_check(err) &&
           (!ferror(stdin) || error_input(err, "cannot read stdin: %s", strerror(cause)));
}

/* ---- The model's turn ---- */

static bool receive(Dialogue *dialogue, uint64_t id, PrintedAnswer *answer, Error *err) {
    while (!answer->ended) {
        const LlmEvent *event = session_next(&dialogue->session, err);
        if (!event && dialogue->at_terminal && interrupt_take(SIGINT)) {
            llm_cancel(dialogue->session.client, id);
            continue;
        }
        if (!event)
            return false;
        answer_add(answer, event);
        if (!dialogue->flags->json && !answer_print_text(answer, err))
            return false;
    }
    return !dialogue->flags->json || output_json(answer_describe(answer), err);
}

/* Fails only where the conversation cannot go on; the request's own failure is the answer's. */
static bool ask(Dialogue *dialogue, PrintedAnswer *answer, Error *err) {
    Prompt prompt;
    LlmError cause;
    bool ok = prompt_from_messages(dialogue->flags, dialogue->messages, &prompt, err) &&
              answer_open(answer, &prompt.request, false, err);
    prompt.request.model = dialogue->session.model;
    uint64_t id = ok ? llm_submit(dialogue->session.client, &prompt.request, &cause) : 0;
    prompt_free(&prompt);
    if (ok && !id)
        session_error(&cause, &answer->failure);
    return ok && (!id || receive(dialogue, id, answer, err));
}

static bool take_turn(Dialogue *dialogue, const char *words, Error *err) {
    size_t earlier = json_array_size(dialogue->messages);
    PrintedAnswer answer = {0};
    bool ok = !add_message(dialogue, "user", span_of(words), &answer.failure) || ask(dialogue, &answer, err);
    if (ok && answer.failure.kind == ERROR_NONE)
        ok = add_message(dialogue, "assistant", (Span){answer.text.data, answer.text.size}, err);
    else if (ok && dialogue->at_terminal) {
        json_array_remove(dialogue->messages, earlier);
        log_line("%s. That message is dropped; /clear drops them all", answer.failure.message);
    } else if (ok) {
        *err = answer.failure;
        ok = false;
    }
    answer_free(&answer);
    return ok;
}

static bool converse(Dialogue *dialogue, Error *err) {
    ByteBuffer text = {0};
    bool ok = true;
    while (ok && !feof(stdin) && (ok = read_message(dialogue, &text, err))) {
        Lines lines;
        if (!(ok = lines_start((Bytes){text.data, text.size}, "stdin", &lines, err)))
            break;
        const char *words = line_trim(lines.rest + file_mark_size(lines.rest));
        if (strcmp(words, "/exit") == 0)
            break;
        if (*words)
            ok = strcmp(words, "/clear") == 0 ? start_afresh(dialogue, err) : take_turn(dialogue, words, err);
    }
    free(text.data);
    return ok;
}

static bool chat(const Settings *settings, const void *options, Error *err) {
    PromptOptions flags = *(const PromptOptions *)options;
    char *schema = NULL;
    Dialogue dialogue = {.flags = &flags, .at_terminal = isatty(STDIN_FILENO), .messages = json_array()};
    bool ok = prompt_check_sampling(&flags, err) && prompt_read_schema(&flags, &schema, err) &&
              start_afresh(&dialogue, err) &&
              (settings->model[0] ? session_start(&dialogue.session, settings, CLUSTER_PRIVATE, err)
                                  : session_connect(&dialogue.session, settings, err));
    if (ok && dialogue.at_terminal && !settings->quiet)
        log_line("Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D ends");
    ok = ok && converse(&dialogue, err);
    session_close(&dialogue.session);
    json_decref(dialogue.messages);
    free(schema);
    return ok;
}

const Command CHAT_COMMAND = {
    .name = "chat",
    .brief = "hold a conversation in the terminal",
    .usage =
        {.name = "llm-cluster chat",
         .summary =
             "Holds a conversation with a running cluster, or with a private one if MODEL is given. Each\n"
             "line of stdin is a message; end a line with \\ to go on in the next. /clear starts afresh.",
         .example = "llm-cluster chat /models/SmolLM2-135M-Instruct -n 2 --system \"Answer briefly.\"",
         .settings = SETTINGS_OF_LAUNCH | SETTINGS_OF_ANSWERS,
         .without_model = SETTINGS_OF_REQUESTS,
         .options = PROMPT_OPTIONS + CHAT_FIRST_OPTION,
         .option_count = CHAT_OPTION_COUNT},
    .options_size = sizeof(PromptOptions),
    .run = chat,
};
