#include "engine/sequence.h"

#include <limits.h>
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
    size_t page_count = (size_t)CEIL_DIV(capacity, PAGE_TOKENS);
    int32_t *pages = realloc(sequence->pages, page_count * sizeof *pages);
    if (!pages)
        return error_no_memory(err);
    sequence->pages = pages;
    if (sequence->window.pool) {
        WindowPage *windowed = realloc(sequence->window.pages, page_count * sizeof *windowed);
        if (!windowed)
            return error_no_memory(err);
        sequence->window.pages = windowed;
    }
    sequence->capacity = capacity;
    return true;
}

Sequence *sequence_create(const Request *request, const Limits *limits, Pages *window_pool, Pages *slot_pool,
                          Error *err) {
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
                           .slots = slots_empty(slot_pool),
                           .cached_tokens = -1,
                           .scored = request->prompt_logprobs ? 1 : request->prompt_count};
    if (window_pool)
        sequence->window = (Window){.pool = window_pool,
                                    .behind = window_span(limits->window) - 1,
                                    .prompt = request->prompt_count / PAGE_TOKENS};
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
    free(sequence->window.pages);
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

/* How far the prefix cache follows a sequence, in pages. */
typedef struct {
    int fork;      /* as far as the pages themselves go */
    int shared;    /* as far as a last window and a snapshot are there too, where the model has those */
    Prefix before; /* the name of all the shared pages but the last */
} Match;

static Match find_match(const Sequence *sequence, const Pages *pages, int most) {
    const Window *window = &sequence->window;
    const Pages *snapshots = sequence->slots.pool;
    Match match = {0};
    Prefix prefix = PREFIX_EMPTY;
    int unbroken = 0; /* how many pages in a row the windows' pool has, up to the fork */
    while (match.fork < most) {
        const int32_t *tokens = sequence->tokens + match.fork * PAGE_TOKENS;
        Prefix before = prefix;
        prefix = pages_name(pages, before, tokens);
        if (prefix == PREFIX_EMPTY)
            break;
        match.fork++;
        unbroken =
            !window->pool || pages_name(window->pool, before, tokens) != PREFIX_EMPTY ? unbroken + 1 : 0;
        if (unbroken >= MIN(window->behind, match.fork) &&
            (!snapshots || pages_name(snapshots, before, tokens) != PREFIX_EMPTY)) {
            match.shared = match.fork;
            match.before = before;
        }
    }
    return match;
}

/* Shares a last window and a snapshot within the first `most` pages. Returns the pages that they follow. */
static int share_window_and_snapshot(Sequence *sequence, const Pages *pages, int most) {
    const Request *request = &sequence->request;
    Slots *slots = &sequence->slots;
    Match match = find_match(sequence, pages, most);
    if (sequence->window.pool)
        window_share(&sequence->window, pages, sequence->tokens, match.shared, match.fork);
    if (slots->pool && match.shared > 0)
        slots_share(slots, match.before, sequence->tokens + (match.shared - 1) * PAGE_TOKENS);
    /* A request that only scores its prompt publishes nothing. */
    if (slots->pool && !request->no_cache && sequence->end > request->prompt_count)
        slots_plan_snapshots(slots, match.shared, match.fork, request->prompt_count);
    return match.shared;
}

void sequence_share_pages(Sequence *sequence, Pages *pages) {
    /* The rows that give its next token, or a prompt token's score, have to be computed. */
    bool scoring = sequence->scored < sequence->request.prompt_count;
    int skippable = sequence->request.no_cache ? 0 : (scoring ? sequence->scored : sequence->count) - 1;
    if (sequence->window.pool || sequence->slots.pool)
        skippable = PAGE_TOKENS * share_window_and_snapshot(sequence, pages, skippable / PAGE_TOKENS);
    for (; sequence->scheduled + PAGE_TOKENS <= skippable; sequence->scheduled += PAGE_TOKENS) {
        int32_t page = pages_share(pages, &sequence->prefix, sequence->tokens + sequence->scheduled);
        if (page < 0)
            break;
        sequence->pages[sequence->page_count++] = page;
    }
    sequence->known_pages = sequence->page_count;
}

int sequence_pages_lacking(const Sequence *sequence) {
    return CEIL_DIV(sequence_inputs(sequence), PAGE_TOKENS) - sequence->page_count;
}

void sequence_take_pages(Sequence *sequence, Pages *pages) {
    while (sequence_pages_lacking(sequence) > 0)
        sequence->pages[sequence->page_count++] = pages_take(pages);
}

int sequence_window_room(const Sequence *sequence) {
    return sequence->window.pool ? window_reach(&sequence->window) - sequence->scheduled : INT_MAX;
}

void sequence_schedule(Sequence *sequence, int count) {
    if (sequence->slots.pool)
        slots_schedule(&sequence->slots, (Range){sequence->scheduled, count}, sequence_inputs(sequence));
    sequence->scheduled += count;
    if (sequence->window.pool)
        window_extend(&sequence->window, sequence->scheduled);
}

void sequence_advance_window(Sequence *sequence) {
    int unpublished = sequence->request.no_cache ? INT_MAX : sequence->known_pages;
    window_advance(&sequence->window, sequence->scheduled, unpublished);
}

void sequence_publish_pages(Sequence *sequence, Pages *pages, int computed) {
    for (; !sequence->request.no_cache && sequence->known_pages < computed / PAGE_TOKENS;
         sequence->known_pages++) {
        const int32_t *tokens = sequence->tokens + sequence->known_pages * PAGE_TOKENS;
        if (sequence->window.pool)
            window_publish(&sequence->window, sequence->known_pages, sequence->prefix, tokens);
        if (sequence->slots.pool)
            slots_publish(&sequence->slots, sequence->known_pages, sequence->prefix, tokens);
        pages_publish(pages, sequence->pages[sequence->known_pages], &sequence->prefix, tokens);
    }
}

void sequence_release_pages(Sequence *sequence, Pages *pages) {
    while (sequence->page_count > 0)
        pages_release(pages, sequence->pages[--sequence->page_count]);
    if (sequence->window.pool)
        window_release(&sequence->window);
    if (sequence->slots.pool)
        slots_release(&sequence->slots, sequence->known_pages);
    sequence->scheduled = sequence->known_pages = 0;
    sequence->prefix = PREFIX_EMPTY;
}
