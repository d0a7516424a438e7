/* The derivatives of a term: for each symbol, the term that must follow it. They are found for all symbols at
 * once, when first needed, so terms are the states of an automaton that is built as it is used. */
#pragma once

#include "text/grammar/store.h"

/* Disjoint and rising. No target is TERM_NOTHING, but one may still match nothing: see search.h. */
typedef struct {
    uint32_t first, count; /* in Terms.edges, which moves as it grows */
} EdgeRun;

/* Once compiling is over, this costs the budget the same whether or not the edges were cached. After a fault
 * there are none. */
EdgeRun edges_find(Terms *terms, Term term);

static inline TermEdge edge_in(const Terms *terms, EdgeRun run, uint32_t index) {
    return terms->edges.at[run.first + index];
}

/* The index of the first edge that ends at or after `symbol`, or the number of edges. */
static inline uint32_t edges_seek(const Terms *terms, EdgeRun run, uint32_t symbol) {
    uint32_t low = 0, high = run.count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (edge_in(terms, run, middle).last < symbol)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
