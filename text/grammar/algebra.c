#include "text/grammar/algebra.h"

#include <stdlib.h>

#define ITSELF(term) (term)
DEFINE_SORT(sort_terms, Term, ITSELF)

Term algebra_concat(Terms *terms, Term first, Term second) {
    if (first == TERM_NOTHING || second == TERM_EMPTY)
        return first;
    if (second == TERM_NOTHING || first == TERM_EMPTY)
        return second;
    if (second == TERM_ANYTHING && node_of(terms, first)->nullable)
        return TERM_ANYTHING;
    return store_intern(terms, NODE_CONCAT, first, second, 0);
}

/* Replaces each gathered union by its members. */
static void flatten(Terms *terms, uint32_t base) {
    TermList *list = &terms->gathered;
    for (uint32_t i = base, end = list->count; i < end; i++) {
        const TermNode *node = node_of(terms, list->at[i]);
        if (node->kind != NODE_UNION || !store_spend(terms, node->b) || !LIST_RESERVE(terms, *list, node->b))
            continue;
        list->at[i] = TERM_NOTHING;
        memcpy(list->at + list->count, terms->members.at + node->a, node->b * sizeof(Term));
        list->count += node->b;
    }
}

Term algebra_union(Terms *terms, uint32_t base) {
    TermList *list = &terms->gathered;
    if (list->count - base <= 1)
        return list->count > base ? list->at[--list->count] : TERM_NOTHING;
    flatten(terms, base);
    Term *members = list->at + base;
    uint32_t total = list->count - base, count = 0;
    list->count = base;
    if (!store_spend(terms, total))
        return TERM_NOTHING;
    sort_terms(members, total);
    for (uint32_t i = 0; i < total; i++) {
        /* This is how text that holds a forbidden mark is seen to be dead without a search. */
        if (members[i] == TERM_ANYTHING)
            return TERM_ANYTHING;
        if (members[i] != (count > 0 ? members[count - 1] : TERM_NOTHING))
            members[count++] = members[i];
    }
    if (count <= 1)
        return count == 1 ? members[0] : TERM_NOTHING;
    return store_intern_union(terms, members, count);
}

Term algebra_repeat(Terms *terms, Term term, uint32_t least, uint32_t most) {
    if (least > most)
        return TERM_NOTHING;
    if (most == 0 || term == TERM_EMPTY)
        return TERM_EMPTY;
    if (term == TERM_NOTHING)
        return least == 0 ? TERM_EMPTY : TERM_NOTHING;
    if (least == 1 && most == 1)
        return term;
    return store_intern(terms, NODE_REPEAT, term, node_of(terms, term)->nullable ? 0 : least, most);
}

static Term intersect(Terms *terms, Term a, Term b) {
    Term low = MIN(a, b), high = MAX(a, b);
    if (low == TERM_NOTHING || low == high)
        return low;
    if (low == TERM_EMPTY)
        return node_of(terms, high)->nullable ? TERM_EMPTY : TERM_NOTHING;
    if (a == TERM_ANYTHING || b == TERM_ANYTHING)
        return a == TERM_ANYTHING ? b : a;
    return store_intern(terms, NODE_BOTH, low, high, 0);
}

static Term subtract(Terms *terms, Term a, Term b) {
    if (a == TERM_NOTHING || b == TERM_NOTHING)
        return a;
    if (a == b || b == TERM_ANYTHING)
        return TERM_NOTHING;
    if (a == TERM_EMPTY)
        return node_of(terms, b)->nullable ? TERM_NOTHING : TERM_EMPTY;
    return store_intern(terms, NODE_EXCEPT, a, b, 0);
}

Term algebra_filter(Terms *terms, TermKind kind, Term a, Term b) {
    return kind == NODE_BOTH ? intersect(terms, a, b) : subtract(terms, a, b);
}
