/* Words the answers of Text Generation Inference's routes. There the event of the last token also ends the
 * stream, so each token is held, as an object whose text is still open, until what follows it is known. */
#include "coordinator/http/answer.h"

#include <inttypes.h>

enum { PREFILL, TOKENS, TOP_TOKENS }; /* a choice's lists */

static bool is_special(const Answer *answer, int32_t id) {
    return tokenizer_is_special(answer->model->tokenizer, id);
}

/* Leaves its text and the object open. */
static void open_token(int32_t id, float logprob, bool special, Span text, Writer *out) {
    writer_format(out, "{\"id\":%d,\"logprob\":", id);
    writer_logprob(out, logprob);
    writer_text(out, special ? ",\"special\":true,\"text\":\"" : ",\"special\":false,\"text\":\"");
    writer_escaped(out, text);
}

static void list_top_tokens(AnswerChoice *choice, const Wire__Token *token) {
    Writer *list = &choice->lists[TOP_TOKENS];
    writer_item(list);
    writer_text(list, "[");
    for (size_t i = 0; i < token->n_top_ids; i++) {
        int32_t id = token->top_ids[i];
        writer_text(list, i ? "," : "");
        open_token(id, token->top_logprobs[i], is_special(choice->answer, id),
                   answer_token_bytes(choice->answer, id), list);
        writer_text(list, "\"}");
    }
    writer_text(list, "]");
}

/* `scores` is NULL for the first token, which has none. */
static void list_prefill(AnswerChoice *choice, int32_t id, const Wire__Token *scores) {
    Writer *list = &choice->lists[PREFILL];
    writer_item(list);
    writer_format(list, "{\"id\":%d,\"text\":", id);
    writer_string(list, answer_token_bytes(choice->answer, id));
    writer_text(list, ",\"logprob\":");
    if (scores)
        writer_logprob(list, scores->logprob);
    writer_text(list, scores ? "}" : "null}");
}

/* Leaves the object open. */
static void open_details(const AnswerChoice *choice, Writer *out) {
    const Wire__Done *done = &choice->done;
    const char *reason = done->finish == WIRE__FINISH__EOS_TOKEN       ? "eos_token"
                         : done->finish == WIRE__FINISH__STOP_SEQUENCE ? "stop_sequence"
                                                                       : "length";
    writer_format(out, ",\"details\":{\"finish_reason\":\"%s\",\"generated_tokens\":%d,\"seed\":", reason,
                  done->generated_tokens);
    if (done->sampled)
        writer_format(out, "%" PRIu64, done->seed);
    else
        writer_text(out, "null");
}

static void write_generated_text(AnswerChoice *choice, Writer *out) {
    writer_text(out, "\"generated_text\":\"");
    writer_move(out, &choice->text);
    writer_text(out, "\"");
}

static void write_event(AnswerChoice *choice, int index, bool is_last) {
    Writer *out = &choice->answer->out;
    writer_format(out, "data: {\"index\":%d,\"token\":", index);
    writer_move(out, &choice->held);
    writer_text(out, choice->lists[TOP_TOKENS].buffer.size > 0 ? "\"},\"top_tokens\":" : "\"}");
    writer_move(out, &choice->lists[TOP_TOKENS]);
    writer_text(out, ",");
    if (is_last)
        write_generated_text(choice, out);
    else
        writer_text(out, "\"generated_text\":null");
    if (is_last && choice->answer->query.details) {
        open_details(choice, out);
        writer_format(out, ",\"input_length\":%d}}\n\n", choice->done.prompt_tokens);
    } else {
        writer_text(out, ",\"details\":null}\n\n");
    }
}

/* `index` counts from 1. */
static void release_token(AnswerChoice *choice, int index, bool is_last) {
    if (choice->held.buffer.size == 0 && !choice->held.failed)
        return;
    if (choice->answer->query.stream) {
        write_event(choice, index, is_last);
        return;
    }
    writer_item(&choice->lists[TOKENS]);
    writer_move(&choice->lists[TOKENS], &choice->held);
    writer_text(&choice->lists[TOKENS], "\"}");
}

static void begin(AnswerChoice *choice) {
    const Query *query = &choice->answer->query;
    if (query->echo)
        writer_escaped(&choice->text, buffer_span(&answer_prompt(choice)->content));
    if (query->options.prompt_logprobs)
        list_prefill(choice, choice->job->prompt.ids[0], NULL);
}

static void take_prompt_token(AnswerChoice *choice, const Wire__Token *token) {
    list_prefill(choice, token->id, token);
}

static void take_token(AnswerChoice *choice, const Wire__Token *token, Span text) {
    const Answer *answer = choice->answer;
    writer_escaped(&choice->text, text);
    if (!answer->query.stream && !answer->query.details)
        return;
    release_token(choice, choice->generated - 1, false);
    bool special = is_special(answer, token->id);
    open_token(token->id, token->logprob, special, special ? answer_token_bytes(answer, token->id) : text,
               &choice->held);
    choice->last_id = token->id;
    if (answer->query.options.top_logprobs > 0)
        list_top_tokens(choice, token);
}

static void take_done(AnswerChoice *choice, Span text) {
    writer_escaped(&choice->text, text);
    if (choice->held.buffer.size == 0 && choice->answer->query.stream)
        open_token(choice->last_id, 0, true, text,
                   &choice->held); /* the last token has left: see take_pause */
    else if (choice->held.buffer.size > 0 && !is_special(choice->answer, choice->last_id))
        writer_escaped(&choice->held, text);
    release_token(choice, choice->generated, true);
}

/* A token's Done nearly always comes with it, but one that looks like the last waits in case it does not. */
static void take_pause(Answer *answer) {
    AnswerChoice *choice = &answer->choices[0];
    if (!answer->query.stream || choice->held.buffer.size == 0)
        return;
    bool fills_context = job_token_count(choice->job) == (size_t)choice->job->first_context;
    if (choice->generated != choice->job->options.max_tokens && !fills_context &&
        !is_special(answer, choice->last_id))
        release_token(choice, choice->generated, false);
}

static void write_list(Writer *out, const char *name, Writer *list) {
    writer_format(out, ",\"%s\":[", name);
    writer_move(out, list);
    writer_text(out, "]");
}

static void write_whole(AnswerChoice *choice) {
    const Query *query = &choice->answer->query;
    Writer *out = &choice->answer->out;
    writer_text(out, "{");
    write_generated_text(choice, out);
    if (query->details) {
        open_details(choice, out);
        write_list(out, "prefill", &choice->lists[PREFILL]);
        write_list(out, "tokens", &choice->lists[TOKENS]);
        if (query->options.top_logprobs > 0)
            write_list(out, "top_tokens", &choice->lists[TOP_TOKENS]);
        writer_text(out, "}");
    }
    writer_text(out, "}");
}

static void end(Answer *answer) {
    if (answer->query.stream)
        return;
    bool is_list = answer->query.kind == QUERY_ROOT;
    writer_text(&answer->out, is_list ? "[" : "");
    for (int i = 0; i < answer->choice_count; i++) {
        writer_text(&answer->out, i ? "," : "");
        write_whole(&answer->choices[i]);
    }
    writer_text(&answer->out, is_list ? "]" : "");
}

const AnswerFormat TGI_FORMAT = {.begin = begin,
                                 .prompt_token = take_prompt_token,
                                 .token = take_token,
                                 .done = take_done,
                                 .pause = take_pause,
                                 .end = end};
