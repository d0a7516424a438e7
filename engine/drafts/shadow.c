#include "engine/drafts/shadow.h"

#include <stdlib.h>
#include <string.h>

static int32_t token_at(const Shadow *shadow, const Draft *draft, int position) {
    int32_t token = draft->tokens[position];
    return token < shadow->pools->limits.vocabulary ? token : 0;
}

static void copy_tokens(Shadow *shadow, const Draft *draft, int begin, int end) {
    for (int position = begin; position < end; position++)
        shadow->tokens[position] = token_at(shadow, draft, position);
}

static bool grow(Shadow *shadow, int tokens) {
    if (tokens <= shadow->capacity)
        return true;
    size_t capacity = (size_t)MAX(tokens, 2 * shadow->capacity);
    int32_t *grown = realloc(shadow->tokens, capacity * sizeof *grown);
    if (!grown)
        return false;
    shadow->tokens = grown;
    int32_t *pages = realloc(shadow->pages, CEIL_DIV(capacity, PAGE_TOKENS) * sizeof *pages);
    if (!pages)
        return false;
    shadow->pages = pages;
    shadow->capacity = (int)capacity;
    return true;
}

/* ---- Pages and slots ---- */

static Shadow blank_shadow(ShadowPools *pools, const Draft *draft) {
    return (Shadow){.pools = pools,
                    .prefix = prefix_root(draft->request->cache_space),
                    .tip_slot = NO_SLOT,
                    .settled_slot = NO_SLOT};
}

static bool uses_prefix_cache(const Shadow *shadow, const Draft *draft) {
    return !shadow->pools->slots && !draft->request->no_cache;
}

Shadow shadow_open(ShadowPools *pools, const Draft *draft) {
    Shadow shadow = blank_shadow(pools, draft);
    int skippable = draft->known - 1;
    if (!uses_prefix_cache(&shadow, draft) || skippable >= pools->limits.max_context ||
        !grow(&shadow, skippable))
        return shadow;
    for (; shadow.count + PAGE_TOKENS <= skippable; shadow.count += PAGE_TOKENS) {
        copy_tokens(&shadow, draft, shadow.count, shadow.count + PAGE_TOKENS);
        int32_t page = pages_share(pools->pages, &shadow.prefix, shadow.tokens + shadow.count);
        if (page < 0)
            break;
        shadow.pages[shadow.page_count++] = page;
    }
    shadow.certain = shadow.computed = shadow.count;
    shadow.published = shadow.page_count;
    return shadow;
}

void shadow_close(Shadow *shadow) {
    while (shadow->page_count > 0)
        pages_release(shadow->pools->pages, shadow->pages[--shadow->page_count]);
    if (shadow->tip_slot != NO_SLOT) {
        pages_release(shadow->pools->slots, shadow->tip_slot);
        pages_release(shadow->pools->slots, shadow->settled_slot);
    }
    free(shadow->tokens);
    free(shadow->pages);
}

static int pages_lacking(const Shadow *shadow, int position) {
    return CEIL_DIV(position, PAGE_TOKENS) - shadow->page_count;
}

static bool lacks_slots(const Shadow *shadow) {
    return shadow->pools->slots && shadow->tip_slot == NO_SLOT;
}

bool shadow_has_room(const Shadow *shadow, int position) {
    const ShadowPools *pools = shadow->pools;
    return position <= pools->limits.max_context &&
           pages_lacking(shadow, position) <= pages_available(pools->pages) &&
           (!lacks_slots(shadow) || pages_available(pools->slots) >= SHADOW_SLOTS);
}

bool shadow_reserve(Shadow *shadow, const Draft *draft, int position) {
    ShadowPools *pools = shadow->pools;
    if (!shadow_has_room(shadow, position) || !grow(shadow, position)) {
        shadow_close(shadow);
        *shadow = blank_shadow(pools, draft);
        return false;
    }
    while (pages_lacking(shadow, position) > 0)
        shadow->pages[shadow->page_count++] = pages_take(pools->pages);
    if (lacks_slots(shadow)) {
        shadow->tip_slot = pages_take(pools->slots);
        shadow->settled_slot = pages_take(pools->slots);
    }
    return true;
}

void shadow_publish(Shadow *shadow, const Draft *draft) {
    /* The newest known token may yet be read again, for the guess that follows it. */
    int final = MIN(shadow->computed, draft->known - 1);
    for (; uses_prefix_cache(shadow, draft) && shadow->published < final / PAGE_TOKENS; shadow->published++)
        pages_publish(shadow->pools->pages, shadow->pages[shadow->published], &shadow->prefix,
                      shadow->tokens + shadow->published * PAGE_TOKENS);
}

/* ---- Reading ---- */

/* The latest position, up to `wanted`, from which it can go on. */
static int resumable(const Shadow *shadow, int wanted) {
    if (shadow->computed <= wanted)
        return shadow->computed;
    return shadow->pools->slots ? shadow->settled : wanted;
}

void shadow_follow(Shadow *shadow, const Draft *draft, int position) {
    int end = MIN(shadow->count, position), same = shadow->certain;
    while (same < end && shadow->tokens[same] == token_at(shadow, draft, same))
        same++;
    shadow->certain = MIN(same, draft->known);
    if (same < end) {
        shadow->count = same;
        shadow->computed = resumable(shadow, same);
    }
}

int shadow_backlog(const Shadow *shadow, int position) {
    return position - resumable(shadow, position - 1);
}

/* Returns the slot that the rows start from. The settled state moves up as far as they let it, but stays
 * before the newest known token. */
static int32_t plan_saves(Shadow *shadow, Range positions, int known, int32_t *saves) {
    int last = positions.count - 1, anchor = known - 1;
    if (positions.begin > shadow->settled && positions.begin <= anchor) {
        int32_t spare = shadow->settled_slot;
        shadow->settled_slot = shadow->tip_slot;
        shadow->tip_slot = spare;
        shadow->settled = positions.begin;
    }
    int32_t first = positions.begin == shadow->settled ? shadow->settled_slot : shadow->tip_slot;
    int anchor_row = anchor - 1 - positions.begin;
    if (anchor_row >= 0 && anchor_row < last) {
        saves[anchor_row] = shadow->settled_slot;
        shadow->settled = anchor;
    }
    saves[last] = shadow->tip_slot;
    return first;
}

void shadow_read(Shadow *shadow, const Draft *draft, int position, int rows, const Batch *batch,
                 BatchCounts *at) {
    Range positions = {resumable(shadow, position - 1), rows};
    int end = positions.begin + rows, pages = CEIL_DIV(end, PAGE_TOKENS);
    copy_tokens(shadow, draft, positions.begin, end);
    shadow->count = MAX(shadow->count, end);
    shadow->computed = end;

    int32_t *saves = batch->saves + at->rows;
    for (int i = 0; i < rows; i++)
        saves[i] = NO_SLOT;
    int32_t slot = shadow->pools->slots ? plan_saves(shadow, positions, draft->known, saves) : NO_SLOT;
    batch->sequences[at->sequences++] = (BatchSequence){
        at->rows, rows, positions.begin, {[STATE_PAGED] = at->pages, [STATE_WINDOWED] = at->pages}, slot};
    memcpy(batch->tokens + at->rows, shadow->tokens + positions.begin, (size_t)rows * sizeof(int32_t));
    memcpy(batch->page_tables + at->pages, shadow->pages, (size_t)pages * sizeof(int32_t));
    at->rows += rows;
    at->pages += pages;
}
