/* Moves through the automaton of terms within one step of matching, and tells its dead ends.
 *
 * A step is charged once for each term whose edges it uses, cached or not, and what it learns of dead ends is
 * forgotten after it. So whether it runs out of budget depends on nothing that went before. */
#pragma once

#include "text/grammar/edges.h"

/* Adds a visit of `term` to the present step. NULL if memory has run out. */
TermVisit *search_add_visit(Terms *terms, Term term);

/* The pointer lasts until the next new visit. NULL if memory has run out. */
static inline TermVisit *search_visit(Terms *terms, Term term) {
    uint32_t at = node_of(terms, term)->visit_at;
    if (at < terms->visits.count && terms->visits.at[at].term == term)
        return &terms->visits.at[at];
    return search_add_visit(terms, term);
}

static inline EdgeRun search_edges(Terms *terms, Term term) {
    TermVisit *visit = search_visit(terms, term);
    if (!visit || terms->fault != TERMS_FINE)
        return (EdgeRun){0};
    if (visit->charged)
        return (EdgeRun){node_of(terms, term)->first_edge, node_of(terms, term)->edge_count};
    visit->charged = true;
    return edges_find(terms, term);
}

/* What must follow `symbol`. It may be a dead end. */
Term search_step(Terms *terms, Term term, uint32_t symbol);

bool search_for_match(Terms *terms, Term term);

/* Whether `term` matches anything. Only intersections and differences leave that in doubt. */
static inline bool search_is_live(Terms *terms, Term term) {
    return node_of(terms, term)->inhabited || (term != TERM_NOTHING && search_for_match(terms, term));
}
