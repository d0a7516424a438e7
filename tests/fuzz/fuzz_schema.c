/* The input is a JSON Schema. An answer drawn from its grammar must meet no dead end, and must be JSON. */
#include "tests/fuzz/fuzz.h"
#include "text/grammar/matcher.h"

#include <jansson.h>

enum { END = 256, VOCABULARY = 257, STEPS = 64 };

#define TAGS "[[{\"text\": \"<\"}], [{\"text\": \">\"}], [{\"text\": \"\\n</>\"}]]"

static const TokenTrie *vocabulary(void) {
    static TokenTrie *trie;
    if (trie)
        return trie;
    char bytes[END];
    TrieToken tokens[VOCABULARY] = {[END] = {.is_special = true, .ends = true}};
    for (int id = 0; id < END; id++) {
        bytes[id] = (char)id;
        tokens[id].bytes = (Span){&bytes[id], 1};
    }
    Error err;
    trie = token_trie_create(tokens, VOCABULARY, &err);
    return trie;
}

/* It ends as soon as it can, and prefers bytes that close something. */
static int32_t choose(const uint32_t *mask, uint64_t *seed) {
    static const int32_t PREFERRED[] = {END, '}', ']', '"', ','};
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    for (size_t i = 0; i < COUNT_OF(PREFERRED); i++)
        if ((mask[PREFERRED[i] / 32] >> PREFERRED[i] % 32 & 1) && (i == 0 || *seed >> (40 + i) & 1))
            return PREFERRED[i];
    int32_t token = (int32_t)((*seed >> 33) % 128);
    while (!(mask[token / 32] >> token % 32 & 1))
        token = (token + 1) % VOCABULARY;
    return token;
}

static void walk(Matcher *matcher, uint64_t seed, bool is_json) {
    char answer[STEPS];
    for (size_t size = 0; size < STEPS; size++) {
        Error err = {0};
        uint32_t mask[CEIL_DIV(VOCABULARY, 32)];
        bool allowed = true, ok = matcher_mask(matcher, mask, &err);
        int32_t token = ok ? choose(mask, &seed) : END;
        ok = ok && matcher_advance(matcher, token, &allowed, &err);
        if (!allowed || (!ok && !strstr(err.message, "more work")))
            abort();
        if (ok && token == END && is_json) {
            json_error_t fault;
            json_t *value =
                json_loadb(answer, size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
            if (!value && json_error_code(&fault) != json_error_null_byte_in_key)
                abort();
            json_decref(value);
        }
        if (token == END)
            return;
        answer[size] = (char)token;
    }
}

static void try_form(const char *start, Span schema, bool is_json) {
    Error err = {0};
    ByteBuffer description = {0};
    if (!buffer_append(&description, span_of(start), &err) || !buffer_append(&description, schema, &err) ||
        !buffer_append(&description, span_of("}"), &err))
        abort();
    Grammar *grammar = grammar_compile(buffer_span(&description), &err);
    fuzz_check(grammar, &err);
    Matcher *matcher = grammar ? matcher_create(grammar, vocabulary(), &err) : NULL;
    if (matcher)
        walk(matcher, schema.size, is_json);
    matcher_free(matcher);
    grammar_free(grammar);
    free(description.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span schema = {size ? (const char *)data : "", size};
    json_t *whole =
        json_loadb(schema.data, size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (whole) {
        try_form("{\"schema\": ", schema, true);
        try_form("{\"string\": " TAGS ", \"other\": " TAGS ", \"tagged\": ", schema, false);
    }
    json_decref(whole);
    return 0;
}
