/* Assertions are resolved from right to left. Knowing all that may follow a place in the text, `$` asks that
 * it be empty, and a look-ahead intersects it with another pattern. */
#include "text/grammar/regex.h"

#include "text/grammar/algebra.h"
#include "text/grammar/regex_tree.h"

#include <stdlib.h>

/* The texts that may follow a place, if that place is the start of the text and if it is not. */
typedef struct {
    Term at_start, later;
} Sequel;

typedef struct {
    Terms *terms;
    const PatternNode *nodes;
    bool looks_ahead; /* anywhere in the pattern */
} Resolver;

static Sequel resolve(const Resolver *resolver, uint32_t index, Sequel after);

static Sequel either(Terms *terms, Sequel one, Sequel other) {
    return (Sequel){term_either(terms, one.at_start, other.at_start),
                    term_either(terms, one.later, other.later)};
}

static Sequel resolve_plain(const Resolver *resolver, Term term, Sequel after) {
    Terms *terms = resolver->terms;
    Term later = term_concat(terms, term, after.later);
    if (after.at_start == after.later || !term_matches_empty(terms, term))
        return (Sequel){later, later};
    /* Only a negated `^` allows something later that it does not allow at the start. */
    Term moved = later;
    if (resolver->looks_ahead)
        moved = term_concat(terms, term_except(terms, term, TERM_EMPTY), after.later);
    return (Sequel){term_either(terms, moved, after.at_start), later};
}

static Sequel resolve_ahead(const Resolver *resolver, const PatternNode *node, Sequel after) {
    Term (*filter)(Terms *, Term, Term) = node->kind == PATTERN_AHEAD ? term_both : term_except;
    Sequel seen = resolve(resolver, node->last_child, (Sequel){TERM_ANYTHING, TERM_ANYTHING});
    return (Sequel){filter(resolver->terms, after.at_start, seen.at_start),
                    filter(resolver->terms, after.later, seen.later)};
}

/* A long repeat has no look-ahead in it. Only the first and the last of its turns that read anything can pass
 * an anchor, and beyond the turns that must be made, empty ones add nothing. */
static Sequel resolve_repeat(const Resolver *resolver, const PatternNode *node, Sequel after) {
    Terms *terms = resolver->terms;
    Sequel sequel = after;
    uint32_t optional = node->most - node->least;
    if (node->most > MAX_UNROLLED && optional > 2) {
        uint32_t most = node->most == TERM_NO_LIMIT ? TERM_NO_LIMIT : optional - 2;
        Term middle = term_repeat(terms, resolver->nodes[node->last_child].plain, 0, most);
        sequel = either(terms, after, resolve(resolver, node->last_child, after));
        sequel = resolve_plain(resolver, middle, sequel);
        optional = 1;
    }
    for (uint32_t i = 0; i < optional; i++)
        sequel = either(terms, after, resolve(resolver, node->last_child, sequel));
    for (uint32_t i = 0; i < node->least; i++)
        sequel = resolve(resolver, node->last_child, sequel);
    return sequel;
}

/* What may follow the place before the node `index`, given what may follow it. */
static Sequel resolve(const Resolver *resolver, uint32_t index, Sequel after) {
    Terms *terms = resolver->terms;
    const PatternNode *node = &resolver->nodes[index];
    Sequel sequel = {TERM_NOTHING, TERM_NOTHING};
    if (!terms_spend(terms, 1))
        return sequel;
    switch (node->kind) {
    case PATTERN_PLAIN: return resolve_plain(resolver, node->plain, after);
    case PATTERN_START: return (Sequel){after.at_start, TERM_NOTHING};
    case PATTERN_END:
        return (Sequel){term_both(terms, after.at_start, TERM_EMPTY),
                        term_both(terms, after.later, TERM_EMPTY)};
    case PATTERN_AHEAD:
    case PATTERN_NOT_AHEAD: return resolve_ahead(resolver, node, after);
    case PATTERN_REPEAT: return resolve_repeat(resolver, node, after);
    case PATTERN_SEQUENCE:
        for (uint32_t at = node->last_child; at != 0; at = resolver->nodes[at].previous)
            after = resolve(resolver, at, after);
        return after;
    case PATTERN_CHOICE:
        for (uint32_t at = node->last_child; at != 0; at = resolver->nodes[at].previous)
            sequel = either(terms, sequel, resolve(resolver, at, after));
    }
    return sequel;
}

bool regex_compile(Terms *terms, Span pattern, RegexMode mode, Spelling spelling, Term *out, Error *err) {
    PatternTree tree = {0};
    uint32_t root;
    bool ok = regex_read(terms, pattern, spelling, &tree, &root, err);
    if (ok) {
        Term margin = TERM_EMPTY;
        if (mode == REGEX_SEARCH)
            margin = term_repeat(terms, spell_any_character(terms, spelling), 0, TERM_NO_LIMIT);
        Resolver resolver = {terms, tree.at, tree.at[root].looks_ahead};
        *out = resolve_plain(&resolver, margin, resolve(&resolver, root, (Sequel){margin, margin})).at_start;
    }
    free(tree.at);
    return ok && terms_ok(terms, err);
}
