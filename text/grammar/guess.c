#include "text/grammar/guess.h"

#include "text/grammar/search.h"
#include "text/grammar/trie_nodes.h"
#include "text/grammar/walk.h"

#define NO_SYMBOL UINT32_MAX

static bool is_space(uint32_t symbol) {
    return symbol == ' ' || symbol == '\t' || symbol == '\n' || symbol == '\r';
}

static void take_byte(Spacing *spacing, uint32_t byte) {
    SpaceGap *present = &spacing->present;
    if (byte == '\n') {
        *present = (SpaceGap){(uint8_t)(present->lines + 1), 0};
    } else if (is_space(byte)) {
        present->blanks++;
    } else {
        /* Waiting for a quote keeps most punctuation inside strings from counting. */
        if (byte == '"' && spacing->place != AFTER_OTHER)
            spacing->last[spacing->place] = *present;
        *present = (SpaceGap){0};
        spacing->place = byte == '{'   ? AFTER_OPENING
                         : byte == ',' ? AFTER_COMMA
                         : byte == ':' ? AFTER_COLON
                                       : AFTER_OTHER;
    }
}

void spacing_take(Spacing *spacing, Span text) {
    for (size_t i = 0; i < text.size; i++)
        take_byte(spacing, (uint8_t)text.data[i]);
}

/* The only symbol that may come next, or the white space that is to be expected before it. */
static uint32_t guess_symbol(Terms *terms, Term state, const Spacing *spacing) {
    if (node_of(terms, state)->nullable)
        return NO_SYMBOL;
    uint32_t solid = NO_SYMBOL, space = NO_SYMBOL, spaces = 0;
    EdgeRun run = search_edges(terms, state);
    for (uint32_t i = 0; i < run.count; i++) {
        TermEdge edge = edge_in(terms, run, i);
        if (!search_is_live(terms, edge.target))
            continue;
        for (uint32_t symbol = edge.first; symbol <= edge.last; symbol++) {
            if (!is_space(symbol) && solid != NO_SYMBOL)
                return NO_SYMBOL;
            *(is_space(symbol) ? &space : &solid) = symbol;
            spaces += is_space(symbol);
        }
    }
    if (solid == NO_SYMBOL)
        return spaces == 1 ? space : NO_SYMBOL;
    SpaceGap last = spacing->last[spacing->place], present = spacing->present;
    uint32_t expected = present.lines < last.lines ? '\n' : present.blanks < last.blanks ? ' ' : solid;
    return search_is_live(terms, search_step(terms, state, expected)) ? expected : solid;
}

/* The longest token that begins the guessed text, or -1. */
static int32_t guess_token(Terms *terms, const ByteTrie *trie, Term state, Spacing spacing) {
    uint32_t symbol = guess_symbol(terms, state, &spacing);
    if (symbol >= FIRST_TOKEN_SYMBOL)
        return symbol == NO_SYMBOL ? -1 : (int32_t)(symbol - FIRST_TOKEN_SYMBOL);
    const TrieNode *node = trie->nodes + trie->starts[symbol], *end = trie->nodes + trie->starts[symbol + 1];
    int32_t longest = -1;
    while (symbol < FIRST_TOKEN_SYMBOL) {
        const TrieNode *found = NULL;
        for (; node < end && node->byte <= symbol; node += node->size)
            found = node->byte == symbol ? node : found;
        if (!found)
            break;
        longest = found->has_token ? (int32_t)found->token : longest;
        node = found + 1;
        end = found + found->size;
        state = search_step(terms, state, symbol);
        take_byte(&spacing, symbol);
        symbol = guess_symbol(terms, state, &spacing);
    }
    return longest;
}

int guess_tokens(Terms *terms, const TokenTrie *trie, Term state, Spacing spacing, int32_t *tokens,
                 int most) {
    int count = 0;
    while (count < most) {
        int32_t token = guess_token(terms, &trie->whole, state, spacing);
        state = walk_token(terms, trie, state, token);
        if (state == TERM_NOTHING || terms->fault != TERMS_FINE || trie->tokens[token].ends)
            break;
        spacing_take(&spacing, trie->tokens[token].bytes);
        tokens[count++] = token;
    }
    return count;
}
