#include "text/grammar/term.h"

#include "text/grammar/algebra.h"
#include "text/grammar/search.h"

/* Each token would repeat the search for a filter's match, and a mask may do so several times. */
enum { MAX_FILTER_DEPTH = 100, MOST_UNITS_TO_A_MATCH = 1000 * 1000 };

Term term_byte_range(Terms *terms, uint8_t first, uint8_t last) {
    return first <= last ? store_intern(terms, NODE_RANGE, first, last, 0) : TERM_NOTHING;
}

Term term_text(Terms *terms, Span text) {
    Term rest = TERM_EMPTY;
    for (size_t i = text.size; i-- > 0 && rest != TERM_NOTHING;)
        rest = term_concat(terms, term_byte_range(terms, (uint8_t)text.data[i], (uint8_t)text.data[i]), rest);
    return rest;
}

Term term_token(Terms *terms, int32_t id) {
    uint32_t symbol = FIRST_TOKEN_SYMBOL + (uint32_t)id;
    return id >= 0 ? store_intern(terms, NODE_RANGE, symbol, symbol, 0) : TERM_NOTHING;
}

Term term_any_symbol(Terms *terms) {
    (void)terms;
    return TERM_ANY_SYMBOL;
}

Term term_concat(Terms *terms, Term first, Term second) {
    return algebra_concat(terms, first, second);
}

Term term_sequence(Terms *terms, const Term *parts, size_t count) {
    Term rest = TERM_EMPTY;
    while (count-- > 0)
        rest = term_concat(terms, parts[count], rest);
    return rest;
}

Term term_any_of(Terms *terms, const Term *choices, size_t count) {
    uint32_t base = terms->gathered.count;
    for (size_t i = 0; i < count; i++)
        LIST_PUSH(terms, terms->gathered, choices[i]);
    return algebra_union(terms, base);
}

Term term_either(Terms *terms, Term one, Term other) {
    return term_any_of(terms, (const Term[]){one, other}, 2);
}

Term term_optional(Terms *terms, Term term) {
    return term_matches_empty(terms, term) ? term : term_either(terms, term, TERM_EMPTY);
}

/* Gathers alternatives that together match all that `term` does but the empty text. Below `depth` levels it
 * gives up, and keeps the empty text. */
static void gather_nonempty(Terms *terms, Term term, Term rest, int depth) {
    while (term != TERM_EMPTY && store_spend(terms, 1)) {
        TermNode node = *node_of(terms, term);
        Term choice = TERM_NOTHING;
        if (!node.nullable || depth == 0) {
            choice = term;
        } else if (node.kind == NODE_CONCAT) {
            gather_nonempty(terms, node.a, term_concat(terms, node.b, rest), depth - 1);
            term = node.b;
            continue;
        } else if (node.kind == NODE_UNION) {
            for (uint32_t i = 0; i < node.b; i++)
                gather_nonempty(terms, member_of(terms, term, i), rest, depth - 1);
        } else if (node.kind == NODE_REPEAT) {
            Term others = algebra_repeat(terms, node.a, 0, node.c - (node.c != TERM_NO_LIMIT));
            gather_nonempty(terms, node.a, term_concat(terms, others, rest), depth - 1);
        } else {
            choice = term_except(terms, term, TERM_EMPTY);
        }
        choice = term_concat(terms, choice, rest);
        LIST_PUSH(terms, terms->gathered, choice);
        return;
    }
}

Term term_repeat(Terms *terms, Term term, uint32_t least, uint32_t most) {
    if (least > most || !term_matches_empty(terms, term))
        return algebra_repeat(terms, term, least, most);
    if (most == 1)
        return term;
    /* Otherwise every count could be reached without reading a byte, and each would be a thread. */
    if (most != TERM_NO_LIMIT) {
        uint32_t base = terms->gathered.count;
        gather_nonempty(terms, term, TERM_EMPTY, 32);
        term = algebra_union(terms, base);
    }
    return algebra_repeat(terms, term, 0, most);
}

static Term filter(Terms *terms, TermKind kind, Term a, Term b) {
    Term term = algebra_filter(terms, kind, a, b);
    if (node_of(terms, term)->filters > MAX_FILTER_DEPTH)
        return store_fail(terms, TERMS_TOO_DEEP);
    size_t spent = terms->spent;
    if (!search_is_live(terms, term))
        return TERM_NOTHING;
    if (terms->spent - spent > MOST_UNITS_TO_A_MATCH)
        return store_fail(terms, TERMS_TOO_FAR);
    node_of(terms, term)->inhabited = true;
    return term;
}

Term term_both(Terms *terms, Term one, Term other) {
    return filter(terms, NODE_BOTH, one, other);
}

Term term_except(Terms *terms, Term term, Term excluded) {
    return filter(terms, NODE_EXCEPT, term, excluded);
}

Term term_until(Terms *terms, Term marks, Term without) {
    Term went_on = TERM_SEQUENCE(terms, marks, TERM_ANY_SYMBOL, TERM_ANYTHING);
    Term forbidden = term_either(terms, went_on, term_concat(terms, without, TERM_ANYTHING));
    Term text = marks == TERM_NOTHING ? TERM_ANYTHING : term_concat(terms, TERM_ANYTHING, marks);
    return term_except(terms, text, term_concat(terms, TERM_ANYTHING, forbidden));
}

Term term_rule(Terms *terms) {
    uint32_t index = terms->rules.count;
    LIST_PUSH(terms, terms->rules, TERM_NOTHING);
    return store_intern(terms, NODE_CALL, index, 0, 0);
}

void term_define(Terms *terms, Term rule, Term body) {
    if (node_of(terms, rule)->kind == NODE_CALL)
        terms->rules.at[node_of(terms, rule)->a] = body;
}

bool term_has_calls(const Terms *terms, Term term) {
    return node_of(terms, term)->calls;
}

bool term_matches_empty(const Terms *terms, Term term) {
    return node_of(terms, term)->nullable;
}

bool term_matches(Terms *terms, Term term, Span text) {
    for (size_t i = 0; i < text.size && term != TERM_NOTHING && store_spend(terms, 1); i++)
        term = search_step(terms, term, (uint8_t)text.data[i]);
    return terms->fault == TERMS_FINE && term_matches_empty(terms, term);
}
