#include "text/grammar/prune.h"

#include "text/grammar/algebra.h"

#include <stdlib.h>

static bool can_finish(const Terms *terms, Term term, const bool *finishes) {
    const TermNode *node = node_of(terms, term);
    if (!node->calls)
        return term != TERM_NOTHING;
    switch ((TermKind)node->kind) {
    case NODE_CALL: return finishes[terms->rules.at[node->a]];
    case NODE_CONCAT: return finishes[node->a] && finishes[node->b];
    case NODE_UNION:
        for (uint32_t i = 0; i < node->b; i++)
            if (finishes[member_of(terms, term, i)])
                return true;
        return false;
    default: return node->nullable || finishes[node->a];
    }
}

/* Says whether every call can finish. A pass sees only the bodies that earlier passes have settled. */
static bool find_finishing(Terms *terms, bool *finishes) {
    for (bool changed = true;
         changed && store_spend(terms, (terms->nodes.count + terms->members.count) / 16);) {
        uint32_t endless_calls = 0;
        changed = false;
        for (Term term = 0; term < terms->nodes.count; term++) {
            if (finishes[term])
                continue;
            finishes[term] = can_finish(terms, term, finishes);
            changed |= finishes[term];
            endless_calls += !finishes[term] && node_of(terms, term)->kind == NODE_CALL;
        }
        if (endless_calls == 0)
            return true;
    }
    return false;
}

static Term rebuild(Terms *terms, Term term, const Term *rebuilt) {
    TermNode node = *node_of(terms, term);
    if (!node.calls)
        return term;
    uint32_t base = terms->gathered.count;
    switch ((TermKind)node.kind) {
    case NODE_CONCAT: return algebra_concat(terms, rebuilt[node.a], rebuilt[node.b]);
    case NODE_REPEAT: return algebra_repeat(terms, rebuilt[node.a], node.b, node.c);
    case NODE_UNION:
        for (uint32_t i = 0; i < node.b; i++)
            LIST_PUSH(terms, terms->gathered, rebuilt[member_of(terms, term, i)]);
        return algebra_union(terms, base);
    default: return term;
    }
}

Term prune_rules(Terms *terms, Term root) {
    if (!node_of(terms, root)->calls)
        return root;
    uint32_t count = terms->nodes.count;
    bool *finishes = calloc(count, sizeof *finishes);
    Term *rebuilt = calloc(count, sizeof *rebuilt);
    if (!finishes || !rebuilt) {
        root = store_fail(terms, TERMS_NO_MEMORY);
    } else if (!find_finishing(terms, finishes)) {
        for (Term term = 0; term < count; term++)
            rebuilt[term] = finishes[term] ? rebuild(terms, term, rebuilt) : TERM_NOTHING;
        for (uint32_t i = 0; i < terms->rules.count; i++)
            terms->rules.at[i] = rebuilt[terms->rules.at[i]];
        root = rebuilt[root];
    }
    free(finishes);
    free(rebuilt);
    return root;
}
