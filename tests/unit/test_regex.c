/* Random regular expressions, as grammars and as PCRE2 reads them. TEST_GRAMMAR_PATTERNS asks for more. */
#include "tests/unit/random_text.h"

#include "text/grammar/regex.h"

#include <jansson.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { PATTERN_BYTES = 4096 };

static void add_pattern(char *pattern, int depth, bool may_look) {
    static const char *const atoms[] = {
        "a",      "b",      "a",         "b",         "é",      "😀",     ".",     "\\d",   "\\W",
        "[ab]",   "[^a]",   "[a-é]",     "[^\\d\\n]", "\\n",    "\"",    "\\\\",  "\\x41", "\\p{Lu}",
        "\\P{L}", "(?i:A)", "(?i:[^É])", "(?s:.)",    "[\\w-]", "[€-😀]", "(?:^)", "(?:$)", "/"};
    static const char *const counts[] = {"",      "",   "",  "",  "?",    "{2}",
                                         "{1,3}", "??", "*", "+", "{2,}", "{0,20}"};
    enum { SHORT_COUNTS = 8 };
    for (uint32_t parts = 1 + below(3); parts > 0; parts--) {
        uint32_t count = below(COUNT_OF(counts)), kind = depth > 0 ? below(10) : 9;
        bool looks = kind == 0 && may_look;
        if (kind < 4) {
            append(pattern, PATTERN_BYTES, !looks ? "(" : below(2) ? "(?=" : "(?!");
            for (uint32_t branches = 1 + below(2); branches > 0; branches--) {
                add_pattern(pattern, depth - 1, may_look && count < SHORT_COUNTS);
                append(pattern, PATTERN_BYTES, branches > 1 ? "|" : ")");
            }
        } else if (may_look && count < SHORT_COUNTS && below(6) == 0) {
            append(pattern, PATTERN_BYTES, below(3) ? "(?:\\b)" : "(?:\\B)");
        } else {
            append(pattern, PATTERN_BYTES, PICK(atoms));
        }
        append(pattern, PATTERN_BYTES, looks ? "" : counts[count]);
    }
}

/* False if the pattern is too much for either. */
static bool compare_with_pcre2(Terms *terms, const char *pattern, RegexMode mode, int *matches) {
    static const char *const characters[] = {"a", "b", "a", "b",  "A",  "1",  "é",
                                             "É", "€", "😀", "\n", "\"", "\\", "/"};
    Error err;
    Term raw, escaped;
    Spelling spelling = below(2) ? SPELL_JSON : SPELL_JSON_PLAIN;
    if (!regex_compile(terms, span_of(pattern), mode, SPELL_RAW, &raw, &err) ||
        !regex_compile(terms, span_of(pattern), mode, spelling, &escaped, &err)) {
        assert_refused(false, err, "too complex");
        return false;
    }
    int code;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS |
                       (mode == REGEX_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
    pcre2_code *judge =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!judge && code == PCRE2_ERROR_PATTERN_TOO_LARGE)
        return false;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    require(judge && data && limits);
    pcre2_set_match_limit(limits, 20000);
    for (int i = 0; i < 40; i++) {
        char text[64] = "";
        for (uint32_t count = below(6); count > 0; count--)
            append(text, sizeof text, PICK(characters));
        int found = pcre2_match(judge, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, data, limits);
        json_t *string = json_string(text);
        char *json =
            json_dumps(string, JSON_ENCODE_ANY | (i % 2 ? JSON_ENSURE_ASCII | JSON_ESCAPE_SLASH : 0));
        require(json);
        if (found >= PCRE2_ERROR_NOMATCH &&
            (term_matches(terms, raw, span_of(text)) != (found >= 0) ||
             term_matches(terms, escaped, (Span){json + 1, strlen(json) - 2}) != (found >= 0)))
            fail_msg("mode %d of /%s/ should %smatch %s", mode, pattern, found >= 0 ? "" : "not ", json);
        *matches += found >= 0;
        free(json);
        json_decref(string);
    }
    pcre2_match_data_free(data);
    pcre2_match_context_free(limits);
    pcre2_code_free(judge);
    return true;
}

static void regexes_agree_with_pcre2(void **state) {
    (void)state;
    const char *asked = getenv("TEST_GRAMMAR_PATTERNS");
    int count = asked ? (int)strtol(asked, NULL, 10) : 300, matches = 0, compared = 0;
    for (int i = 0; i < count; i++) {
        seed = (uint64_t)i;
        char pattern[PATTERN_BYTES] = "";
        add_pattern(pattern, 2, true);
        Error err;
        Terms *terms = terms_create(&err);
        assert_ok(terms, err);
        compared += compare_with_pcre2(terms, pattern, i % 2 ? REGEX_WHOLE : REGEX_SEARCH, &matches);
        terms_free(terms);
    }
    assert_in_range(compared, count - count / 100, count);
    assert_in_range(matches, count * 4, count * 36);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(regexes_agree_with_pcre2)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
