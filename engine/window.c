#include "engine/window.h"

int window_span(int positions) {
    return 1 + CEIL_DIV(positions - 1, PAGE_TOKENS);
}

int window_pages_for_one(const Limits *limits) {
    return window_span(limits->window) + CEIL_DIV(limits->max_batch_tokens, PAGE_TOKENS);
}

/* The scheduler keeps a page back for each running request. */
int window_pages_for_all(const Limits *limits) {
    int64_t others = (int64_t)(limits->max_requests - 1) * (window_span(limits->window) + 1);
    return (int)MIN(window_pages_for_one(limits) + others, INT32_MAX);
}

void window_share(Window *window, const Pages *full, Prefix root, const int32_t *tokens, int shared,
                  int fork) {
    window->shared = shared;
    window->fork = fork;
    window->first = MAX(window->shared - window->behind, 0);
    window->end = window->shared;
    Prefix prefix = root;
    for (int place = 0; place < window->end; place++) {
        const int32_t *own = tokens + place * PAGE_TOKENS;
        Prefix before = prefix;
        prefix = pages_name(full, before, own);
        if (place >= window->first)
            window->pages[place] = (WindowPage){.number = pages_share(window->pool, &before, own)};
    }
}

int window_reach(const Window *window) {
    return (window->end + pages_available(window->pool)) * PAGE_TOKENS;
}

void window_extend(Window *window, int end) {
    while (window->end * PAGE_TOKENS < end)
        window->pages[window->end++] = (WindowPage){.number = pages_take(window->pool)};
}

/* A later prompt may part from this one a few tokens before `border`, so one more page counts. */
static bool is_in_window_before(const Window *window, int place, int border) {
    return place < border && place >= border - window->behind - 1;
}

/* The pool is too small to cache whole sequences, and one long prompt must not empty it. So it favours the
 * windows from which a later request is likely to go on: where this one began, where it parted from another,
 * and where its prompt ended. */
static bool is_worth_keeping(const Window *window, int place) {
    return place < window->shared || is_in_window_before(window, place, window->fork) ||
           is_in_window_before(window, place, window->prompt);
}

void window_advance(Window *window, int position, int unpublished) {
    for (; window->first < position / PAGE_TOKENS - window->behind; window->first++) {
        WindowPage *page = &window->pages[window->first];
        if (window->first >= unpublished)
            page->ticket = pages_set_aside(window->pool, page->number);
        if (is_worth_keeping(window, window->first))
            pages_release(window->pool, page->number);
        else
            pages_release_to_front(window->pool, page->number);
    }
}

void window_publish(Window *window, int place, Prefix before, const int32_t *tokens) {
    WindowPage page = window->pages[place];
    if (place >= window->first || pages_is_set_aside(window->pool, page.number, page.ticket))
        pages_publish(window->pool, page.number, &before, tokens);
}

void window_retreat(Window *window, int end) {
    while (window->end > MAX(window->first, CEIL_DIV(end, PAGE_TOKENS)))
        pages_release(window->pool, window->pages[--window->end].number);
}

void window_release(Window *window) {
    window_retreat(window, 0);
    window->first = window->end = 0;
}
