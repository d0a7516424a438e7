/* Assertions are resolved from right to left. Knowing all that may follow a place in the text, `$` asks that
 * it be empty, and a look-ahead intersects it with another pattern. */
#include "text/grammar/regex.h"

#include "text/grammar/regex_tree.h"

#include <stdlib.h>

/* All that an assertion can ask about the text before its place. */
typedef enum { BEHIND_NOTHING, BEHIND_WORD, BEHIND_OTHER, BEHIND_COUNT } Behind;

/* The texts that may follow a place, for each thing that may lie behind it. */
typedef struct {
    Term given[BEHIND_COUNT];
} Sequel;

typedef struct {
    Terms *terms;
    const PatternNode *nodes;
    Spelling spelling;
    bool looks_ahead; /* anywhere in the pattern */
} Resolver;

static Sequel resolve(const Resolver *resolver, uint32_t index, Sequel after);

static Sequel always(Term term) {
    return (Sequel){{term, term, term}};
}

static Sequel combine(Terms *terms, Term (*join)(Terms *, Term, Term), Sequel one, Sequel other) {
    for (int behind = 0; behind < BEHIND_COUNT; behind++)
        one.given[behind] = join(terms, one.given[behind], other.given[behind]);
    return one;
}

static Term any_text(const Resolver *resolver) {
    Term character = spell_any_character(resolver->terms, resolver->spelling);
    return term_repeat(resolver->terms, character, 0, TERM_NO_LIMIT);
}

static Term word_character(const Resolver *resolver) {
    static const CodeRange ranges[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return spell_class(resolver->terms, ranges, COUNT_OF(ranges), resolver->spelling);
}

static Sequel resolve_plain(const Resolver *resolver, Term term, Sequel after) {
    Terms *terms = resolver->terms;
    bool heeds_words = after.given[BEHIND_WORD] != after.given[BEHIND_OTHER];
    if (!heeds_words && after.given[BEHIND_NOTHING] == after.given[BEHIND_OTHER])
        return always(term_concat(terms, term, after.given[BEHIND_OTHER]));
    bool may_stay = term_matches_empty(terms, term);
    /* With no look-ahead, all that may follow a later place may also follow the start. */
    if (may_stay && resolver->looks_ahead)
        term = term_except(terms, term, TERM_EMPTY);
    Term after_word = TERM_NOTHING;
    if (heeds_words) {
        Term ends_in_word = term_concat(terms, any_text(resolver), word_character(resolver));
        after_word = term_concat(terms, term_both(terms, term, ends_in_word), after.given[BEHIND_WORD]);
        term = term_except(terms, term, ends_in_word);
    }
    Sequel moved =
        always(term_either(terms, after_word, term_concat(terms, term, after.given[BEHIND_OTHER])));
    if (may_stay && !resolver->looks_ahead)
        moved.given[BEHIND_NOTHING] =
            term_either(terms, moved.given[BEHIND_NOTHING], after.given[BEHIND_NOTHING]);
    return may_stay && resolver->looks_ahead ? combine(terms, term_either, moved, after) : moved;
}

static Sequel resolve_boundary(const Resolver *resolver, bool wanted, Sequel after) {
    Terms *terms = resolver->terms;
    Term word_next = term_concat(terms, word_character(resolver), TERM_ANYTHING);
    for (int behind = 0; behind < BEHIND_COUNT; behind++) {
        bool needs_word = wanted != (behind == BEHIND_WORD);
        after.given[behind] = (needs_word ? term_both : term_except)(terms, after.given[behind], word_next);
    }
    return after;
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
        sequel = combine(terms, term_either, after, resolve(resolver, node->last_child, after));
        sequel = resolve_plain(resolver, middle, sequel);
        optional = 1;
    }
    for (uint32_t i = 0; i < optional; i++)
        sequel = combine(terms, term_either, after, resolve(resolver, node->last_child, sequel));
    for (uint32_t i = 0; i < node->least; i++)
        sequel = resolve(resolver, node->last_child, sequel);
    return sequel;
}

/* What may follow the place before the node `index`, given what may follow it. */
static Sequel resolve(const Resolver *resolver, uint32_t index, Sequel after) {
    Terms *terms = resolver->terms;
    const PatternNode *node = &resolver->nodes[index];
    Sequel sequel = always(TERM_NOTHING);
    if (!terms_spend(terms, 1))
        return sequel;
    switch (node->kind) {
    case PATTERN_PLAIN: return resolve_plain(resolver, node->plain, after);
    case PATTERN_START: sequel.given[BEHIND_NOTHING] = after.given[BEHIND_NOTHING]; break;
    case PATTERN_END: return combine(terms, term_both, after, always(TERM_EMPTY));
    case PATTERN_BOUNDARY:
    case PATTERN_NO_BOUNDARY: return resolve_boundary(resolver, node->kind == PATTERN_BOUNDARY, after);
    case PATTERN_AHEAD:
    case PATTERN_NOT_AHEAD:
        return combine(terms, node->kind == PATTERN_AHEAD ? term_both : term_except, after,
                       resolve(resolver, node->last_child, always(TERM_ANYTHING)));
    case PATTERN_REPEAT: return resolve_repeat(resolver, node, after);
    case PATTERN_SEQUENCE:
        for (uint32_t at = node->last_child; at != 0; at = resolver->nodes[at].previous)
            after = resolve(resolver, at, after);
        return after;
    case PATTERN_CHOICE:
        for (uint32_t at = node->last_child; at != 0; at = resolver->nodes[at].previous)
            sequel = combine(terms, term_either, sequel, resolve(resolver, at, after));
    }
    return sequel;
}

bool regex_compile(Terms *terms, Span pattern, RegexMode mode, Spelling spelling, Term *out, Error *err) {
    PatternTree tree = {0};
    uint32_t root;
    bool ok = regex_read(terms, pattern, spelling, &tree, &root, err);
    if (ok) {
        Resolver resolver = {terms, tree.at, spelling, tree.at[root].looks_ahead};
        Term margin = mode == REGEX_SEARCH ? any_text(&resolver) : TERM_EMPTY;
        *out =
            resolve_plain(&resolver, margin, resolve(&resolver, root, always(margin))).given[BEHIND_NOTHING];
    }
    free(tree.at);
    return ok && terms_ok(terms, err);
}
