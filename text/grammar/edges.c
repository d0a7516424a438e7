/* A term is opened into threads, each a head that reads the next symbol and the rest that follows it. The
 * rest is the parser's stack: a call pushes onto it by concatenation. Threads with one head are joined and
 * share a union of their stacks, which keeps an ambiguous recursive grammar from doubling them at each level.
 */
#include "text/grammar/edges.h"

#include "text/grammar/algebra.h"

#include <stdlib.h>

/* A choice this shallow, such as a class of characters, keeps edges of its own for all places that use it.
 * Finding those is the only recursion here besides that of filters. */
enum { MAX_SHARED_DEPTH = 16 };

#define HEAD_OF(thread) ((thread).head)
#define FIRST_OF(edge) ((edge).first)
DEFINE_SORT(sort_threads, TermThread, HEAD_OF)
DEFINE_SORT(sort_pieces, TermEdge, FIRST_OF)

static void add_pending(Terms *terms, Term term) {
    TermNode *node = node_of(terms, term);
    bool seen = node->pending_at < terms->pending.count && terms->pending.at[node->pending_at] == term;
    if (!store_spend(terms, 1) || seen || term == TERM_NOTHING || term == TERM_EMPTY)
        return;
    node->pending_at = terms->pending.count;
    LIST_PUSH(terms, terms->pending, term);
}

static void add_followed(Terms *terms, Term head, Term rest) {
    add_pending(terms, algebra_concat(terms, head, rest));
}

static void open_pending(Terms *terms, Term term) {
    TermThread thread = {term, TERM_EMPTY};
    if (node_of(terms, term)->kind == NODE_CONCAT)
        thread = (TermThread){node_of(terms, term)->a, node_of(terms, term)->b};
    TermNode head = *node_of(terms, thread.head);
    if (head.kind == NODE_RANGE) {
        LIST_PUSH(terms, terms->pieces, ((TermEdge){head.a, head.b, thread.rest}));
    } else if (head.kind == NODE_CONCAT) {
        add_followed(terms, head.a, algebra_concat(terms, head.b, thread.rest));
    } else if (head.kind == NODE_REPEAT) {
        uint32_t least = head.b - (head.b > 0), most = head.c - (head.c != TERM_NO_LIMIT);
        add_followed(terms, head.a,
                     algebra_concat(terms, algebra_repeat(terms, head.a, least, most), thread.rest));
        if (head.nullable)
            add_pending(terms, thread.rest);
    } else {
        LIST_PUSH(terms, terms->threads, thread);
    }
}

/* Opens a choice or a call, or else says that the head's own edges are to be used. */
static bool open_thread(Terms *terms, TermThread thread) {
    TermNode head = *node_of(terms, thread.head);
    if (head.kind == NODE_CALL) {
        add_followed(terms, terms->rules.at[head.a], thread.rest);
        return true;
    }
    if (head.kind == NODE_UNION &&
        (head.calls || head.depth > MAX_SHARED_DEPTH || thread.rest == TERM_EMPTY)) {
        for (uint32_t i = 0; i < head.b; i++)
            add_followed(terms, member_of(terms, thread.head, i), thread.rest);
        return true;
    }
    if (head.nullable)
        add_pending(terms, thread.rest);
    return false;
}

/* Joins the threads from `base` on by their heads, and leaves those that are not to be opened. */
static void join_threads(Terms *terms, uint32_t base) {
    uint32_t end = terms->threads.count;
    if (end == base)
        return;
    TermThread *threads = terms->threads.at;
    sort_threads(threads + base, end - base);
    terms->threads.count = base;
    for (uint32_t i = base; i < end;) {
        Term head = threads[i].head;
        uint32_t rests = terms->gathered.count;
        for (; i < end && threads[i].head == head; i++)
            LIST_PUSH(terms, terms->gathered, threads[i].rest);
        TermThread joined = {head, algebra_union(terms, rests)};
        if (!open_thread(terms, joined))
            threads[terms->threads.count++] = joined;
    }
}

/* Pushes a piece for each way to read a symbol. Pieces may overlap. */
static void push_pieces(Terms *terms, Term term) {
    uint32_t base = terms->threads.count;
    add_pending(terms, term);
    for (uint32_t done = 0; done < terms->pending.count && terms->fault == TERMS_FINE;) {
        uint32_t round = terms->threads.count;
        while (done < terms->pending.count)
            open_pending(terms, terms->pending.at[done++]);
        join_threads(terms, round);
    }
    terms->pending.count = 0;
    for (uint32_t i = base; i < terms->threads.count; i++) {
        TermThread thread = terms->threads.at[i];
        EdgeRun run = edges_find(terms, thread.head);
        for (uint32_t j = 0; j < run.count && store_spend(terms, 1); j++) {
            TermEdge piece = edge_in(terms, run, j);
            piece.target = algebra_concat(terms, piece.target, thread.rest);
            LIST_PUSH(terms, terms->pieces, piece);
        }
    }
    terms->threads.count = base;
}

static void add_edge(Terms *terms, EdgeRun *run, TermEdge edge) {
    if (!store_spend(terms, 1) || edge.target == TERM_NOTHING)
        return;
    if (run->count > 0) {
        TermEdge *before = &terms->edges.at[terms->edges.count - 1];
        if (before->target == edge.target && before->last + 1 == edge.first) {
            before->last = edge.last;
            return;
        }
    }
    LIST_PUSH(terms, terms->edges, edge);
    run->count = terms->edges.count - run->first;
}

/* Sweeps over the symbols. The pieces that hold the present one are kept at the front of the array. */
static EdgeRun merge_pieces(Terms *terms, TermEdge *pieces, uint32_t count) {
    EdgeRun run = {terms->edges.count, 0};
    sort_pieces(pieces, count);
    uint32_t active = 0, next = 0, symbol = 0;
    while ((active > 0 || next < count) && terms->fault == TERMS_FINE) {
        if (active == 0)
            symbol = pieces[next].first;
        while (next < count && pieces[next].first == symbol)
            pieces[active++] = pieces[next++];
        uint32_t last = next < count ? pieces[next].first - 1 : LAST_SYMBOL, targets = terms->gathered.count;
        for (uint32_t i = 0; i < active; i++) {
            last = MIN(last, pieces[i].last);
            LIST_PUSH(terms, terms->gathered, pieces[i].target);
        }
        add_edge(terms, &run, (TermEdge){symbol, last, algebra_union(terms, targets)});
        uint32_t kept = 0;
        for (uint32_t i = 0; i < active; i++)
            if (pieces[i].last > last)
                pieces[kept++] = pieces[i];
        active = kept;
        symbol = last + 1;
    }
    return run;
}

static EdgeRun find_by_threads(Terms *terms, Term term) {
    uint32_t base = terms->pieces.count;
    push_pieces(terms, term);
    uint32_t count = terms->pieces.count - base;
    terms->pieces.count = base;
    return count > 0 ? merge_pieces(terms, terms->pieces.at + base, count) : (EdgeRun){0};
}

static EdgeRun find_for_filter(Terms *terms, TermNode filter) {
    EdgeRun ones = edges_find(terms, filter.a), others = edges_find(terms, filter.b);
    EdgeRun run = {terms->edges.count, 0};
    for (uint32_t i = 0, j = 0; i < ones.count; i++) {
        TermEdge one = edge_in(terms, ones, i);
        for (uint32_t symbol = one.first, last; symbol <= one.last; symbol = last + 1) {
            while (j < others.count && edge_in(terms, others, j).last < symbol)
                j++;
            TermEdge other = {LAST_SYMBOL + 1, LAST_SYMBOL + 1, TERM_NOTHING};
            if (j < others.count)
                other = edge_in(terms, others, j);
            bool overlap = other.first <= symbol;
            last = MIN(one.last, overlap ? other.last : other.first - 1);
            /* An intersection is charged only for overlaps, which are the same with its sides swapped. */
            if (!overlap && filter.kind == NODE_BOTH)
                continue;
            Term target =
                algebra_filter(terms, filter.kind, one.target, overlap ? other.target : TERM_NOTHING);
            add_edge(terms, &run, (TermEdge){symbol, last, target});
        }
    }
    return run;
}

EdgeRun edges_find(Terms *terms, Term term) {
    const TermNode *node = node_of(terms, term);
    if (node->edge_cost > 0) {
        bool afforded = store_spend(terms, terms->permanent > 0 ? node->edge_cost : 1);
        return (EdgeRun){node->first_edge, afforded ? node->edge_count : 0};
    }
    size_t spent = terms->spent;
    if (!store_spend(terms, 1))
        return (EdgeRun){0};
    bool is_filter = node->kind == NODE_BOTH || node->kind == NODE_EXCEPT;
    EdgeRun run = is_filter ? find_for_filter(terms, *node) : find_by_threads(terms, term);
    if (terms->fault != TERMS_FINE)
        return (EdgeRun){0};
    TermNode *found = node_of(terms, term);
    found->first_edge = run.first;
    found->edge_count = run.count;
    found->edge_cost = (uint32_t)(terms->spent - spent);
    return run;
}
