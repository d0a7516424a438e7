#include "text/grammar/alphabet.h"

#include "text/grammar/search.h"

/* Bytes, and those that may come next in the same character. A list ends with an empty entry. */
typedef struct ByteStep {
    uint8_t first, last;
    const struct ByteStep *next;
} ByteStep;

static const ByteStep one_more[] = {{0x80, 0xBF, NULL}, {0}};
static const ByteStep two_more[] = {{0x80, 0xBF, one_more}, {0}};
static const ByteStep three_more[] = {{0x80, 0xBF, two_more}, {0}};
static const ByteStep after_e0[] = {{0xA0, 0xBF, one_more}, {0}};
static const ByteStep after_ed[] = {{0x80, 0x9F, one_more}, {0}};
static const ByteStep after_f0[] = {{0x90, 0xBF, two_more}, {0}};
static const ByteStep after_f4[] = {{0x80, 0x8F, two_more}, {0}};

#define UNESCAPED_ASCII                                \
    {' ', '"' - 1, NULL}, {'"' + 1, '\\' - 1, NULL}, { \
        '\\' + 1, '~', NULL                            \
    }

static const ByteStep *const alphabets[ALPHABET_COUNT] = {
    (const ByteStep[]){{'a', 'z', NULL}, {0}},
    (const ByteStep[]){{'A', 'Z', NULL}, {'a', 'z', NULL}, {0}},
    (const ByteStep[]){{' ', ' ', NULL}, {'A', 'Z', NULL}, {'a', 'z', NULL}, {0}},
    (const ByteStep[]){UNESCAPED_ASCII, {0}},
    (const ByteStep[]){UNESCAPED_ASCII,
                       {0xC2, 0xDF, one_more},
                       {0xE0, 0xE0, after_e0},
                       {0xE1, 0xEC, two_more},
                       {0xED, 0xED, after_ed},
                       {0xEE, 0xEF, two_more},
                       {0xF0, 0xF0, after_f0},
                       {0xF1, 0xF3, three_more},
                       {0xF4, 0xF4, after_f4},
                       {0}},
};

static bool spells(const ByteStep *alphabet, Span bytes, int *length) {
    const ByteStep *step = NULL;
    *length = 0;
    for (size_t i = 0; i < bytes.size; i++, step = step->next) {
        uint8_t byte = (uint8_t)bytes.data[i];
        if (!step) {
            step = alphabet;
            ++*length;
        }
        while (step->last != 0 && step->last < byte)
            step++;
        if (step->last == 0 || step->first > byte)
            return false;
    }
    return *length <= ALPHABET_MAX_LENGTH;
}

int alphabet_of(Span bytes, int *length) {
    int alphabet = 0;
    while (alphabet < ALPHABET_COUNT && !spells(alphabets[alphabet], bytes, length))
        alphabet++;
    return alphabet;
}

/* The states that texts of one length are the first to reach. With more of them the proof is given up. */
typedef struct {
    Term states[24];
    size_t count;
    uint8_t length;
    bool partial; /* some of those texts lead to a state that a shorter one reached */
} Frontier;

static bool frontier_add(Terms *terms, Frontier *frontier, Term state) {
    TermVisit *visit = search_visit(terms, state);
    if (visit && visit->proof == terms->proofs) {
        frontier->partial |= visit->proof_length < frontier->length;
        return true;
    }
    if (!visit || frontier->count == COUNT_OF(frontier->states))
        return false;
    visit->proof = terms->proofs;
    visit->proof_length = frontier->length;
    frontier->states[frontier->count++] = state;
    return true;
}

/* Whether every character of `steps` may follow `state`. It adds the states after them to `next`. */
static bool takes_all(Terms *terms, Term state, const ByteStep *steps, Frontier *next) {
    EdgeRun run = search_edges(terms, state);
    uint32_t index = 0;
    for (const ByteStep *step = steps; step->last != 0; step++) {
        for (uint32_t byte = step->first; byte <= step->last;) {
            while (index < run.count && edge_in(terms, run, index).last < byte)
                index++;
            if (index == run.count || edge_in(terms, run, index).first > byte || !store_spend(terms, 1))
                return false;
            TermEdge edge = edge_in(terms, run, index);
            if (step->next ? !takes_all(terms, edge.target, step->next, next)
                           : !search_is_live(terms, edge.target) || !frontier_add(terms, next, edge.target))
                return false;
            byte = edge.last + 1;
        }
    }
    return true;
}

static bool takes_none(Terms *terms, Term state, const ByteStep *steps) {
    EdgeRun run = search_edges(terms, state);
    for (const ByteStep *step = steps; step->last != 0; step++)
        for (uint32_t i = edges_seek(terms, run, step->first);
             i < run.count && edge_in(terms, run, i).first <= step->last; i++)
            if (search_is_live(terms, edge_in(terms, run, i).target))
                return false;
    return true;
}

int alphabet_reach(Terms *terms, Term state, int alphabet) {
    Frontier now = {.length = 0};
    terms->proofs++;
    if (!frontier_add(terms, &now, state))
        return 0;
    while (now.count > 0 && now.length < ALPHABET_MAX_LENGTH) {
        Frontier next = {.length = (uint8_t)(now.length + 1), .partial = now.partial};
        bool open = true, closed = now.length > 0 && !now.partial;
        for (size_t i = 0; open && i < now.count; i++)
            open = takes_all(terms, now.states[i], alphabets[alphabet], &next);
        for (size_t i = 0; !open && closed && i < now.count; i++)
            closed = takes_none(terms, now.states[i], alphabets[alphabet]);
        if (!open)
            return closed ? now.length : 0;
        now = next;
    }
    return ALPHABET_MAX_LENGTH;
}
