/* Tries texts against grammars, over a vocabulary of single bytes. bench/schema_conformance.py and the system
 * tests drive it. Each line of the input is a command, and gets one line in answer:
 *
 *     compile DESCRIPTION   "ok MICROSECONDS" of CPU time, or "refused MESSAGE"
 *     try JSON_STRING       "accepted", or "rejected OFFSET"
 *     walk SEED             "finished HEX" with a random answer, or "unfinished HEX" if it grew too long
 *
 * A matcher that fails, as at a dead end, gives "failed MESSAGE". */
#include "common/random.h"
#include "text/grammar/matcher.h"
#include "json/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { END_TOKEN = 256, VOCABULARY = 257, LONGEST_WALK = 1500 };

static double cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static TokenTrie *create_trie(Error *err) {
    char bytes[END_TOKEN];
    TrieToken tokens[VOCABULARY] = {[END_TOKEN] = {.is_special = true, .ends = true}};
    for (int id = 0; id < END_TOKEN; id++) {
        bytes[id] = (char)id;
        tokens[id].bytes = (Span){&bytes[id], 1};
    }
    return token_trie_create(tokens, VOCABULARY, err);
}

static void print_error(const char *word, Error *err) {
    for (char *at = err->message; (at = strchr(at, '\n'));)
        *at = ' ';
    printf("%s %s\n", word, err->message);
}

static bool try_text(Matcher *matcher, Span line, Error *err) {
    json_t *text = json_loadb(line.data, line.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    const uint8_t *bytes = (const uint8_t *)json_string_value(text);
    size_t size = json_string_length(text), at = 0;
    bool ok = bytes || error_input(err, "\"try\" takes a JSON string"), allowed = true;
    for (; ok && allowed && at <= size; at++)
        ok = matcher_advance(matcher, at < size ? bytes[at] : END_TOKEN, &allowed, err);
    if (ok && allowed)
        puts("accepted");
    else if (ok)
        printf("rejected %zu\n", at - 1);
    json_decref(text);
    return ok;
}

/* Evenly drawn bytes would hardly ever close a string, or spell a key that a schema names. Closing grows more
 * likely as the walk goes on. */
static double weight_of(int token, int position) {
    if (token == END_TOKEN)
        return 10;
    if (token == '}' || token == ']')
        return 3 + position / 8.0;
    if (token == '"' || token == ',')
        return 12;
    if (token > 0 && strchr("abc01-.\\<>/", token))
        return 4;
    return token > ' ' && token < 0x7F ? 0.25 : 0.05;
}

static bool walk(Matcher *matcher, uint64_t seed, Error *err) {
    char hex[2 * LONGEST_WALK + 1] = "";
    int token = 0;
    for (int position = 0; position < LONGEST_WALK; position++) {
        uint32_t mask[CEIL_DIV(VOCABULARY, 32)];
        if (!matcher_mask(matcher, mask, err))
            return false;
        double total = 0;
        for (int id = 0; id < VOCABULARY; id++)
            if (mask[id / 32] >> id % 32 & 1) {
                double weight = weight_of(id, position);
                total += weight;
                if (random_uniform(random_key(seed, 0, (uint32_t)position), (uint32_t)id) * total <= weight)
                    token = id;
            }
        bool allowed;
        if (!matcher_advance(matcher, token, &allowed, err))
            return false;
        if (!allowed)
            return error_runtime(err, "the mask allowed %d after %s, but the matcher did not take it", token,
                                 hex);
        if (token == END_TOKEN)
            break;
        snprintf(hex + 2 * (size_t)position, 3, "%02x", (uint8_t)token);
    }
    printf("%s %s\n", token == END_TOKEN ? "finished" : "unfinished", hex);
    return true;
}

static bool run(Span line, const TokenTrie *trie, Grammar **grammar, Error *err) {
    const char *blank = memchr(line.data, ' ', line.size);
    Span rest = span_slice(line, blank ? (size_t)(blank + 1 - line.data) : line.size, line.size);
    if (span_starts_with(line, span_of("compile "))) {
        grammar_free(*grammar);
        double start = cpu_microseconds();
        *grammar = grammar_compile(rest, err);
        if (*grammar)
            printf("ok %.0f\n", cpu_microseconds() - start);
        else if (err->kind == ERROR_INPUT)
            print_error("refused", err);
        return *grammar || err->kind == ERROR_INPUT;
    }
    bool is_try = span_starts_with(line, span_of("try "));
    if (!*grammar || (!is_try && !span_starts_with(line, span_of("walk "))))
        return error_input(err, "the commands are \"compile\", and then \"try\" and \"walk\"");
    Matcher *matcher = matcher_create(*grammar, trie, err);
    bool ok = matcher &&
              (is_try ? try_text(matcher, rest, err) : walk(matcher, strtoull(rest.data, NULL, 10), err));
    matcher_free(matcher);
    return ok;
}

int main(void) {
    Error err = {0};
    TokenTrie *trie = create_trie(&err);
    if (!trie) {
        print_error("failed", &err);
        return 1;
    }
    Grammar *grammar = NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0; fflush(stdout))
        if (!run((Span){line, (size_t)size}, trie, &grammar, &err))
            print_error("failed", &err);
    free(line);
    grammar_free(grammar);
    token_trie_free(trie);
    return 0;
}
