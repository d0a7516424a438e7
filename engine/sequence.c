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
    if (request->min_tokens < 0)
        return error_input(err, "min_tokens is %d; it must be 0 or more", request->min_tokens);
    return sampling_check(&request->sampling, err) &&
           sampling_check_biases(request->biases, (size_t)request->bias_count, limits->vocabulary, err);
}

bool sequence_reserve(Sequence *sequence, int tokens, Error *err) {
    if (tokens <= sequence->capacity)
        return true;
    int capacity = MAX(tokens, MIN(2 * sequence->capacity, sequence->end));
    int32_t *grown = realloc(sequence->tokens, (size_t)capacity * sizeof *grown);
    if (!grown)
        return error_no_memory(err);
    sequence->tokens = grown;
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

/* NULL if there is no memory. */
static void *copy_of(const void *items, int count, size_t size) {
    void *copy = calloc((size_t)count + 1, size);
    return copy && count ? memcpy(copy, items, (size_t)count * size) : copy;
}

static bool copy_arrays(Sequence *sequence, const Request *request, Error *err) {
    Request *own = &sequence->request;
    own->biases = copy_of(request->biases, request->bias_count, sizeof *request->biases);
    own->stop_tokens = copy_of(request->stop_tokens, request->stop_token_count, sizeof *request->stop_tokens);
    if (!own->biases || !own->stop_tokens || !sequence_reserve(sequence, request->token_count, err))
        return error_no_memory(err);
    memcpy(sequence->tokens, request->tokens, (size_t)request->token_count * sizeof *request->tokens);
    return true;
}

static bool make_own_mask(Sequence *sequence, Error *err) {
    return masks_make(&sequence->masks, OWN_MASK, &sequence->request, sequence->count, err);
}

/* The known tokens from `position` on are new output. A constraint follows them when it is given the time. */
static bool note_output(Sequence *sequence, int position, Error *err) {
    if (sequence->count == sequence->end)
        return true;
    if (!sequence->request.constraint)
        return make_own_mask(sequence, err);
    sequence->lag = sequence->count - position + 1;
    return true;
}

bool sequence_follow(Sequence *sequence, Error *err) {
    if (--sequence->lag == 0)
        return make_own_mask(sequence, err);
    Constraint *constraint = sequence->request.constraint;
    int position = sequence->count - sequence->lag;
    bool allowed;
    return constraint->advance(constraint, sequence->tokens[position], &allowed, err) &&
           (allowed ||
            error_runtime(err, "the token at position %d does not fit the request's grammar", position));
}

static void destroy_constraint(Constraint *constraint) {
    if (constraint)
        constraint->destroy(constraint);
}

static int end_of_request(const Request *request, const Limits *limits) {
    return request->max_tokens < 0 ? limits->max_context : request->prompt_count + request->max_tokens;
}

Sequence *sequence_create(const Request *request, const Model *model, const Limits *limits,
                          Pages *window_pool, Pages *slot_pool, Error *err) {
    Sequence *sequence = NULL;
    bool ok = check_request(request, limits, err) &&
              (request->token_count <= end_of_request(request, limits) ||
               error_input(err, "the request already has more output than it asks for")) &&
              ((sequence = malloc(sizeof *sequence)) || error_no_memory(err));
    if (!ok) {
        destroy_constraint(request->constraint);
        return NULL;
    }
    *sequence = (Sequence){.request = *request,
                           .count = request->token_count,
                           .end = end_of_request(request, limits),
                           .scored = request->prompt_logprobs ? 1 : request->prompt_count,
                           .masks = {.model = model},
                           .prefix = prefix_root(request->cache_space),
                           .slots = slots_empty(slot_pool),
                           .cached_tokens = -1};
    if (window_pool)
        sequence->window = (Window){.pool = window_pool,
                                    .behind = window_span(limits->window) - 1,
                                    .prompt = request->prompt_count / PAGE_TOKENS};
    sequence->request.tokens = NULL;
    sequence->request.top_logprobs = MIN(request->top_logprobs, limits->vocabulary);
    if (copy_arrays(sequence, request, err) && note_output(sequence, request->prompt_count, err))
        return sequence;
    sequence_free(sequence);
    return NULL;
}

static void forget_memos(Sequence *sequence) {
    for (DraftMemo **memo = sequence->memos; memo < sequence->memos + MAX_DRAFTERS; memo++) {
        if (*memo)
            (*memo)->destroy(*memo);
        *memo = NULL;
    }
}

void sequence_free(Sequence *sequence) {
    forget_memos(sequence);
    destroy_constraint(sequence->request.constraint);
    free((void *)sequence->request.biases);
    free((void *)sequence->request.stop_tokens);
    free(sequence->masks.words);
    free(sequence->tokens);
    free(sequence->pages);
    free(sequence->window.pages);
    free(sequence);
}

/* ---- Its tokens ---- */

bool sequence_ends_at(const Sequence *sequence, int32_t token) {
    const Request *request = &sequence->request;
    return (!request->ignore_eos || request->constraint) && model_is_eos(sequence->masks.model, token);
}

static int count_guesses(const Sequence *sequence) {
    return MAX(sequence->scheduled - sequence->count, 0);
}

/* A guess that would make the request fail is only left out. If it is right, the request fails in its own
 * time. */
static bool steer_past_guess(Sequence *sequence, int index) {
    Constraint *constraint = sequence->request.constraint;
    int position = sequence->scheduled;
    Error ignored;
    bool allowed = true;
    if (constraint &&
        !(constraint->advance(constraint, sequence->tokens[position], &allowed, &ignored) && allowed))
        return false;
    if (masks_make(&sequence->masks, FIRST_GUESS_MASK + index, &sequence->request, position + 1, &ignored))
        return true;
    if (constraint)
        constraint->rewind(constraint, 1);
    return false;
}

bool sequence_guess(Sequence *sequence, Pages *pages, float chance, int index) {
    if (sequence_ends_at(sequence, sequence->tokens[sequence->scheduled]) ||
        !steer_past_guess(sequence, index))
        return false;
    sequence->chances[count_guesses(sequence)] = chance;
    if (sequence->scheduled++ == sequence->page_count * PAGE_TOKENS)
        sequence->pages[sequence->page_count++] = pages_take(pages);
    if (sequence->window.pool)
        window_extend(&sequence->window, sequence->scheduled);
    if (sequence->slots.pool)
        slots_guess(&sequence->slots);
    return true;
}

float sequence_worth(const Sequence *sequence) {
    float worth = 1;
    for (int i = 0; i < count_guesses(sequence); i++)
        worth *= sequence->chances[i];
    return worth;
}

bool sequence_confirm(Sequence *sequence, int32_t token) {
    if (count_guesses(sequence) == 0 || sequence->tokens[sequence->count] != token)
        return false;
    if (sequence->slots.pool)
        slots_confirm(&sequence->slots, sequence->count);
    sequence->count++;
    memmove(sequence->chances, sequence->chances + 1, (size_t)count_guesses(sequence) * sizeof(float));
    return true;
}

/* What they held is given up at once. A step in flight may still write there, but whoever takes it writes
 * later. */
static void drop_guesses(Sequence *sequence, Pages *pages) {
    Constraint *constraint = sequence->request.constraint;
    if (constraint)
        constraint->rewind(constraint, count_guesses(sequence));
    sequence->scheduled = sequence->count;
    sequence->misses++;
    while (sequence->page_count > CEIL_DIV(sequence->count, PAGE_TOKENS))
        pages_release(pages, sequence->pages[--sequence->page_count]);
    if (sequence->window.pool)
        window_retreat(&sequence->window, sequence->count);
    if (sequence->slots.pool)
        slots_drop_guesses(&sequence->slots);
}

bool sequence_append(Sequence *sequence, Pages *pages, int32_t token, Error *err) {
    if (count_guesses(sequence) > 0)
        drop_guesses(sequence, pages);
    if (!sequence_reserve(sequence, sequence->count + 1, err))
        return false;
    sequence->tokens[sequence->count++] = token;
    return note_output(sequence, sequence->count - 1, err);
}

int sequence_inputs(const Sequence *sequence) {
    return MIN(sequence->count, sequence->end - 1);
}

bool sequence_is_decoding(const Sequence *sequence) {
    return sequence->count > sequence->request.prompt_count && sequence->scheduled >= sequence->count - 1;
}

int sequence_unread(const Sequence *sequence) {
    return sequence_inputs(sequence) - (sequence->is_running ? sequence->scheduled : sequence->likely_cached);
}

/* ---- Its pages ---- */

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
    Prefix prefix = sequence->prefix;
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
        window_share(&sequence->window, pages, sequence->prefix, sequence->tokens, match.shared, match.fork);
    if (slots->pool && match.shared > 0)
        slots_share(slots, match.before, sequence->tokens + (match.shared - 1) * PAGE_TOKENS);
    /* A request that only scores its prompt publishes nothing. */
    if (slots->pool && !request->no_cache && sequence->end > request->prompt_count)
        slots_plan_snapshots(slots, match.shared, match.fork, request->prompt_count);
    return match.shared;
}

/* The rows that give its next token, or a prompt token's score, have to be computed. */
static int skippable_tokens(const Sequence *sequence) {
    bool scoring = sequence->scored < sequence->request.prompt_count;
    return sequence->request.no_cache ? 0 : (scoring ? sequence->scored : sequence->count) - 1;
}

void sequence_note_cached(Sequence *sequence, const Pages *pages) {
    Match match = find_match(sequence, pages, skippable_tokens(sequence) / PAGE_TOKENS);
    sequence->likely_cached = match.shared * PAGE_TOKENS;
}

void sequence_share_pages(Sequence *sequence, Pages *pages) {
    int skippable = skippable_tokens(sequence);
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
    if (sequence->window.pool)
        window_advance(&sequence->window, MIN(sequence->scheduled, sequence->count), unpublished);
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

void sequence_publish_unfinished(Sequence *sequence, Pages *pages) {
    int computed = MIN(sequence->scheduled, sequence->count);
    bool has_more = computed / PAGE_TOKENS > sequence->known_pages;
    if (sequence->is_answered || sequence->request.no_cache || !has_more)
        return;
    if (sequence->slots.pool && computed % PAGE_TOKENS == 0)
        slots_leave_own(&sequence->slots, computed);
    sequence_publish_pages(sequence, pages, computed);
}

void sequence_release_pages(Sequence *sequence, Pages *pages) {
    forget_memos(sequence);
    while (sequence->page_count > 0)
        pages_release(pages, sequence->pages[--sequence->page_count]);
    if (sequence->window.pool)
        window_release(&sequence->window);
    if (sequence->slots.pool)
        slots_release(&sequence->slots, sequence->known_pages);
    sequence->scheduled = sequence->known_pages = 0;
    sequence->prefix = prefix_root(sequence->request.cache_space);
}
