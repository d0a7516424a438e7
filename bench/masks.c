/* The grammar engine as a shared library, for bench/masks.py. It serves one grammar at a time. */
#include "text/grammar/matcher.h"

#include <stdlib.h>

bool masks_load(const char *text, const int32_t *sizes, int count, int special_count);
bool masks_compile(const char *description, size_t size);
int masks_step(int32_t token);
const char *masks_error(void);

static TokenTrie *trie;
static Grammar *grammar;
static Matcher *matcher;
static uint32_t *mask;
static Error err;

/* The bytes of `count` tokens lie one after the other in `text`. Special tokens follow them, and the first of
 * those ends an answer. */
bool masks_load(const char *text, const int32_t *sizes, int count, int special_count) {
    int total = count + special_count;
    TrieToken *tokens = calloc((size_t)total, sizeof *tokens);
    mask = calloc(CEIL_DIV((size_t)total, 32), sizeof *mask);
    if (!tokens || !mask) {
        free(tokens);
        return error_no_memory(&err);
    }
    for (int id = 0; id < count; text += sizes[id++])
        tokens[id].bytes = (Span){text, (size_t)sizes[id]};
    for (int id = count; id < total; id++)
        tokens[id] = (TrieToken){.is_special = true, .ends = id == count};
    trie = token_trie_create(tokens, total, &err);
    free(tokens);
    return trie != NULL;
}

bool masks_compile(const char *description, size_t size) {
    matcher_free(matcher);
    grammar_free(grammar);
    grammar = grammar_compile((Span){description, size}, &err);
    matcher = grammar ? matcher_create(grammar, trie, &err) : NULL;
    return matcher != NULL;
}

/* Makes a mask, and takes `token` if that has it. Returns whether it did, or -1 on failure. */
int masks_step(int32_t token) {
    if (!matcher_mask(matcher, mask, &err))
        return -1;
    bool masked_in = mask[token / 32] >> token % 32 & 1, allowed;
    if (!matcher_advance(matcher, token, &allowed, &err))
        return -1;
    if (allowed != masked_in)
        error_set(&err, ERROR_RUNTIME, "the mask and the matcher disagree on token %d", token);
    return allowed == masked_in ? allowed : -1;
}

const char *masks_error(void) {
    return err.message;
}
