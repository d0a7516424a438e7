#include "client/translate.h"

#include <limits.h>
#include <string.h>

_Static_assert(LLM_LEFT_OUT_TEMPERATURE == (WIRE__LEFT_OUT__DO_SAMPLE | WIRE__LEFT_OUT__TEMPERATURE) &&
                   (int)LLM_LEFT_OUT_TOP_K == WIRE__LEFT_OUT__TOP_K &&
                   (int)LLM_LEFT_OUT_MAX_TOKENS == WIRE__LEFT_OUT__MAX_TOKENS &&
                   (int)LLM_LEFT_OUT_MIN_P == WIRE__LEFT_OUT__MIN_P,
               "same values");

static Wire__Options translate_options(const LlmRequest *request) {
    Wire__Options options = WIRE__OPTIONS__INIT;
    options.max_tokens = request->max_tokens;
    options.has_seed = request->has_seed;
    options.seed = request->seed;
    options.choice = request->choice;
    options.temperature = request->temperature;
    options.top_k = request->top_k;
    options.top_p = request->top_p;
    options.has_typical_p = request->typical_p != 0;
    options.typical_p = request->typical_p;
    options.repetition_penalty = request->repetition_penalty;
    options.frequency_penalty = request->frequency_penalty;
    options.presence_penalty = request->presence_penalty;
    options.top_logprobs = request->top_logprobs;
    options.prompt_logprobs = request->prompt_logprobs;
    options.ignore_eos = request->ignore_eos;
    options.has_no_cache = options.no_cache = request->no_cache;
    options.has_min_p = request->min_p != 0;
    options.min_p = request->min_p;
    options.has_min_tokens = request->min_tokens != 0;
    options.min_tokens = request->min_tokens;
    options.has_priority = request->priority != 0;
    options.priority = request->priority;
    return options;
}

static bool translate_prompt(const LlmRequest *request, Wire__Submit *submit, Error *err) {
    if (request->prompt_id_count && !request->prompt_ids)
        return error_input(err, "prompt_id_count is %zu, but prompt_ids is NULL", request->prompt_id_count);
    submit->n_prompt_ids = request->prompt_id_count;
    submit->prompt_ids = (int32_t *)request->prompt_ids;
    if (request->prompt) {
        submit->has_prompt = true;
        submit->prompt.data = (uint8_t *)request->prompt;
        submit->prompt.len = request->prompt_size ? request->prompt_size : strlen(request->prompt);
    }
    if (request->messages) {
        submit->has_messages = true;
        submit->messages = (ProtobufCBinaryData){strlen(request->messages), (uint8_t *)request->messages};
    }
    return true;
}

static bool translate_stops(const LlmRequest *request, Submission *out, Error *err) {
    for (size_t i = 0; i < request->stop_count; i++) {
        if (!request->stop || !request->stop[i])
            return error_input(err, "stop_count is %zu, but stop[%zu] is NULL", request->stop_count, i);
        out->stops[i] = (ProtobufCBinaryData){strlen(request->stop[i]), (uint8_t *)request->stop[i]};
    }
    out->submit.stop = out->stops;
    if (request->stop_token_id_count && !request->stop_token_ids)
        return error_input(err, "stop_token_id_count is %zu, but stop_token_ids is NULL",
                           request->stop_token_id_count);
    out->submit.stop_token_ids = (int32_t *)request->stop_token_ids;
    return true;
}

bool translate_request(const LlmRequest *request, uint64_t id, Submission *out, Error *err) {
    wire__wishes__init(&out->wishes);
    wire__biases__init(&out->biases);
    if (request->timeout_ms < 0)
        return error_input(err, "timeout_ms is %d; it must be 0 (no limit) or more", request->timeout_ms);
    if (request->model && strnlen(request->model, PATH_MAX) == PATH_MAX)
        return error_input(err, "the model's name has %d bytes or more, which no name has", PATH_MAX);
    Wire__Submit *submit = &out->submit;
    wire__submit__init(submit);
    out->options = translate_options(request);
    submit->id = id;
    if (request->model && request->model[0])
        submit->model = (char *)request->model;
    submit->options = &out->options;
    submit->timeout_ms = (uint32_t)request->timeout_ms;
    submit->n_stop = request->stop_count;
    submit->n_stop_token_ids = request->stop_token_id_count;
    submit->has_keep_special_tokens = submit->keep_special_tokens = request->keep_special_tokens;
    submit->has_left_out = true;
    submit->left_out = request->left_out;
    return translate_prompt(request, submit, err) && translate_wishes(request, out, err) &&
           wire_check_sizes(submit, err) && translate_stops(request, out, err);
}
