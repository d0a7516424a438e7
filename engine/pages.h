/* Who has which page of the KV cache, and the prefix cache: a full page that its users have left keeps its
 * contents, and is found again by its tokens and all those before, until the room is needed. Slots of
 * recurrent state are kept in the same way (engine/slots.h). */
#pragma once

#include "common/error.h"
#include "common/tensor/maths.h"

typedef struct Pages Pages;

/* Names the tokens of some whole pages, exactly. PREFIX_EMPTY is that of none. */
typedef uint64_t Prefix;
#define PREFIX_EMPTY ((Prefix)0)

/* The name of no pages, for the requests of one cache space. It begins other names than any other space's. */
static inline Prefix prefix_root(uint64_t space) {
    return space ? space | (Prefix)1 << 63 : PREFIX_EMPTY;
}

/* Names the contents of a page that is set aside. It is never 0. */
typedef uint64_t Ticket;

Pages *pages_create(int count, Error *err);

/* Accepts NULL. */
void pages_free(Pages *pages);

/* Those that nobody uses, cached or not. */
int pages_available(const Pages *pages);

/* A page to fill; one must be available. Memory that was touched before is used first, and the cached page
 * that has been idle longest, last. */
int32_t pages_take(Pages *pages);

/* The name of `before` continued with these PAGE_TOKENS tokens, or PREFIX_EMPTY if that page is not cached.
 */
Prefix pages_name(const Pages *pages, Prefix before, const int32_t *tokens);

/* Becomes a user of the page that continues `*prefix` with these PAGE_TOKENS tokens, and extends `*prefix`.
 * -1 if none is cached. */
int32_t pages_share(Pages *pages, Prefix *prefix, const int32_t *tokens);

/* Offers a page from pages_take, now computed, to pages_share, and extends `*prefix`. */
void pages_publish(Pages *pages, int32_t page, Prefix *prefix, const int32_t *tokens);

/* Release a sequence's last page first, so that its start stays cached longest. */
void pages_release(Pages *pages, int32_t page);

/* The same, but of the cached pages this one will be taken first. */
void pages_release_to_front(Pages *pages, int32_t page);

/* Call before releasing a page that cannot be published yet. It will keep its contents as a cached page does,
 * and may be published for as long as pages_is_set_aside says so. */
Ticket pages_set_aside(Pages *pages, int32_t page);
bool pages_is_set_aside(const Pages *pages, int32_t page, Ticket ticket);

/* These do nothing unless the page is still set aside, published or not. The first makes it the cached page
 * that has been idle least. The second makes it blank, though its users may read it until they release it. */
void pages_renew(Pages *pages, int32_t page, Ticket ticket);
void pages_forget(Pages *pages, int32_t page, Ticket ticket);
