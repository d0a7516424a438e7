#include "text/grammar/walk.h"

#include "text/grammar/search.h"
#include "text/grammar/term.h"
#include "text/grammar/trie_nodes.h"

#include <stdlib.h>

/* The first two rows are not used, so that their numbers can mean something else. */
enum { ROW_UNKNOWN, ROW_DEAD, FIRST_ROW, SPARE_ROWS = 2048 };

typedef struct {
    TrieWalker *walker;
    Terms *terms;
    uint32_t most_rows;
} Walk;

void walker_free(TrieWalker *walker) {
    free(walker->rows.at);
    free(walker->row_states.at);
    free(walker->path.at);
    *walker = (TrieWalker){0};
}

static uint16_t row_of(const Walk *walk, Term state) {
    TrieWalker *walker = walk->walker;
    TermVisit *visit = search_visit(walk->terms, state);
    if (!visit)
        return ROW_DEAD;
    if (visit->row >= FIRST_ROW && visit->row < walker->rows.count &&
        walker->row_states.at[visit->row] == state)
        return (uint16_t)visit->row;
    if (!LIST_RESERVE(walk->terms, walker->rows, 1) || !LIST_RESERVE(walk->terms, walker->row_states, 1))
        return ROW_DEAD;
    visit->row = walker->rows.count++;
    walker->row_states.at[walker->row_states.count++] = state;
    walker->rows.at[visit->row] = (WalkRow){{ROW_UNKNOWN}};
    return (uint16_t)visit->row;
}

/* Makes room by dropping all rows but those of the path up to `depth`. */
static void restart_rows(const Walk *walk, uint32_t depth) {
    TrieWalker *walker = walk->walker;
    TermList *states = &walk->terms->gathered;
    if (!LIST_RESERVE(walk->terms, *states, depth + 1))
        return;
    Term *saved = states->at + states->count;
    for (uint32_t i = 0; i <= depth; i++)
        saved[i] = walker->row_states.at[walker->path.at[i]];
    walker->rows.count = walker->row_states.count = FIRST_ROW;
    for (uint32_t i = 0; i <= depth; i++)
        walker->path.at[i] = row_of(walk, saved[i]);
}

/* Fills in the row at `depth` of the path, for `byte` and the bytes around it that lead to the same state. */
static uint16_t fill_row(const Walk *walk, uint32_t depth, uint32_t byte) {
    TrieWalker *walker = walk->walker;
    Terms *terms = walk->terms;
    if (walker->rows.count >= walk->most_rows)
        restart_rows(walk, depth);
    uint16_t row = walker->path.at[depth], next = ROW_DEAD;
    EdgeRun run = search_edges(terms, walker->row_states.at[row]);
    uint32_t index = edges_seek(terms, run, byte);
    TermEdge edge = {index > 0 ? edge_in(terms, run, index - 1).last + 1 : 0, UINT8_MAX, TERM_NOTHING};
    if (index < run.count && edge_in(terms, run, index).first <= byte)
        edge = edge_in(terms, run, index);
    else if (index < run.count)
        edge.last = edge_in(terms, run, index).first - 1;
    if (search_is_live(terms, edge.target) && store_spend(terms, 4))
        next = row_of(walk, edge.target);
    uint16_t *entries = walker->rows.at[row].next;
    for (size_t at = edge.first, end = MIN(edge.last, UINT8_MAX) + 1; at < end; at++)
        entries[at] = next;
    return next;
}

/* The loop in which a mask spends its time. */
static size_t walk_nodes(const Walk *walk, const TrieNode *node, const TrieNode *end, uint32_t *mask) {
    uint16_t *path = walk->walker->path.at;
    const WalkRow *rows = walk->walker->rows.at;
    size_t taken = 0;
    while (node < end) {
        TrieNode here = *node;
        uint16_t next = rows[path[here.depth]].next[here.byte];
        if (next == ROW_UNKNOWN) {
            next = fill_row(walk, here.depth, here.byte);
            rows = walk->walker->rows.at;
        }
        if (next == ROW_DEAD) {
            node += here.size;
            continue;
        }
        mask[here.token / 32] |= (uint32_t)here.has_token << here.token % 32;
        path[here.depth + 1] = next;
        node++;
        taken++;
    }
    return taken;
}

static size_t walk_trie(const Walk *walk, const ByteTrie *trie, EdgeRun run, uint32_t *mask) {
    size_t taken = 0;
    for (uint32_t i = 0; i < run.count && edge_in(walk->terms, run, i).first <= UINT8_MAX; i++) {
        TermEdge edge = edge_in(walk->terms, run, i);
        taken += walk_nodes(walk, trie->nodes + trie->starts[edge.first],
                            trie->nodes + trie->starts[MIN(edge.last, UINT8_MAX) + 1], mask);
    }
    return taken;
}

static void add_special_tokens(Terms *terms, const TokenTrie *trie, Term state, EdgeRun run, uint32_t *mask) {
    bool names_some = run.count > 0 && edge_in(terms, run, run.count - 1).last >= FIRST_TOKEN_SYMBOL;
    if (!names_some && !term_matches_empty(terms, state))
        return;
    for (int i = 0; i < trie->unspelled_count; i++)
        if (walk_token(terms, trie, state, trie->unspelled[i]) != TERM_NOTHING)
            mask_set(mask, trie->unspelled[i]);
}

size_t walk_mask(TrieWalker *walker, Terms *terms, const TokenTrie *trie, Term state, uint32_t *mask) {
    Walk walk = {walker, terms, (uint32_t)trie->longest + SPARE_ROWS};
    walker->rows.count = walker->row_states.count = 0;
    if (!LIST_RESERVE(terms, walker->rows, FIRST_ROW) ||
        !LIST_RESERVE(terms, walker->row_states, FIRST_ROW) ||
        !LIST_RESERVE(terms, walker->path, trie->longest + 1))
        return 0;
    walker->rows.count = walker->row_states.count = FIRST_ROW;
    walker->path.at[0] = row_of(&walk, state);
    EdgeRun run = search_edges(terms, state);
    int alphabet = ALPHABET_COUNT, length = 0;
    while (length == 0 && alphabet > 0)
        length = alphabet_reach(terms, state, --alphabet);
    size_t taken = 0;
    if (length > 0) {
        memcpy(mask, trie_slice_mask(trie, alphabet, length), trie->mask_words * sizeof *mask);
        for (int slice = alphabet + 1; slice <= ALPHABET_COUNT; slice++)
            taken += walk_trie(&walk, &trie->slices[slice], run, mask);
    } else {
        memset(mask, 0, trie->mask_words * sizeof *mask);
        taken = walk_trie(&walk, &trie->whole, run, mask);
    }
    add_special_tokens(terms, trie, state, run, mask);
    return taken;
}

Term walk_token(Terms *terms, const TokenTrie *trie, Term state, int32_t token) {
    const TrieToken *spelled = token >= 0 && token < trie->count ? &trie->tokens[token] : NULL;
    if (!spelled || (!spelled->is_special && spelled->bytes.size == 0))
        return TERM_NOTHING;
    if (spelled->ends && term_matches_empty(terms, state))
        return TERM_EMPTY;
    if (spelled->is_special)
        state = search_step(terms, state, FIRST_TOKEN_SYMBOL + (uint32_t)token);
    if (spelled->ends)
        return term_matches_empty(terms, state) ? TERM_EMPTY : TERM_NOTHING;
    for (size_t i = 0; i < spelled->bytes.size && state != TERM_NOTHING; i++)
        state = search_step(terms, state, (uint8_t)spelled->bytes.data[i]);
    return search_is_live(terms, state) ? state : TERM_NOTHING;
}
