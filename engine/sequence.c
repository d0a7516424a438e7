#include "engine/sequence.h"

#include "common/maths.h"

#include <stdlib.h>
#include <string.h>

static bool check_request(const Request *request, const Limits *limits, Error *err) {
    int prompt = request->prompt_count;
    if (prompt < 1 || prompt > request->token_count)
        return error_input(err, "the prompt is empty");
    if (prompt > limits->max_input_tokens)
        return error_input(err, "the prompt has %d tokens, but the limit is %d (--max-input-tokens)", prompt,
                           limits->max_input_tokens);
    if (request->max_tokens < -1 || request->max_tokens > limits->max_context - prompt)
        return error_input(err,
                           "%d tokens of prompt and %d of output do not fit a context of %d (--max-context)",
                           prompt, request->max_tokens, limits->max_context);
    if (request->top_logprobs < 0 || request->top_logprobs > MAX_TOP_LOGPROBS)
        return error_input(err, "top_logprobs is %d; it must be from 0 to %d", request->top_logprobs,
                           MAX_TOP_LOGPROBS);
    for (int i = 0; i < request->token_count; i++)
        if (request->tokens[i] < 0 || request->tokens[i] >= limits->vocabulary)
            return error_input(err, "the token id %d is outside the vocabulary of %d", request->tokens[i],
                               limits->vocabulary);
    return sampling_check(&request->sampling, err);
}

static bool reserve(Sequence *sequence, int capacity, Error *err) {
    int32_t *tokens = realloc(sequence->tokens, (size_t)capacity * sizeof *tokens);
    if (!tokens)
        return error_no_memory(err);
    sequence->tokens = tokens;
    int32_t *pages = realloc(sequence->pages, (size_t)CEIL_DIV(capacity, PAGE_TOKENS) * sizeof *pages);
    if (!pages)
        return error_no_memory(err);
    sequence->pages = pages;
    sequence->capacity = capacity;
    return true;
}

Sequence *sequence_create(const Request *request, const Limits *limits, Error *err) {
    if (!check_request(request, limits, err))
        return NULL;
    int end = request->max_tokens < 0 ? limits->max_context : request->prompt_count + request->max_tokens;
    if (request->token_count > end) {
        error_input(err, "the request already has more output than it asks for");
        return NULL;
    }
    Sequence *sequence = malloc(sizeof *sequence);
    if (!sequence) {
        error_no_memory(err);
        return NULL;
    }
    *sequence = (Sequence){.request = *request,
                           .count = request->token_count,
                           .end = end,
                           .scored = request->prompt_logprobs ? 1 : request->prompt_count};
    sequence->request.tokens = NULL;
    sequence->request.top_logprobs = MIN(request->top_logprobs, limits->vocabulary);
    if (!reserve(sequence, request->token_count, err)) {
        sequence_free(sequence);
        return NULL;
    }
    memcpy(sequence->tokens, request->tokens, (size_t)request->token_count * sizeof *request->tokens);
    return sequence;
}

void sequence_free(Sequence *sequence) {
    free(sequence->tokens);
    free(sequence->pages);
    free(sequence);
}

bool sequence_append(Sequence *sequence, int32_t token, Error *err) {
    if (sequence->count == sequence->capacity &&
        !reserve(sequence, MIN(2 * sequence->capacity, sequence->end), err))
        return false;
    sequence->tokens[sequence->count++] = token;
    return true;
}

int sequence_inputs(const Sequence *sequence) {
    return MIN(sequence->count, sequence->end - 1);
}

bool sequence_is_decoding(const Sequence *sequence) {
    return sequence->count > sequence->request.prompt_count && sequence->scheduled >= sequence->count - 1;
}
