#include "text/grammar/store.h"

#include <stdlib.h>

/* Making a term costs INTERN_UNITS whether or not it exists, so the budgets also bound memory. */
enum {
    INTERN_UNITS = 4,
    STEP_UNITS = 8 * 1000 * 1000,
    MAX_COMPILED_TERMS = 2 * 1000 * 1000,
    FIRST_SLOTS = 1024,
    WORTH_COLLECTING = 20000,
};

struct TermSlot {
    uint32_t hash;
    Term term; /* TERM_NOTHING where the slot is free */
};

Term store_fail(Terms *terms, TermsFault fault) {
    if (terms->fault == TERMS_FINE)
        terms->fault = fault;
    return TERM_NOTHING;
}

void *store_grow(Terms *terms, void *items, uint32_t *capacity, size_t wanted, size_t item_size) {
    size_t room = MAX(wanted, 2 * (size_t)*capacity + 64);
    void *grown = room <= UINT32_MAX ? realloc(items, room * item_size) : NULL;
    if (!grown) {
        store_fail(terms, TERMS_NO_MEMORY);
        return items;
    }
    *capacity = (uint32_t)room;
    return grown;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint32_t hash_fields(TermKind kind, uint32_t a, uint32_t b, uint32_t c) {
    return (uint32_t)mix(mix(0, (uint64_t)a << 32 | b), (uint64_t)c << 8 | kind);
}

static uint32_t hash_members(const Term *members, uint32_t count) {
    uint64_t hash = count;
    for (uint32_t i = 0; i < count; i++)
        hash = mix(hash, members[i]);
    return (uint32_t)hash;
}

static void place(Terms *terms, struct TermSlot slot) {
    uint32_t wrap = terms->slot_count - 1, at = slot.hash & wrap;
    while (terms->slots[at].term != TERM_NOTHING)
        at = (at + 1) & wrap;
    terms->slots[at] = slot;
}

static bool grow_table(Terms *terms) {
    struct TermSlot *old = terms->slots;
    uint32_t old_count = terms->slot_count;
    struct TermSlot *slots = calloc(2 * (size_t)old_count, sizeof *slots);
    if (!slots)
        return false;
    terms->slots = slots;
    terms->slot_count = 2 * old_count;
    for (uint32_t i = 0; i < old_count; i++)
        if (old[i].term != TERM_NOTHING)
            place(terms, old[i]);
    free(old);
    return true;
}

static uint32_t saturate(uint64_t value) {
    return (uint32_t)MIN(value, UINT32_MAX);
}

static void take_operand(TermNode *node, const TermNode *operand, int deeper) {
    node->calls |= operand->calls;
    node->depth = (uint8_t)MAX(node->depth, MIN(operand->depth + deeper, UINT8_MAX));
    node->filters = MAX(node->filters, operand->filters);
}

static void describe_union(const Terms *terms, TermNode *node) {
    node->distance = UINT32_MAX;
    for (uint32_t i = 0; i < node->b; i++) {
        const TermNode *member = node_of(terms, terms->members.at[node->a + i]);
        take_operand(node, member, 1);
        node->nullable |= member->nullable;
        node->inhabited |= member->inhabited;
        node->distance = MIN(node->distance, member->distance);
    }
}

static void describe_pair(TermNode *node, const TermNode *a, const TermNode *b) {
    bool is_concat = node->kind == NODE_CONCAT, is_except = node->kind == NODE_EXCEPT;
    take_operand(node, a, 1);
    take_operand(node, b, !is_concat);
    node->filters = (uint8_t)(node->filters + !is_concat);
    node->nullable = a->nullable && b->nullable != is_except;
    node->inhabited = is_concat ? a->inhabited && b->inhabited : node->nullable;
    /* A sum falls when either side of an intersection makes progress, which a maximum would not. */
    node->distance = saturate((uint64_t)a->distance + (is_except ? 0 : b->distance));
}

/* Fills in what follows from the operands. */
static void describe(const Terms *terms, TermNode *node) {
    switch ((TermKind)node->kind) {
    case NODE_NOTHING: break;
    case NODE_EMPTY: node->nullable = node->inhabited = true; break;
    case NODE_RANGE:
    case NODE_CALL:
        node->calls = node->kind == NODE_CALL;
        node->inhabited = true;
        node->distance = 1;
        break;
    case NODE_UNION: describe_union(terms, node); break;
    case NODE_REPEAT: {
        const TermNode *body = node_of(terms, node->a);
        take_operand(node, body, 1);
        node->nullable = node->b == 0;
        node->inhabited = node->nullable || body->inhabited;
        node->distance = saturate((uint64_t)body->distance * node->b);
        break;
    }
    case NODE_CONCAT:
    case NODE_BOTH:
    case NODE_EXCEPT: describe_pair(node, node_of(terms, node->a), node_of(terms, node->b)); break;
    }
}

static Term add_node(Terms *terms, TermNode node, uint32_t hash) {
    if (terms->permanent == 0 && terms->nodes.count >= MAX_COMPILED_TERMS)
        return store_fail(terms, TERMS_TOO_MUCH_WORK);
    if (!LIST_RESERVE(terms, terms->nodes, 1) ||
        (terms->nodes.count >= terms->slot_count / 2 && !grow_table(terms)))
        return store_fail(terms, TERMS_NO_MEMORY);
    Term term = terms->nodes.count++;
    *node_of(terms, term) = node;
    describe(terms, node_of(terms, term));
    place(terms, (struct TermSlot){hash, term});
    return term;
}

Term store_intern(Terms *terms, TermKind kind, uint32_t a, uint32_t b, uint32_t c) {
    if (!store_spend(terms, INTERN_UNITS))
        return TERM_NOTHING;
    uint32_t hash = hash_fields(kind, a, b, c), wrap = terms->slot_count - 1;
    for (uint32_t at = hash & wrap; terms->slots[at].term != TERM_NOTHING; at = (at + 1) & wrap) {
        const TermNode *node = node_of(terms, terms->slots[at].term);
        if (terms->slots[at].hash == hash && node->kind == kind && node->a == a && node->b == b &&
            node->c == c)
            return terms->slots[at].term;
    }
    return add_node(terms, (TermNode){.kind = (uint8_t)kind, .a = a, .b = b, .c = c}, hash);
}

Term store_intern_union(Terms *terms, const Term *members, uint32_t count) {
    if (!store_spend(terms, INTERN_UNITS + (size_t)count))
        return TERM_NOTHING;
    uint32_t hash = hash_members(members, count), wrap = terms->slot_count - 1;
    size_t size = count * sizeof *members;
    for (uint32_t at = hash & wrap; terms->slots[at].term != TERM_NOTHING; at = (at + 1) & wrap) {
        const TermNode *node = node_of(terms, terms->slots[at].term);
        if (terms->slots[at].hash == hash && node->kind == NODE_UNION && node->b == count &&
            memcmp(terms->members.at + node->a, members, size) == 0)
            return terms->slots[at].term;
    }
    if (!LIST_RESERVE(terms, terms->members, count))
        return TERM_NOTHING;
    uint32_t first = terms->members.count;
    memcpy(terms->members.at + first, members, size);
    terms->members.count += count;
    return add_node(terms, (TermNode){.kind = NODE_UNION, .a = first, .b = count}, hash);
}

Terms *terms_create(Error *err) {
    Terms *terms = calloc(1, sizeof *terms);
    if (terms) {
        terms->budget = COMPILE_UNITS;
        terms->slot_count = FIRST_SLOTS;
        terms->slots = calloc(FIRST_SLOTS, sizeof *terms->slots);
    }
    if (!terms || !terms->slots || !LIST_RESERVE(terms, terms->nodes, FIRST_SLOTS / 2) ||
        !LIST_RESERVE(terms, terms->edges, FIRST_SLOTS / 2)) {
        terms_free(terms);
        error_no_memory(err);
        return NULL;
    }
    terms->nodes.at[terms->nodes.count++] = (TermNode){.kind = NODE_NOTHING};
    store_intern(terms, NODE_EMPTY, 0, 0, 0);
    store_intern(terms, NODE_RANGE, 0, LAST_SYMBOL, 0);
    store_intern(terms, NODE_REPEAT, TERM_ANY_SYMBOL, 0, TERM_NO_LIMIT);
    return terms;
}

#define LIST_DROP(list) (free((list).at), (list).at = NULL, (list).count = (list).capacity = 0)

static void drop_scratch(Terms *terms) {
    LIST_DROP(terms->gathered);
    LIST_DROP(terms->pending);
    LIST_DROP(terms->threads);
    LIST_DROP(terms->pieces);
    LIST_DROP(terms->queue);
    LIST_DROP(terms->visits);
}

void terms_free(Terms *terms) {
    if (!terms)
        return;
    drop_scratch(terms);
    free(terms->nodes.at);
    free(terms->members.at);
    free(terms->rules.at);
    free(terms->edges.at);
    free(terms->slots);
    free(terms);
}

bool terms_ok(const Terms *terms, Error *err) {
    switch (terms->fault) {
    case TERMS_FINE: return true;
    case TERMS_NO_MEMORY: return error_no_memory(err);
    case TERMS_TOO_DEEP: return error_input(err, "too many constraints apply to one value; use fewer");
    case TERMS_TOO_FAR:
        return error_input(err, "a text that meets all its constraints is too long a search; lower any least "
                                "length, or drop the pattern");
    case TERMS_TOO_MUCH_WORK: break;
    }
    if (terms->permanent > 0)
        return error_input(err, "the grammar is too complex to follow: one token takes more work than the "
                                "limit; simplify its patterns, or alternatives that overlap");
    return error_input(err, "the grammar is too large or too complex to compile; simplify it");
}

bool terms_spend(Terms *terms, size_t units) {
    return store_spend(terms, units);
}

void store_begin_step(Terms *terms) {
    terms->fault = TERMS_FINE;
    terms->spent = 0;
    terms->budget = STEP_UNITS;
    terms->visits.count = terms->searches = terms->proofs = 0;
}

/* Points at the operands of `node` that are terms, and returns how many of them lie in a row there. */
static uint32_t operands_of(Terms *terms, TermNode *node, Term *pair[2]) {
    pair[0] = pair[1] = NULL;
    switch ((TermKind)node->kind) {
    case NODE_UNION: pair[0] = terms->members.at + node->a; return node->b;
    case NODE_CONCAT:
    case NODE_BOTH:
    case NODE_EXCEPT: pair[1] = &node->b; /* fall through */
    case NODE_REPEAT: pair[0] = &node->a; return 1;
    default: return 0;
    }
}

/* Sets `kept` for the operands of all terms for which it is set, and returns their number. */
static uint32_t mark_operands(Terms *terms, Term *kept) {
    uint32_t total = 0;
    for (Term term = terms->nodes.count; term-- > 0;) {
        if (!kept[term] && term > TERM_ANYTHING && term >= terms->permanent)
            continue;
        kept[term] = 1;
        total++;
        Term *operands[2];
        for (uint32_t i = operands_of(terms, node_of(terms, term), operands); i-- > 0;)
            kept[operands[0][i]] = 1;
        if (operands[1])
            kept[*operands[1]] = 1;
    }
    return total;
}

/* Slides the marked terms down, and turns each mark into the term's new id. Their order stays, so unions stay
 * sorted. */
static void compact(Terms *terms, Term *moved) {
    uint32_t old_count = terms->nodes.count;
    terms->nodes.count = 1;
    terms->members.count = 0;
    moved[TERM_NOTHING] = TERM_NOTHING;
    for (Term term = TERM_EMPTY; term < old_count; term++) {
        if (!moved[term])
            continue;
        TermNode node = *node_of(terms, term);
        Term *operands[2];
        for (uint32_t i = operands_of(terms, &node, operands); i-- > 0;)
            operands[0][i] = moved[operands[0][i]];
        if (operands[1])
            *operands[1] = moved[*operands[1]];
        uint32_t hash = hash_fields(node.kind, node.a, node.b, node.c);
        if (node.kind == NODE_UNION) {
            Term *members = terms->members.at + terms->members.count;
            memmove(members, terms->members.at + node.a, node.b * sizeof *members);
            node.a = terms->members.count;
            terms->members.count += node.b;
            hash = hash_members(members, node.b);
        }
        moved[term] = terms->nodes.count++;
        *node_of(terms, moved[term]) = node;
        place(terms, (struct TermSlot){hash, moved[term]});
    }
}

static void forget_edges(Terms *terms) {
    terms->edges.count = 0;
    for (Term term = 0; term < terms->nodes.count; term++)
        node_of(terms, term)->edge_cost = 0;
}

static void *shrink(void *items, uint32_t *capacity, uint32_t count, size_t item_size) {
    size_t room = 2 * (size_t)count + 64;
    void *smaller = room < *capacity ? realloc(items, room * item_size) : NULL;
    if (!smaller)
        return items;
    *capacity = (uint32_t)room;
    return smaller;
}

#define LIST_SHRINK(list) ((list).at = shrink((list).at, &(list).capacity, (list).count, sizeof *(list).at))

void store_collect(Terms *terms, Term *const *roots, size_t count) {
    Term *moved = calloc(terms->nodes.count, sizeof *moved);
    if (!moved)
        return;
    for (size_t i = 0; i < count; i++)
        moved[*roots[i]] = 1;
    for (uint32_t i = 0; i < terms->rules.count; i++)
        moved[terms->rules.at[i]] = 1;
    uint32_t kept = mark_operands(terms, moved), slot_count = FIRST_SLOTS;
    while (slot_count / 2 <= kept)
        slot_count *= 2;
    struct TermSlot *slots = calloc(slot_count, sizeof *slots);
    if (slots) {
        free(terms->slots);
        terms->slots = slots;
        terms->slot_count = slot_count;
        compact(terms, moved);
        for (size_t i = 0; i < count; i++)
            *roots[i] = moved[*roots[i]];
        for (uint32_t i = 0; i < terms->rules.count; i++)
            terms->rules.at[i] = moved[terms->rules.at[i]];
        forget_edges(terms);
        drop_scratch(terms);
        LIST_SHRINK(terms->nodes);
        LIST_SHRINK(terms->members);
        LIST_SHRINK(terms->edges);
    }
    free(moved);
}

void store_seal(Terms *terms, Term *root) {
    if (terms->nodes.count > WORTH_COLLECTING)
        store_collect(terms, &root, 1);
    /* While compiling, an edge's cost leaves out what was cached. */
    forget_edges(terms);
    terms->permanent = terms->nodes.count;
}

#define USED_BYTES(list) ((size_t)(list).count * sizeof *(list).at)
#define HELD_BYTES(list) ((size_t)(list).capacity * sizeof *(list).at)

size_t store_used_bytes(const Terms *terms) {
    return USED_BYTES(terms->nodes) + USED_BYTES(terms->members) + USED_BYTES(terms->edges);
}

size_t store_held_bytes(const Terms *terms) {
    return sizeof *terms + terms->slot_count * sizeof *terms->slots + HELD_BYTES(terms->nodes) +
           HELD_BYTES(terms->members) + HELD_BYTES(terms->rules) + HELD_BYTES(terms->edges) +
           HELD_BYTES(terms->gathered) + HELD_BYTES(terms->pending) + HELD_BYTES(terms->threads) +
           HELD_BYTES(terms->pieces) + HELD_BYTES(terms->queue) + HELD_BYTES(terms->visits);
}
