#include "engine/pages.h"

#include "common/random.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

typedef struct Page {
    TAILQ_ENTRY(Page) idle_link;  /* while it has no users */
    LIST_ENTRY(Page) bucket_link; /* while it is cached */
    Prefix before, prefix;        /* `prefix` is PREFIX_EMPTY unless it is cached */
    Ticket ticket;                /* 0 unless it was set aside */
    int32_t tokens[PAGE_TOKENS];
    int users;
} Page;

typedef TAILQ_HEAD(, Page) PageQueue;
typedef LIST_HEAD(, Page) Bucket;

struct Pages {
    int count, touched, used;
    Prefix last_prefix; /* never reused, so a page whose predecessor was evicted is never found again */
    Ticket last_ticket;
    PageQueue blank, cached;
    Bucket *buckets; /* one for each page */
    Page all[];
};

Pages *pages_create(int count, Error *err) {
    Pages *pages = calloc(1, sizeof *pages + (size_t)count * sizeof(Page));
    if (pages)
        pages->buckets = calloc((size_t)count, sizeof *pages->buckets);
    if (!pages || !pages->buckets) {
        free(pages);
        error_no_memory(err);
        return NULL;
    }
    pages->count = count;
    TAILQ_INIT(&pages->blank);
    TAILQ_INIT(&pages->cached);
    return pages;
}

void pages_free(Pages *pages) {
    if (pages)
        free(pages->buckets);
    free(pages);
}

int pages_available(const Pages *pages) {
    return pages->count - pages->used;
}

static PageQueue *queue_of(Pages *pages, const Page *page) {
    return page->prefix == PREFIX_EMPTY && !page->ticket ? &pages->blank : &pages->cached;
}

static int32_t add_user(Pages *pages, Page *page) {
    if (page->users++ == 0) {
        TAILQ_REMOVE(queue_of(pages, page), page, idle_link);
        pages->used++;
    }
    return (int32_t)(page - pages->all);
}

/* It must have a user, so that it is in neither queue. */
static void make_blank(Page *page) {
    if (page->prefix != PREFIX_EMPTY)
        LIST_REMOVE(page, bucket_link);
    page->prefix = PREFIX_EMPTY;
    page->ticket = 0;
}

int32_t pages_take(Pages *pages) {
    if (TAILQ_EMPTY(&pages->blank) && pages->touched < pages->count) {
        Page *fresh = &pages->all[pages->touched++];
        TAILQ_INSERT_TAIL(&pages->blank, fresh, idle_link);
    }
    Page *page = TAILQ_FIRST(TAILQ_EMPTY(&pages->blank) ? &pages->cached : &pages->blank);
    int32_t number = add_user(pages, page);
    make_blank(page);
    return number;
}

static Bucket *bucket_of(const Pages *pages, Prefix before, const int32_t *tokens) {
    uint64_t hash = before;
    for (int i = 0; i < PAGE_TOKENS; i++)
        hash = random_mix(hash, (uint64_t)tokens[i]);
    return &pages->buckets[hash % (uint64_t)pages->count];
}

static Page *find(const Pages *pages, Prefix before, const int32_t *tokens) {
    Page *page = LIST_FIRST(bucket_of(pages, before, tokens));
    while (page && (page->before != before || memcmp(page->tokens, tokens, sizeof page->tokens) != 0))
        page = LIST_NEXT(page, bucket_link);
    return page;
}

Prefix pages_name(const Pages *pages, Prefix before, const int32_t *tokens) {
    const Page *page = find(pages, before, tokens);
    return page ? page->prefix : PREFIX_EMPTY;
}

int32_t pages_share(Pages *pages, Prefix *prefix, const int32_t *tokens) {
    Page *page = find(pages, *prefix, tokens);
    if (!page)
        return -1;
    *prefix = page->prefix;
    return add_user(pages, page);
}

/* If another sequence has published the same, this page stays its owner's alone. */
void pages_publish(Pages *pages, int32_t page, Prefix *prefix, const int32_t *tokens) {
    Page *cached = find(pages, *prefix, tokens);
    if (!cached) {
        cached = &pages->all[page];
        cached->before = *prefix;
        cached->prefix = ++pages->last_prefix;
        memcpy(cached->tokens, tokens, sizeof cached->tokens);
        Bucket *bucket = bucket_of(pages, *prefix, tokens);
        LIST_INSERT_HEAD(bucket, cached, bucket_link);
    }
    *prefix = cached->prefix;
}

void pages_release(Pages *pages, int32_t page) {
    Page *released = &pages->all[page];
    if (--released->users == 0) {
        TAILQ_INSERT_TAIL(queue_of(pages, released), released, idle_link);
        pages->used--;
    }
}

void pages_release_to_front(Pages *pages, int32_t page) {
    Page *released = &pages->all[page];
    if (--released->users == 0) {
        TAILQ_INSERT_HEAD(queue_of(pages, released), released, idle_link);
        pages->used--;
    }
}

Ticket pages_set_aside(Pages *pages, int32_t page) {
    return pages->all[page].ticket = ++pages->last_ticket;
}

bool pages_is_set_aside(const Pages *pages, int32_t page, Ticket ticket) {
    return ticket && pages->all[page].ticket == ticket;
}

void pages_renew(Pages *pages, int32_t page, Ticket ticket) {
    if (pages_is_set_aside(pages, page, ticket))
        pages_release(pages, add_user(pages, &pages->all[page]));
}

void pages_forget(Pages *pages, int32_t page, Ticket ticket) {
    if (!pages_is_set_aside(pages, page, ticket))
        return;
    add_user(pages, &pages->all[page]);
    make_blank(&pages->all[page]);
    pages_release(pages, page);
}
