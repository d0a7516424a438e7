#include "text/grammar/search.h"

TermVisit *search_add_visit(Terms *terms, Term term) {
    if (!LIST_RESERVE(terms, terms->visits, 1))
        return NULL;
    node_of(terms, term)->visit_at = terms->visits.count;
    TermVisit *visit = &terms->visits.at[terms->visits.count++];
    *visit = (TermVisit){.term = term};
    return visit;
}

Term search_step(Terms *terms, Term term, uint32_t symbol) {
    EdgeRun run = search_edges(terms, term);
    uint32_t index = edges_seek(terms, run, symbol);
    bool found = index < run.count && edge_in(terms, run, index).first <= symbol;
    return found ? edge_in(terms, run, index).target : TERM_NOTHING;
}

/* The queue is a heap of visits: the nearest to a match first, and among equals the oldest. */
static void enqueue(Terms *terms, uint32_t visit) {
    if (!LIST_RESERVE(terms, terms->queue, 1))
        return;
    uint64_t key = (uint64_t)node_of(terms, terms->visits.at[visit].term)->distance << 32 | visit;
    uint64_t *heap = terms->queue.at;
    uint32_t at = terms->queue.count++;
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
}

static uint32_t dequeue(Terms *terms) {
    uint64_t *heap = terms->queue.at;
    uint32_t count = --terms->queue.count, at = 0, nearest = (uint32_t)heap[0];
    for (uint32_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= heap[count])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = heap[count];
    return nearest;
}

static void reach(Terms *terms, TermVisit *visit, uint32_t parent) {
    uint32_t index = (uint32_t)(visit - terms->visits.at);
    visit->search = terms->searches;
    visit->parent = parent;
    enqueue(terms, index);
}

/* Queues what follows the visit `from`, and says whether any of it is known to be live. */
static bool leads_to_match(Terms *terms, uint32_t from) {
    EdgeRun run = search_edges(terms, terms->visits.at[from].term);
    for (uint32_t i = 0; i < run.count && store_spend(terms, 1); i++) {
        Term target = edge_in(terms, run, i).target;
        if (node_of(terms, target)->inhabited)
            return true;
        TermVisit *visit = search_visit(terms, target);
        if (visit && visit->live)
            return true;
        if (visit && !visit->dead && visit->search != terms->searches)
            reach(terms, visit, from);
    }
    return false;
}

bool search_for_match(Terms *terms, Term term) {
    static const uint32_t no_parent = UINT32_MAX;
    TermVisit *start = search_visit(terms, term);
    if (!start || start->live || start->dead)
        return start && start->live;
    terms->searches++;
    terms->queue.count = 0;
    reach(terms, start, no_parent);
    uint32_t base = terms->gathered.count;
    bool found = false;
    while (!found && terms->queue.count > 0 && terms->fault == TERMS_FINE) {
        uint32_t from = dequeue(terms);
        LIST_PUSH(terms, terms->gathered, from);
        found = leads_to_match(terms, from);
        for (; found && from != no_parent; from = terms->visits.at[from].parent)
            terms->visits.at[from].live = true;
    }
    for (uint32_t i = base; !found && i < terms->gathered.count; i++)
        terms->visits.at[terms->gathered.at[i]].dead = true;
    terms->gathered.count = base;
    return found;
}
