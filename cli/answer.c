#include "cli/answer.h"

#include "cli/output.h"
#include "cli/session.h"

#include <inttypes.h>
#include <stdlib.h>

static ScoredTokens tokens_create(void) {
    return (ScoredTokens){json_array(), json_array(), json_array()};
}

static void tokens_free(ScoredTokens *tokens) {
    json_decref(tokens->ids);
    json_decref(tokens->logprobs);
    json_decref(tokens->top);
}

static void tokens_add(ScoredTokens *tokens, const LlmEvent *event) {
    output_append(&tokens->ids, json_integer(event->token.id));
    output_append(&tokens->logprobs, output_number(event->token.logprob));
    if (event->top_count == 0)
        return;
    json_t *top = json_array();
    for (int i = 0; i < event->top_count; i++)
        output_append(&top, json_pack("{s:i, s:o}", "id", event->top[i].id, "logprob",
                                      output_number(event->top[i].logprob)));
    output_append(&tokens->top, top);
}

bool answer_open(PrintedAnswer *answer, const LlmRequest *request, bool ids_as_text, Error *err) {
    answer->ids_as_text = ids_as_text;
    answer->wants_top = request->top_logprobs > 0;
    answer->wants_prompt = request->prompt_logprobs;
    answer->is_sampled = request->temperature > 0;
    answer->prompt = tokens_create();
    answer->output = tokens_create();
    answer->text_stream = open_memstream(&answer->text.data, &answer->text.size);
    return answer->text_stream || error_no_memory(err);
}

static bool start_field(ByteBuffer *calls, const char *text, Error *err) {
    return buffer_append(calls, (Span){"", 1}, err) && buffer_append(calls, span_of(text), err);
}

static bool add_piece(PrintedAnswer *answer, const LlmPiece *piece, Error *err) {
    switch (piece->kind) {
    case LLM_PIECE_THOUGHT:
        return buffer_append(&answer->thoughts, (Span){piece->text, piece->text_size}, err);
    case LLM_PIECE_CALL:
        return start_field(&answer->calls, piece->id, err) && start_field(&answer->calls, piece->text, err) &&
               start_field(&answer->calls, "", err);
    case LLM_PIECE_ARGUMENTS: return buffer_append(&answer->calls, span_of(piece->text), err);
    default: return true;
    }
}

void answer_add(PrintedAnswer *answer, const LlmEvent *event) {
    fwrite(event->text, 1, event->text_size, answer->text_stream);
    for (int i = 0; i < event->piece_count && answer->failure.kind == ERROR_NONE; i++)
        add_piece(answer, &event->pieces[i], &answer->failure);
    switch (event->kind) {
    case LLM_EVENT_PROMPT_TOKEN: tokens_add(&answer->prompt, event); break;
    case LLM_EVENT_TOKEN:
        if (answer->ids_as_text)
            fprintf(answer->text_stream, "%s%d", json_array_size(answer->output.ids) ? "," : "",
                    event->token.id);
        tokens_add(&answer->output, event);
        break;
    case LLM_EVENT_DONE: answer->done = *event; break;
    case LLM_EVENT_FAILED: session_error(event->error, &answer->failure); break;
    }
    answer->ended = event->kind == LLM_EVENT_DONE || event->kind == LLM_EVENT_FAILED;
}

/* Brings `text` up to date. */
static bool flush_text(PrintedAnswer *answer, Error *err) {
    FILE *stream = answer->text_stream;
    return !stream || (fflush(stream) == 0 && !ferror(stream)) || error_no_memory(err);
}

bool answer_print_text(PrintedAnswer *answer, Error *err) {
    if (!flush_text(answer, err))
        return false;
    if (answer->text.size > answer->printed)
        fwrite(answer->text.data + answer->printed, 1, answer->text.size - answer->printed, stdout);
    answer->printed = answer->text.size;
    /* A failed line of --input keeps its place. */
    if (answer->ended && (answer->failure.kind == ERROR_NONE || answer->printed > 0 || answer->line > 0))
        putchar('\n');
    return output_flush(err);
}

/* In the form that a conversation takes back. */
static json_t *describe_calls(const ByteBuffer *calls) {
    json_t *list = json_array();
    for (const char *at = calls->data; at < calls->data + calls->size;) {
        const char *fields[3];
        for (size_t i = 0; i < COUNT_OF(fields); at += 1 + strlen(fields[i++]))
            fields[i] = at < calls->data + calls->size ? at + 1 : "";
        output_append(&list, json_pack("{s:s, s:s, s:{s:s, s:s}}", "id", fields[0], "type", "function",
                                       "function", "name", fields[1], "arguments", fields[2]));
    }
    return list;
}

static json_t *describe_success(const PrintedAnswer *answer) {
    json_t *line =
        json_pack("{s:s%, s:O, s:O, s:i, s:s}", "text", answer->text.data, answer->text.size, "token_ids",
                  answer->output.ids, "logprobs", answer->output.logprobs, "prompt_tokens",
                  answer->done.prompt_tokens, "finish_reason", llm_finish_name(answer->done.finish));
    if (answer->is_sampled || answer->done.sampled) /* as a string, since most JSON readers would round it */
        output_set(&line, "seed", json_sprintf("%" PRIu64, answer->done.seed));
    if (answer->thoughts.size > 0)
        output_set(&line, "reasoning", json_stringn(answer->thoughts.data, answer->thoughts.size));
    if (answer->calls.size > 0)
        output_set(&line, "tool_calls", describe_calls(&answer->calls));
    if (answer->done.is_cut_short)
        output_set(&line, "cut_short", json_true());
    if (answer->wants_top)
        output_set(&line, "top_logprobs", json_incref(answer->output.top));
    if (answer->wants_prompt)
        output_set(&line, "prompt_logprobs", json_incref(answer->prompt.logprobs));
    if (answer->wants_prompt && answer->wants_top)
        output_set(&line, "prompt_top_logprobs", json_incref(answer->prompt.top));
    return line;
}

json_t *answer_describe(PrintedAnswer *answer) {
    Error no_memory;
    if (!flush_text(answer, &no_memory))
        return NULL;
    if (answer->failure.kind == ERROR_NONE)
        return describe_success(answer);
    return json_pack("{s:o, s:s}", "error", output_string(answer->failure.message), "finish_reason", "error");
}

void answer_free(PrintedAnswer *answer) {
    if (answer->text_stream)
        fclose(answer->text_stream);
    free(answer->text.data);
    free(answer->thoughts.data);
    free(answer->calls.data);
    tokens_free(&answer->prompt);
    tokens_free(&answer->output);
    *answer = (PrintedAnswer){0};
}
