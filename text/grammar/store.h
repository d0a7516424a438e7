/* How terms are kept, for the engine's own files. A term is an index into one array of nodes, in which
 * operands come before the terms that use them.
 *
 * What must still be written of an answer is a term too, so matching makes new ones. These and all edges are
 * a cache, which store_collect empties. */
#pragma once

#include "text/grammar/terms.h"

/* Symbols below this are bytes, and the special token t is the symbol FIRST_TOKEN_SYMBOL + t. */
#define FIRST_TOKEN_SYMBOL 256u
#define LAST_SYMBOL (FIRST_TOKEN_SYMBOL + (uint32_t)INT32_MAX)

/* The work that compiling one grammar may take. */
#define COMPILE_UNITS ((size_t)40 * 1000 * 1000)

/* Every store begins with these. */
enum { TERM_ANY_SYMBOL = TERM_EMPTY + 1, TERM_ANYTHING };

typedef enum {
    NODE_NOTHING,
    NODE_EMPTY,
    NODE_RANGE,  /* one symbol from `a` to `b` */
    NODE_CONCAT, /* `a` and then `b` */
    NODE_UNION,  /* the `b` terms at members.at + a, in rising order. None is a union */
    NODE_REPEAT, /* `a`, from `b` to `c` times. `a` does not match the empty text if `b` is above 0 */
    NODE_BOTH,   /* `a` and also `b` */
    NODE_EXCEPT, /* `a` but not `b` */
    NODE_CALL,   /* the body at rules.at[a] */
} TermKind;

typedef struct {
    uint8_t kind;
    bool nullable : 1;
    bool calls : 1;
    bool inhabited : 1; /* it is known to match something, with no need of a search */
    uint8_t depth;      /* of operands within operands, not counting the tails of concatenations. Saturates */
    uint8_t filters;    /* how deep intersections and differences nest in it */
    uint32_t a, b, c;
    uint32_t distance; /* an estimate of its shortest match, which guides searches */

    uint32_t first_edge, edge_count;
    uint32_t edge_cost; /* the work of finding its edges with nothing cached, or 0 if they are not known */

    /* Places in Terms.pending and Terms.visits. Each counts only if that place holds this term, so neither
     * has to be cleared. */
    uint32_t pending_at, visit_at;
} TermNode;

/* After any symbol from `first` to `last`, `target` must follow. */
typedef struct {
    uint32_t first, last;
    Term target;
} TermEdge;

typedef struct {
    Term head, rest;
} TermThread;

/* What the present step has learned of a term. */
typedef struct {
    Term term;
    bool charged, live, dead;
    uint8_t proof_length; /* after how many characters the last proof about an alphabet reached it */
    uint32_t proof;
    uint32_t search, parent; /* the last search that reached it, and from which visit */
    uint32_t row;            /* for the walk of the vocabulary */
} TermVisit;

#define LIST_OF(type)             \
    struct {                      \
        type *at;                 \
        uint32_t count, capacity; \
    }

typedef LIST_OF(Term) TermList;

typedef enum { TERMS_FINE, TERMS_NO_MEMORY, TERMS_TOO_MUCH_WORK, TERMS_TOO_DEEP, TERMS_TOO_FAR } TermsFault;

struct Terms {
    LIST_OF(TermNode) nodes;
    TermList members, rules;
    LIST_OF(TermEdge) edges;
    struct TermSlot *slots; /* the hash table of `nodes` */
    uint32_t slot_count;
    uint32_t permanent; /* the terms below this are the compiled grammar. It is 0 while compiling */

    size_t spent, budget;
    TermsFault fault;

    /* Stacks of scratch. Whoever pushes pops again. */
    TermList gathered, pending;
    LIST_OF(TermThread) threads;
    LIST_OF(TermEdge) pieces;
    LIST_OF(uint64_t) queue;

    LIST_OF(TermVisit) visits;
    uint32_t searches, proofs; /* how many the step has begun */

    /* What spelling.c has built, for each spelling. They serve only while compiling. */
    Term ascii[3][128], any_character[3], json_space;
};

/* Records the first fault, and gives TERM_NOTHING. */
Term store_fail(Terms *terms, TermsFault fault);

/* Gives `items` room for `wanted`. On failure it records the fault, and returns `items` as it was. */
void *store_grow(Terms *terms, void *items, uint32_t *capacity, size_t wanted, size_t item_size);

/* These are false if memory has run out. `value` must not push onto the same list. */
#define LIST_RESERVE(terms, list, extra)                                                                     \
    ((size_t)(list).count + (extra) <= (list).capacity ||                                                    \
     ((list).at =                                                                                            \
          store_grow(terms, (list).at, &(list).capacity, (size_t)(list).count + (extra), sizeof *(list).at), \
      (size_t)(list).count + (extra) <= (list).capacity))
#define LIST_PUSH(terms, list, value) \
    (LIST_RESERVE(terms, list, 1) ? (void)((list).at[(list).count] = (value), (list).count++) : (void)0)

/* The pointer lasts until the next term is made. */
static inline TermNode *node_of(const Terms *terms, Term term) {
    return &terms->nodes.at[term];
}

static inline Term member_of(const Terms *terms, Term choice, uint32_t index) {
    return terms->members.at[node_of(terms, choice)->a + index];
}

static inline bool store_spend(Terms *terms, size_t units) {
    terms->spent += units;
    if (terms->spent > terms->budget)
        store_fail(terms, TERMS_TOO_MUCH_WORK);
    return terms->fault == TERMS_FINE;
}

/* The term with just these fields. Nothing is simplified. */
Term store_intern(Terms *terms, TermKind kind, uint32_t a, uint32_t b, uint32_t c);

/* The same for a union of distinct terms in rising order. */
Term store_intern_union(Terms *terms, const Term *members, uint32_t count);

/* Ends compiling: all terms that are left become permanent. `*root` may get a new id. */
void store_seal(Terms *terms, Term *root);

/* Starts a mask or another step of matching, with no fault, no visits and a full budget. */
void store_begin_step(Terms *terms);

/* Drops all edges, and the terms that are neither permanent nor part of a root. Roots get their new ids.
 * Without the memory to do so, it changes nothing. */
void store_collect(Terms *terms, Term *const *roots, size_t count);

/* The bytes in use by terms and edges, and all the bytes held. */
size_t store_used_bytes(const Terms *terms);
size_t store_held_bytes(const Terms *terms);
