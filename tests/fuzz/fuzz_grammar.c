/* The input is a grammar's description, or else a regular expression. An answer is then drawn from its masks,
 * which must agree with a second matcher whose grammar loses its cache at every step. */
#include "tests/fuzz/fuzz.h"
#include "text/grammar/compiled.h"
#include "text/grammar/matcher.h"

#include <jansson.h>

enum { END = 256, FIRST_WORD = 260, VOCABULARY = 288, WORDS = VOCABULARY / 32, STEPS = 8 };

static const TokenTrie *vocabulary(void) {
    static const char *const words[VOCABULARY - FIRST_WORD] = {
        "ab",   "abc",    "a",      "yes",    " the",     "The",    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
        "12",   "0.",     "é",      "€",      "\xE2\x82", "\xAC\"", "{\"",
        "\":",  "\": \"", "\",",    "\"}",    "[]",       "\\n",    "\\u00",
        "\n  ", "</",     "think>", "<call>", "true",     "null",   ""};
    static char bytes[END];
    static TokenTrie *trie;
    if (trie)
        return trie;
    TrieToken tokens[VOCABULARY];
    for (int id = 0; id < VOCABULARY; id++) {
        tokens[id] = (TrieToken){.is_special = id >= END && id < FIRST_WORD, .ends = id == END};
        if (id < END) {
            bytes[id] = (char)id;
            tokens[id].bytes = (Span){&bytes[id], 1};
        } else if (id >= FIRST_WORD) {
            tokens[id].bytes = span_of(words[id - FIRST_WORD]);
        }
    }
    Error err;
    trie = token_trie_create(tokens, VOCABULARY, &err);
    return trie;
}

static void check(bool condition) {
    if (!condition)
        abort();
}

/* Every byte is a token, so only a token that the description names can be missing. */
static void follow(Matcher *warm, Matcher *cold, uint64_t seed, bool names_tokens) {
    for (int step = 0; step < STEPS; step++) {
        Error err = {0};
        uint32_t mask[WORDS], cold_mask[WORDS];
        bool ok = matcher_mask(warm, mask, &err), allowed;
        fuzz_check(ok, &err);
        check(ok || names_tokens || strstr(err.message, "more work"));
        check(matcher_mask(cold, cold_mask, &err) == ok);
        if (!ok)
            return;
        check(memcmp(mask, cold_mask, sizeof mask) == 0);
        int32_t token;
        if (matcher_forced(warm, &token, 1) == 1)
            check(mask[token / 32] >> token % 32 & 1);
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        for (token = (int32_t)((seed >> 33) % VOCABULARY);; token = (token + 1) % VOCABULARY) {
            if (!matcher_advance(warm, token, &allowed, &err))
                return;
            check(allowed == (mask[token / 32] >> token % 32 & 1));
            if (allowed)
                break;
        }
        check(matcher_advance(cold, token, &allowed, &err) && allowed);
    }
}

static void try_description(Span description) {
    Error err = {0};
    Grammar *warm = grammar_compile(description, &err);
    fuzz_check(warm, &err);
    if (!warm)
        return;
    Grammar *cold = grammar_compile(description, &err);
    check(cold);
    cold->cache_bytes = 0;
    Matcher *one = matcher_create(warm, vocabulary(), &err),
            *other = matcher_create(cold, vocabulary(), &err);
    follow(one, other, description.size, memmem(description.data, description.size, "token", 5));
    matcher_free(one);
    matcher_free(other);
    grammar_free(warm);
    grammar_free(cold);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span input = {size ? (const char *)data : "", size};
    if (span_starts_with(input, span_of("{"))) {
        try_description(input);
        return 0;
    }
    json_t *wrapped = json_pack("{ss%}", "regex", input.data, input.size);
    char *description = json_dumps(wrapped, 0);
    if (description)
        try_description(span_of(description));
    free(description);
    json_decref(wrapped);
    return 0;
}
