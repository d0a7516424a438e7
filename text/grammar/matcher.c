#include "text/grammar/matcher.h"

#include "text/grammar/compiled.h"
#include "text/grammar/guess.h"
#include "text/grammar/trie_nodes.h"

#include <stdlib.h>

/* A mask that took fewer trie nodes is made again about as fast as it is copied. */
enum { HISTORY = MATCHER_MAX_REWIND + 1, WORTH_KEEPING = 200 };

typedef struct {
    Term state; /* what must still be written */
    Spacing spacing;
} Progress;

struct Matcher {
    Grammar *grammar;
    const TokenTrie *trie;
    Matcher *next, **link; /* in the grammar's list, and the pointer there that leads here */
    size_t taken;
    Progress history[HISTORY]; /* a ring, with an entry after each of the last tokens */
};

static Progress *progress_of(Matcher *matcher) {
    return &matcher->history[matcher->taken % HISTORY];
}

Matcher *matcher_create(Grammar *grammar, const TokenTrie *trie, Error *err) {
    Matcher *matcher = malloc(sizeof *matcher);
    if (!matcher) {
        error_no_memory(err);
        return NULL;
    }
    *matcher = (Matcher){
        grammar, trie, grammar->matchers, &grammar->matchers, 0, {{grammar->start, SPACING_AT_START}}};
    if (matcher->next)
        matcher->next->link = &matcher->next;
    grammar->matchers = matcher;
    grammar->mask_words = trie->mask_words;
    return matcher;
}

void matcher_free(Matcher *matcher) {
    if (!matcher)
        return;
    *matcher->link = matcher->next;
    if (matcher->next)
        matcher->next->link = matcher->link;
    free(matcher);
}

/* Drops all that the grammar's matchers do not stand on. */
static void collect(Grammar *grammar) {
    size_t count = 0;
    for (const Matcher *matcher = grammar->matchers; matcher; matcher = matcher->next)
        count += HISTORY;
    Term **roots = malloc((count + 1) * sizeof *roots), **root = roots;
    if (!roots)
        return;
    for (Matcher *matcher = grammar->matchers; matcher; matcher = matcher->next)
        for (size_t i = 0; i < HISTORY; i++)
            *root++ = &matcher->history[i].state;
    store_collect(grammar->terms, roots, count);
    free(roots);
    grammar_forget_masks(grammar);
    grammar->kept_bytes = store_used_bytes(grammar->terms);
}

static Terms *begin_step(Grammar *grammar) {
    store_begin_step(grammar->terms);
    return grammar->terms;
}

/* Terms get new ids only here, so that of many grammars only the one in a step holds that step's litter. The
 * cache grows with what is kept, so that the cost of collecting stays in proportion to the work between
 * collections. */
static void end_step(Grammar *grammar) {
    size_t allowance = grammar->cache_bytes > 0 ? MAX(grammar->cache_bytes, grammar->kept_bytes) : 0;
    if (store_used_bytes(grammar->terms) > grammar->kept_bytes + allowance)
        collect(grammar);
}

/* The place that has the mask of `state`, or else the one that was used longest ago. */
static KeptMask *place_for(Grammar *grammar, Term state) {
    KeptMask *oldest = grammar->masks;
    for (size_t i = 0; i < COUNT_OF(grammar->masks); i++) {
        KeptMask *kept = &grammar->masks[i];
        if (kept->state == state)
            return kept;
        oldest = kept->last_use < oldest->last_use ? kept : oldest;
    }
    return oldest;
}

static bool is_empty(const uint32_t *mask, size_t words) {
    return mask[0] == 0 && memcmp(mask, mask + 1, (words - 1) * sizeof *mask) == 0;
}

static bool make_mask(Matcher *matcher, uint32_t *mask, Error *err) {
    Grammar *grammar = matcher->grammar;
    Terms *terms = begin_step(grammar);
    size_t size = grammar->mask_words * sizeof *mask;
    Term state = progress_of(matcher)->state;
    KeptMask *kept = place_for(grammar, state);
    if (kept->state == state) {
        kept->last_use = ++grammar->mask_uses;
        memcpy(mask, kept->words, size);
        return true;
    }
    size_t nodes = walk_mask(&grammar->walker, terms, matcher->trie, state, mask);
    if (!terms_ok(terms, err))
        return false;
    if (is_empty(mask, grammar->mask_words))
        return error_input(err, "the model has no token with which the grammar can go on");
    uint32_t *words = nodes >= WORTH_KEEPING ? realloc(kept->words, size) : NULL;
    if (words)
        *kept = (KeptMask){state, ++grammar->mask_uses, memcpy(words, mask, size)};
    return true;
}

bool matcher_mask(Matcher *matcher, uint32_t *mask, Error *err) {
    bool ok = make_mask(matcher, mask, err);
    end_step(matcher->grammar);
    return ok;
}

static bool advance(Matcher *matcher, int32_t token, bool *allowed, Error *err) {
    Terms *terms = begin_step(matcher->grammar);
    Progress next = *progress_of(matcher);
    next.state = walk_token(terms, matcher->trie, next.state, token);
    *allowed = false;
    if (!terms_ok(terms, err))
        return false;
    *allowed = next.state != TERM_NOTHING;
    if (*allowed) {
        spacing_take(&next.spacing, matcher->trie->tokens[token].bytes);
        matcher->taken++;
        *progress_of(matcher) = next;
    }
    return true;
}

bool matcher_advance(Matcher *matcher, int32_t token, bool *allowed, Error *err) {
    bool ok = advance(matcher, token, allowed, err);
    end_step(matcher->grammar);
    return ok;
}

void matcher_rewind(Matcher *matcher, int count) {
    matcher->taken -= (size_t)count;
}

int matcher_forced(Matcher *matcher, int32_t *tokens, int most) {
    Terms *terms = begin_step(matcher->grammar);
    const Progress *progress = progress_of(matcher);
    int count = guess_tokens(terms, matcher->trie, progress->state, progress->spacing, tokens, most);
    end_step(matcher->grammar);
    return count;
}
