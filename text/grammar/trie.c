#include "text/grammar/trie.h"

#include "text/grammar/trie_nodes.h"

#include <stdlib.h>

enum { MAX_TOKEN_BYTES = 1 << TRIE_DEPTH_BITS, ANY_SLICE = -1 };

typedef struct {
    Span bytes;
    int32_t id;
    int slice;
} SortedToken;

static int compare_tokens(const void *a, const void *b) {
    const SortedToken *one = a, *other = b;
    int order = memcmp(one->bytes.data, other->bytes.data, MIN(one->bytes.size, other->bytes.size));
    if (order != 0)
        return order;
    if (one->bytes.size != other->bytes.size)
        return one->bytes.size < other->bytes.size ? -1 : 1;
    return one->id - other->id;
}

/* How many of its nodes a token shares with the one before it. Its last node is always its own. */
static size_t shared_nodes(Span before, Span bytes) {
    size_t shared = 0;
    while (shared < before.size && shared + 1 < bytes.size && before.data[shared] == bytes.data[shared])
        shared++;
    return shared;
}

static size_t count_nodes(const SortedToken *sorted, size_t count, int slice) {
    size_t total = 0;
    Span before = {0};
    for (size_t i = 0; i < count; i++) {
        if (slice != ANY_SLICE && sorted[i].slice != slice)
            continue;
        total += sorted[i].bytes.size - shared_nodes(before, sorted[i].bytes);
        before = sorted[i].bytes;
    }
    return total;
}

#define LOW_BITS(value, bits) ((uint32_t)(value) & ((1u << (bits)) - 1))

static bool build(ByteTrie *trie, const SortedToken *sorted, size_t count, int slice, Error *err) {
    size_t total = count_nodes(sorted, count, slice);
    if (total >= 1u << TRIE_SIZE_BITS)
        return error_input(err, "the vocabulary is too large for constrained output");
    trie->nodes = calloc(total + 1, sizeof *trie->nodes);
    if (!trie->nodes)
        return error_no_memory(err);
    uint32_t path[MAX_TOKEN_BYTES], used = 0;
    unsigned next_start = 0;
    Span before = {0};
    for (size_t i = 0; i < count; i++) {
        if (slice != ANY_SLICE && sorted[i].slice != slice)
            continue;
        Span bytes = sorted[i].bytes;
        while (next_start <= (uint8_t)bytes.data[0])
            trie->starts[next_start++] = used;
        for (size_t depth = shared_nodes(before, bytes); depth < bytes.size; depth++) {
            path[depth] = used;
            trie->nodes[used++] =
                (TrieNode){.byte = (uint8_t)bytes.data[depth], .depth = LOW_BITS(depth, TRIE_DEPTH_BITS)};
        }
        trie->nodes[used - 1].has_token = true;
        trie->nodes[used - 1].token = LOW_BITS(sorted[i].id, TRIE_TOKEN_BITS);
        for (size_t depth = 0; depth < bytes.size; depth++)
            trie->nodes[path[depth]].size = LOW_BITS(used - path[depth], TRIE_SIZE_BITS);
        before = bytes;
    }
    while (next_start < COUNT_OF(trie->starts))
        trie->starts[next_start++] = used;
    return true;
}

/* Each mask has only the tokens of just its alphabet and length so far. */
static void accumulate_masks(TokenTrie *trie) {
    for (int alphabet = 0; alphabet < ALPHABET_COUNT; alphabet++) {
        for (int length = 1; length <= ALPHABET_MAX_LENGTH; length++) {
            uint32_t *mask = trie_slice_mask(trie, alphabet, length);
            const uint32_t *shorter = trie_slice_mask(trie, alphabet, MAX(length - 1, 1));
            const uint32_t *narrower = trie_slice_mask(trie, MAX(alphabet - 1, 0), length);
            for (size_t i = 0; i < trie->mask_words; i++)
                mask[i] |= shorter[i] | narrower[i];
        }
    }
}

static bool arrange(TokenTrie *trie, const TrieToken *tokens, SortedToken *sorted, Error *err) {
    size_t count = 0;
    char *text = trie->text;
    for (int32_t id = 0; id < trie->count; id++) {
        TrieToken *token = &trie->tokens[id];
        *token = (TrieToken){{text, 0}, tokens[id].is_special || tokens[id].ends, tokens[id].ends};
        if (token->is_special)
            trie->unspelled[trie->unspelled_count++] = id;
        if (token->is_special || tokens[id].bytes.size == 0)
            continue;
        token->bytes.size = tokens[id].bytes.size;
        text = mempcpy(text, tokens[id].bytes.data, token->bytes.size);
        trie->longest = MAX(trie->longest, token->bytes.size);
        int length, slice = alphabet_of(token->bytes, &length);
        if (slice < ALPHABET_COUNT)
            mask_set(trie_slice_mask(trie, slice, length), id);
        sorted[count++] = (SortedToken){token->bytes, id, slice};
    }
    if (trie->longest > MAX_TOKEN_BYTES)
        return error_input(err, "constrained output needs tokens of at most %d bytes", MAX_TOKEN_BYTES);
    accumulate_masks(trie);
    qsort(sorted, count, sizeof *sorted, compare_tokens);
    for (int slice = 0; slice <= ALPHABET_COUNT; slice++)
        if (!build(&trie->slices[slice], sorted, count, slice, err))
            return false;
    return build(&trie->whole, sorted, count, ANY_SLICE, err);
}

static bool fill(TokenTrie *trie, const TrieToken *tokens, int count, Error *err) {
    if (count < 1 || count > 1 << TRIE_TOKEN_BITS)
        return error_input(err, "constrained output needs from 1 to %d tokens, and the model has %d",
                           1 << TRIE_TOKEN_BITS, count);
    size_t text_size = 1;
    for (int id = 0; id < count; id++)
        text_size += tokens[id].bytes.size;
    trie->count = count;
    trie->mask_words = CEIL_DIV((size_t)count, 32);
    trie->tokens = calloc((size_t)count, sizeof *trie->tokens);
    trie->text = malloc(text_size);
    trie->unspelled = calloc((size_t)count, sizeof *trie->unspelled);
    trie->slice_masks = calloc(trie->mask_words * ALPHABET_COUNT * ALPHABET_MAX_LENGTH, sizeof(uint32_t));
    SortedToken *sorted = calloc((size_t)count, sizeof *sorted);
    bool allocated = trie->tokens && trie->text && trie->unspelled && trie->slice_masks && sorted;
    bool ok = allocated ? arrange(trie, tokens, sorted, err) : error_no_memory(err);
    free(sorted);
    return ok;
}

TokenTrie *token_trie_create(const TrieToken *tokens, int count, Error *err) {
    TokenTrie *trie = calloc(1, sizeof *trie);
    if (trie ? fill(trie, tokens, count, err) : error_no_memory(err))
        return trie;
    token_trie_free(trie);
    return NULL;
}

void token_trie_free(TokenTrie *trie) {
    if (!trie)
        return;
    for (int slice = 0; slice <= ALPHABET_COUNT; slice++)
        free(trie->slices[slice].nodes);
    free(trie->whole.nodes);
    free(trie->slice_masks);
    free(trie->unspelled);
    free(trie->text);
    free(trie->tokens);
    free(trie);
}
