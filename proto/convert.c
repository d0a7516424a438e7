#include "proto/convert.h"

Wire__Failure convert_error(const Error *error) {
    Wire__Failure failure = WIRE__FAILURE__INIT;
    failure.bad_input = error->kind == ERROR_INPUT;
    failure.message = (char *)error->message;
    return failure;
}

Error convert_failure(const Wire__Failure *failure) {
    Error error;
    error_set(&error, failure->bad_input ? ERROR_INPUT : ERROR_RUNTIME, "%s", failure->message);
    return error;
}

Sampling convert_sampling(const Wire__Options *options) {
    return (Sampling){.seed = options->seed,
                      .choice = options->choice,
                      .top_k = options->top_k,
                      .temperature = options->temperature,
                      .top_p = options->top_p,
                      .min_p = options->min_p,
                      .typical_p = options->typical_p,
                      .repetition_penalty = options->repetition_penalty,
                      .frequency_penalty = options->frequency_penalty,
                      .presence_penalty = options->presence_penalty};
}

static bool token_is_sound(const Wire__Token *token) {
    return token->n_top_ids == token->n_top_logprobs && token->n_top_ids <= MAX_TOP_LOGPROBS;
}

bool convert_event_is_sound(const Wire__Event *event) {
    for (size_t i = 0; i < event->n_pieces; i++)
        if ((unsigned)event->pieces[i]->kind > WIRE__PIECE__KIND__ARGUMENTS)
            return false;
    switch (event->kind_case) {
    case WIRE__EVENT__KIND_PROMPT_TOKEN: return token_is_sound(event->prompt_token);
    case WIRE__EVENT__KIND_TOKEN: return token_is_sound(event->token);
    case WIRE__EVENT__KIND_DONE:
        return event->done->finish >= WIRE__FINISH__LENGTH && event->done->finish <= WIRE__FINISH__CANCELLED;
    case WIRE__EVENT__KIND_FAILED: return true;
    default: return false;
    }
}

bool convert_event_is_last(const Wire__Event *event) {
    return event->kind_case == WIRE__EVENT__KIND_DONE || event->kind_case == WIRE__EVENT__KIND_FAILED;
}
