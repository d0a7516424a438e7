#include "client/translate.h"

#include "proto/convert.h"

#include <stdio.h>

_Static_assert((int)LLM_ERROR_RUNTIME == ERROR_RUNTIME && (int)LLM_ERROR_INPUT == ERROR_INPUT, "same values");
_Static_assert((int)LLM_FINISH_LENGTH == WIRE__FINISH__LENGTH &&
                   (int)LLM_FINISH_CANCELLED == WIRE__FINISH__CANCELLED,
               "same values");

void translate_error(const Error *err, LlmError *out) {
    if (!out)
        return;
    out->kind = (LlmErrorKind)err->kind;
    snprintf(out->message, sizeof out->message, "%s", err->message);
}

static void store_token(LlmEventKind kind, const Wire__Token *token, EventStore *out) {
    out->event.kind = kind;
    out->event.token = (LlmToken){token->id, token->logprob};
    out->event.position = token->position;
    out->event.top = out->top;
    out->event.top_count = (int)token->n_top_ids;
    for (size_t i = 0; i < token->n_top_ids; i++)
        out->top[i] = (LlmToken){token->top_ids[i], token->top_logprobs[i]};
}

static void store_done(const Wire__Done *done, LlmEvent *event) {
    event->kind = LLM_EVENT_DONE;
    event->finish = (LlmFinish)done->finish;
    event->prompt_tokens = done->prompt_tokens;
    event->generated_tokens = done->generated_tokens;
    event->seed = done->seed;
    event->cached_tokens = done->cached_tokens;
    event->sampled = done->sampled;
    event->http_status = done->http_status;
    event->calls = done->calls;
    event->thought_tokens = done->thought_tokens;
    event->is_cut_short = done->is_cut_short;
}

static void store_failure(const News *news, EventStore *out) {
    Error err;
    if (news->message)
        err = convert_failure(news->message->event->failed);
    else if (news->failure)
        error_set(&err, news->failure_kind, "%s", news->failure);
    else
        error_no_memory(&err);
    translate_error(&err, &out->error);
    out->event.kind = LLM_EVENT_FAILED;
    out->event.error = &out->error;
}

void translate_event(const News *news, EventStore *out) {
    out->event = (LlmEvent){.size = sizeof(LlmEvent), .id = news->id, .user = news->user, .text = ""};
    if (!news->message) {
        store_failure(news, out);
        return;
    }
    const Wire__Event *event = news->message->event;
    if (event->text.len) {
        out->event.text = (const char *)event->text.data;
        out->event.text_size = event->text.len;
    }
    out->event.pieces = news->pieces;
    out->event.piece_count = news->pieces ? (int)event->n_pieces : 0;
    switch (event->kind_case) {
    case WIRE__EVENT__KIND_PROMPT_TOKEN: store_token(LLM_EVENT_PROMPT_TOKEN, event->prompt_token, out); break;
    case WIRE__EVENT__KIND_TOKEN: store_token(LLM_EVENT_TOKEN, event->token, out); break;
    case WIRE__EVENT__KIND_DONE: store_done(event->done, &out->event); break;
    default: store_failure(news, out); break;
    }
}

const char *llm_finish_name(LlmFinish finish) {
    switch (finish) {
    case LLM_FINISH_LENGTH: return "length";
    case LLM_FINISH_EOS_TOKEN: return "eos_token";
    case LLM_FINISH_STOP_SEQUENCE: return "stop_sequence";
    case LLM_FINISH_CANCELLED: return "cancelled";
    default: return "none";
    }
}
