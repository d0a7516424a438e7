/* The grammar engine. Feeding each token byte by byte judges its masks. */
#include "tests/unit/random_text.h"

#include "text/grammar/compiled.h"
#include "text/grammar/matcher.h"
#include "text/grammar/prune.h"
#include "text/grammar/search.h"
#include "text/grammar/spelling.h"

/* The first 256 ids are the bytes. */
enum {
    END = 256,
    OTHER_END,
    CALL,
    THINK,
    UNUSED,
    FIRST_WORD,
    VOCABULARY = 1500,
    WORDS = CEIL_DIV(VOCABULARY, 32)
};

static TrieToken tokens[VOCABULARY];
static char spellings[VOCABULARY][160];
static TokenTrie *trie;

static int make_vocabulary(void **state) {
    (void)state;
    static const char *const pieces[] = {
        "a",  "b", "c", "z", "A",        "Q",    " ",    " ",    "0",  "1",   "\"",  "\\", "\\n",
        "\n", "{", "}", "[", "]",        ",",    ":",    "<",    "</", ">",   "x>",  "-",  ".",
        "@",  "é", "€", "😀", "\xE2\x82", "\xC3", "\xAC", "\xFF", "ab", "abc", "\": "};
    static const char *const fixed[] = {"name", "{\"", "\":", "\": ", "\",",
                                        " \"",  "age", "na",  "\n  ", "  "};
    for (int id = 0; id < VOCABULARY; id++) {
        char *text = spellings[id];
        int word = id - FIRST_WORD;
        if (id < END) {
            text[0] = (char)id;
        } else if (word >= 0 && word < (int)COUNT_OF(fixed)) {
            append(text, sizeof spellings[0], fixed[word]);
        } else if (word >= 0) {
            /* Words of few letters reach past the longest slice, and some tokens are spelled alike. */
            size_t choices = below(3) ? COUNT_OF(pieces) : 1 + below(8);
            for (uint32_t count = choices < 9 ? 1 + below(38) : 1 + below(4); count > 0; count--)
                append(text, sizeof spellings[0], pieces[below(choices)]);
        }
        tokens[id] = (TrieToken){
            {text, id < END ? 1 : strlen(text)}, id >= END && id < UNUSED, id == END || id == OTHER_END};
    }
    tokens[CALL].bytes = span_of("<x>");
    Error err;
    trie = token_trie_create(tokens, VOCABULARY, &err);
    return !trie;
}

static int free_vocabulary(void **state) {
    (void)state;
    token_trie_free(trie);
    return 0;
}

/* Descriptions are written with single quotes. */
static Grammar *try_compile(const char *description, Error *err) {
    char *text = strdup(description);
    require(text);
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    Grammar *grammar = grammar_compile(span_of(text), err);
    free(text);
    return grammar;
}

static Grammar *compile(const char *description) {
    Error err;
    Grammar *grammar = try_compile(description, &err);
    assert_ok(grammar, err);
    return grammar;
}

static Matcher *start(Grammar *grammar) {
    Error err;
    Matcher *matcher = matcher_create(grammar, trie, &err);
    assert_ok(matcher, err);
    return matcher;
}

static bool takes(Matcher *matcher, int32_t token) {
    Error err;
    bool allowed;
    assert_ok(matcher_advance(matcher, token, &allowed, &err), err);
    return allowed;
}

/* In `text`, the bytes 1 to 4 stand for the special tokens from END on. */
static bool takes_text(Matcher *matcher, const char *text) {
    for (; *text; text++)
        if (!takes(matcher, *text >= 1 && *text <= 4 ? END + *text - 1 : (uint8_t)*text))
            return false;
    return true;
}

static bool has(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

static void get_mask(Matcher *matcher, uint32_t *mask) {
    Error err;
    assert_ok(matcher_mask(matcher, mask, &err), err);
}

static void expect(const char *description, const char *text, bool wanted) {
    Grammar *grammar = compile(description);
    Matcher *matcher = start(grammar);
    if (takes_text(matcher, text) != wanted)
        fail_msg("%s should %s \"%s\"", description, wanted ? "allow" : "refuse", text);
    matcher_free(matcher);
    grammar_free(grammar);
}

static void forms_mean_what_they_say(void **state) {
    (void)state;
    static const struct {
        const char *description, *allowed[4], *refused[5];
    } cases[] = {
        {"{'text': '<x>'}", {"<x>\1", "<x>\2"}, {"\3", "<x\1", "<x>>"}},
        {"{'text': ''}", {"\1"}, {"a"}},
        {"{'token': 258}", {"\3\1"}, {"<", "\4", "\1"}},
        {"{'sequence': [{'text': 'a'}, {'token': 257}]}", {"a\2"}, {"a\1", "\2"}},
        {"{'sequence': [{'token': 257}, {'text': 'a'}]}", {0}, {"\2"}},
        {"{'sequence': [{'regex': 'a*'}, {'text': 'ab'}, {'regex': 'b?'}]}",
         {"ab\1", "aaabb\1"},
         {"b", "aa\1"}},
        {"{'any_of': [{'text': 'ab'}, {'text': 'abc'}]}", {"ab\1", "abc\1"}, {"a\1", "abd"}},
        {"{'repeat': {'text': 'ab'}, 'min': 2, 'max': 3}", {"abab\1", "ababab\1"}, {"ab\1", "abababa"}},
        {"{'repeat': {'regex': 'a?b?'}, 'min': 2, 'max': 2}", {"\1", "ba\1", "abab\1"}, {"aaa", "bba"}},
        {"{'repeat': {'regex': 'a?b?'}, 'max': 1000000000}", {"abba\1"}, {"c"}},
        {"{'until': [{'text': 'aab'}]}",
         {"aaab\1",
          "\xFF\3\x80"
          "aab\1",
          "aa\4b.."},
         {"aabb", "aa\1"}},
        {"{'until': [{'token': 259}], 'without': [{'text': '<x>'}]}", {"<x\3>\4\1"}, {"<<x>", "\4a", "\1"}},
        {"{'without': [{'token': 258}, {'text': 'no'}]}", {"\1", "n\4o\xFF\2"}, {"\3", "nno"}},
        {"{}", {"\3\xC3\1"}, {"\1a"}},
        {"{'until': [{'text': 'b'}, {'text': 'abc'}], 'without': [{'text': 'ab'}]}",
         {"b\1", "acb\1"},
         {"ab"}},
        {"{'regex': '(?=.*z)[a-z]{3}'}", {"abz\1", "zab\1"}, {"abc", "ab\1"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (const char *const *text = cases[i].allowed; *text; text++)
            expect(cases[i].description, *text, true);
        for (const char *const *text = cases[i].refused; *text; text++)
            expect(cases[i].description, *text, false);
    }
}

static void bad_descriptions_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "must be an object"},
        {"{'txet': 'a'}", "txet"},
        {"{'text': 'a', 'regex': 'a'}", "has no place"},
        {"{'text': 1}", "`text` must be a string"},
        {"{'token': -1}", "`token` must be an integer"},
        {"{'repeat': {'text': 'a'}, 'min': 2, 'max': 1}", "`min` must not be above"},
        {"{'until': [{'text': ''}]}", "a mark must be"},
        {"{'any_of': []}", "the grammar allows no answer"},
        {"{'until': [{'text': 'ab'}], 'without': [{'text': 'b'}]}", "allows no answer"},
        {"{'name': 'out', 'sequence': [{'name': 'in', 'regex': '(?=(..)*$)(a|bcc)'}]}",
         "in allows no answer"},
        {"{'name': 'out', 'sequence': [{'name': 'in', 'regex': 'a('}]}",
         "in: the regular expression has an unc"},
        {"{'regex': '(a)\\\\1'}", "a back-reference at byte 3"},
        {"{'regex': '(?<=a)b'}", "a look-behind"},
        {"{'regex': '((?!a).)*'}", "inside a long repeat"},
        {"{'regex': 'a*+'}", "a possessive quantifier"},
        {"{'regex': '(?m)a'}", "a flag other than"},
        {"{'regex': '[[:alpha:]]'}", "a POSIX class"},
        {"{'regex': '\\\\p{Greek}'}", "a Unicode property"},
        {"{'regex': '[b-a]'}", "runs backwards"},
        {"{'regex': 'a**'}", "nothing to repeat"},
        {"{'regex': 'a)'}", "closes nothing"},
        {"{'regex': '[a'}", "an unclosed bracket"},
        {"{'regex': '\\\\q'}", "an unknown escape"},
        {"{'regex': 'a{99999999999999999999}'}", "a count above"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(try_compile(cases[i][0], &err), err, cases[i][1]);
    char deep[4096] = "{'regex': '";
    memset(deep + strlen(deep), '(', 2000);
    append(deep, sizeof deep, "'}");
    assert_refused(try_compile(deep, &err), err, "nested more than 100 deep");
    assert_refused(grammar_compile((Span){"", GRAMMAR_MAX_DESCRIPTION_BYTES + 1}, &err), err, "the limit is");
}

static void syntax_that_pcre2_lacks(void **state) {
    (void)state;
    expect("{'regex': '\\\\u00e9\\\\ud83d\\\\ude00\\\\u{20ac}\\\\cJ[^]\\\\p{gc=Lu}'}", "é😀€\n\nÉ\1", true);
    expect("{'regex': 'a{,2}b{c]'}", "aab{c]\1", true);
    expect("{'regex': '(?P<n>a)(?#b)(?i)k\\\\Z'}", "aK\1", true);
    expect("{'regex': '\\\\s[+-\\\\d]'}", "\u3000-\1", true);
    expect("{'regex': '(?i)k[r-t]'}", "\u212A\u017F\1", true);
    expect("{'regex': '.'}", "\u2028", false);
    /* Neither surrogates nor long forms are UTF-8. */
    expect("{'regex': '.'}", "\xED\xA0", false);
    expect("{'regex': '.'}", "\xE0\x80", false);
    expect("{'regex': '.'}", "\xF4\x90", false);
}

static bool takes_byte_by_byte(Matcher *matcher, int32_t token) {
    Span bytes = tokens[token].bytes;
    int taken = 0;
    while ((size_t)taken < bytes.size && takes(matcher, (uint8_t)bytes.data[taken]))
        taken++;
    matcher_rewind(matcher, taken);
    return taken > 0 && (size_t)taken == bytes.size;
}

static void check_mask(Matcher *judge, const uint32_t *mask) {
    for (int32_t token = 0; token < VOCABULARY; token++) {
        bool whole = takes(judge, token);
        matcher_rewind(judge, whole);
        assert_int_equal(has(mask, token), whole);
        if (!tokens[token].is_special)
            assert_int_equal(has(mask, token), takes_byte_by_byte(judge, token));
    }
    assert_int_equal(mask[WORDS - 1] >> VOCABULARY % 32, 0);
}

static int32_t pick_allowed(const uint32_t *mask) {
    int32_t token = (int32_t)below(VOCABULARY);
    while (!has(mask, token))
        token = (token + 1) % VOCABULARY;
    return token;
}

static const char *const walked[] = {
    "{'regex': '(\\'[^\\'\\\\\\\\]*\\',)+'}",
    "{'regex': '(?s).{0,40}'}",
    "{'regex': '([a-z]{1,7}[0-9])+'}",
    "{'regex': '[a-zA-Z ]{5,50}@[ -~]{3}'}",
    "{'regex': '(?=.*z)(?!.*ab)[a-zé€ ]{20,45}'}",
    "{'regex': '[a-c]{0,30}b[a-c]{12}(a|b|c)*a[a-c]{14}'}",
    "{'regex': '[a-z]{3}[b-z]*'}",
    "{'regex': '(\\\\S+\\\\s+){0,20}\\\\S+'}",
    "{'regex': '(a*[b-z]){2}0'}",
    ("{'repeat': {'sequence': [{'until': [{'text': '<'}, {'token': 258}], 'without': [{'text': 'bc'}]}, "
     "{'regex': '\\\\p{L}{2}'}]}, 'min': 9}"),
};

/* The grammar that makes the masks loses its whole cache at every step, and has a second matcher and drafts.
 */
static void masks_agree_with_single_bytes(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(walked); i++) {
        Grammar *warm = compile(walked[i]), *cold = compile(walked[i]);
        cold->cache_bytes = 0;
        Matcher *judge = start(warm), *matcher = start(cold), *neighbor = start(cold);
        seed = i;
        for (int step = 0; step < 10; step++) {
            uint32_t mask[WORDS], other[WORDS];
            get_mask(neighbor, other);
            assert_true(takes(neighbor, pick_allowed(other)));
            get_mask(matcher, other);
            assert_true(takes(matcher, pick_allowed(other)));
            get_mask(matcher, mask);
            matcher_rewind(matcher, 1);
            get_mask(matcher, mask);
            assert_memory_equal(mask, other, sizeof mask);
            check_mask(judge, mask);
            get_mask(judge, other);
            assert_memory_equal(mask, other, sizeof mask);
            int32_t token = pick_allowed(mask);
            assert_true(takes(matcher, token) && takes(judge, token));
        }
        matcher_free(matcher);
        matcher_free(neighbor);
        matcher_free(judge);
        grammar_free(cold);
        grammar_free(warm);
    }
}

static void a_mask_may_have_more_states_than_the_walk_has_rows(void **state) {
    (void)state;
    Grammar *grammar = compile("{'regex': '[ -~]*(a[ -~]{40}|b[ -~]{41}|c[ -~]{42})'}");
    Matcher *matcher = start(grammar);
    uint32_t mask[WORDS];
    get_mask(matcher, mask);
    check_mask(matcher, mask);
    matcher_free(matcher);
    grammar_free(grammar);
}

/* A limit fails the same steps everywhere only if they are charged the same. */
static void work_is_counted_the_same_warm_and_cold(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(walked); i++) {
        Grammar *warm = compile(walked[i]), *cold = compile(walked[i]);
        cold->cache_bytes = 0;
        Matcher *one = start(warm), *other = start(cold), *neighbor = start(warm);
        seed = 100 + i;
        for (int step = 0; step < 12; step++) {
            uint32_t mask[WORDS];
            get_mask(neighbor, mask);
            assert_true(takes(neighbor, pick_allowed(mask)));
            grammar_forget_masks(warm);
            grammar_forget_masks(cold);
            get_mask(one, mask);
            get_mask(other, mask);
            assert_true(warm->terms->spent > 0);
            assert_int_equal(warm->terms->spent, cold->terms->spent);
            int32_t token = pick_allowed(mask);
            assert_true(takes(one, token) && takes(other, token));
            assert_int_equal(warm->terms->spent, cold->terms->spent);
        }
        matcher_free(one);
        matcher_free(other);
        matcher_free(neighbor);
        grammar_free(cold);
        grammar_free(warm);
    }
}

static void a_step_past_the_limit_fails_and_changes_nothing(void **state) {
    (void)state;
    /* After an `a`, only a search through millions of lengths could tell that the text can end. */
    Grammar *grammar = compile("{'regex': '(?=b|(?:.{7})*$)(?:b|a[a-z]{9000000,})'}");
    Matcher *matcher = start(grammar);
    Error err;
    bool allowed;
    assert_refused(matcher_advance(matcher, 'a', &allowed, &err), err, "more work than the limit");
    assert_true(grammar_bytes(grammar) < MIB);
    assert_true(takes_text(matcher, "b\1"));
    matcher_free(matcher);
    grammar_free(grammar);
}

static void trials_share_a_limit(void **state) {
    (void)state;
    Span description = span_of("{\"regex\": \"[a-z]+ [0-9]+\"}");
    size_t one = 0;
    assert_true(grammar_try(description, &one) && one > 0);
    size_t work = 2 * COMPILE_UNITS - one - one / 2;
    assert_true(grammar_try(description, &work));
    assert_false(grammar_try(description, &work) || grammar_try(span_of("{\"text\": \"\"}"), &work));
}

static void a_long_answer_takes_bounded_memory(void **state) {
    (void)state;
    Grammar *grammar = compile("{'regex': '(?:[a-z]{1,9},){0,1000000}'}");
    grammar->cache_bytes = 64 * KIB;
    Matcher *matcher = start(grammar);
    for (int i = 0; i < 10000; i++)
        require(takes_text(matcher, "ab,"));
    assert_true(grammar_bytes(grammar) < 512 * KIB);
    matcher_rewind(matcher, MATCHER_MAX_REWIND - 1);
    assert_false(takes(matcher, END));
    assert_true(takes_text(matcher, ",\1"));
    matcher_free(matcher);
    grammar_free(grammar);
}

static void a_mask_with_no_token_is_an_error(void **state) {
    (void)state;
    Grammar *grammar = compile("{'token': 99999}");
    Matcher *matcher = start(grammar);
    uint32_t mask[WORDS];
    Error err;
    assert_refused(matcher_mask(matcher, mask, &err), err, "no token");
    assert_false(takes(matcher, 99999) || takes(matcher, -1));
    matcher_free(matcher);
    grammar_free(grammar);
}

static Term text_of(Terms *terms, const char *text) {
    return term_text(terms, span_of(text));
}

/* Each level of brackets can be read in two ways, and which one shows only when it closes. */
static void ambiguous_recursion_takes_constant_work(void **state) {
    (void)state;
    Error err;
    Terms *terms = terms_create(&err);
    assert_ok(terms, err);
    Term one = term_rule(terms), other = term_rule(terms), endless = term_rule(terms);
    Term open = text_of(terms, "["), inner = term_optional(terms, term_either(terms, one, other));
    term_define(terms, endless, term_concat(terms, text_of(terms, "x"), endless));
    term_define(terms, one,
                term_either(terms, endless, TERM_SEQUENCE(terms, open, inner, text_of(terms, "]a"))));
    term_define(terms, other, TERM_SEQUENCE(terms, open, inner, text_of(terms, "]b")));
    assert_int_equal(prune_rules(terms, endless), TERM_NOTHING);
    Term rest = prune_rules(terms, one);
    store_seal(terms, &rest);
    assert_int_equal(search_step(terms, rest, 'x'), TERM_NOTHING);
    enum { DEPTH = 3000 };
    for (int i = 0; i < 3 * DEPTH; i++) {
        store_begin_step(terms);
        assert_false(term_matches_empty(terms, rest));
        rest = search_step(terms, rest, (uint8_t)(i < DEPTH ? '[' : "]b]a"[(i - DEPTH) % 4]));
        require(terms->spent < 1000);
    }
    assert_true(term_matches_empty(terms, rest));
    terms_free(terms);
}

static void white_space_is_bounded(void **state) {
    (void)state;
    Error err;
    Terms *terms = terms_create(&err);
    assert_ok(terms, err);
    char indented[80] = "\r\n";
    memset(indented + 2, ' ', 65);
    Term space = spell_json_space(terms);
    assert_true(term_matches(terms, space, span_of("")) && term_matches(terms, space, span_of(" ")));
    assert_true(term_matches(terms, space, span_of("\n\n\t")) &&
                term_matches(terms, space, (Span){indented, 66}));
    assert_false(term_matches(terms, space, span_of(indented)) ||
                 term_matches(terms, space, span_of("\n\n\n")));
    terms_free(terms);
}

static void expect_guess(const char *text, int most, const char *wanted, int wanted_count) {
    Grammar *grammar = compile("{'sequence': [{'regex': '[{][ \\n]*\\'name\\':[ \\n]*\\'[a-z]*\\','}, "
                               "{'regex': '[ \\n]*\\'age\\':[ \\n]*\\'x'}, {'token': 258}, {'token': 256}]}");
    Matcher *matcher = start(grammar);
    assert_true(takes_text(matcher, text));
    int32_t guessed[16];
    char spelled[64] = "";
    int count = matcher_forced(matcher, guessed, most);
    for (int i = 0; i < count; i++) {
        assert_true(takes(matcher, guessed[i]));
        append(spelled, sizeof spelled, guessed[i] == CALL ? "\3" : spellings[guessed[i]]);
    }
    assert_string_equal(spelled, wanted);
    assert_true(count <= wanted_count);
    matcher_free(matcher);
    grammar_free(grammar);
}

static void forced_text_is_guessed_in_long_tokens(void **state) {
    (void)state;
    expect_guess("", 16, "{\"name\": \"", 4);
    expect_guess("", 2, "{\"name", 2);
    expect_guess("{\"name\":\"a", 16, "", 0);
    expect_guess("{\"name\":\"a\"", 16, ", \"age\":\"x\3", 7);
    expect_guess("{\"name\":\n  \"a\",\"age", 16, "\":\n  \"x\3", 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forms_mean_what_they_say),
        cmocka_unit_test(bad_descriptions_are_refused),
        cmocka_unit_test(syntax_that_pcre2_lacks),
        cmocka_unit_test(masks_agree_with_single_bytes),
        cmocka_unit_test(a_mask_may_have_more_states_than_the_walk_has_rows),
        cmocka_unit_test(work_is_counted_the_same_warm_and_cold),
        cmocka_unit_test(a_step_past_the_limit_fails_and_changes_nothing),
        cmocka_unit_test(trials_share_a_limit),
        cmocka_unit_test(a_long_answer_takes_bounded_memory),
        cmocka_unit_test(a_mask_with_no_token_is_an_error),
        cmocka_unit_test(ambiguous_recursion_takes_constant_work),
        cmocka_unit_test(white_space_is_bounded),
        cmocka_unit_test(forced_text_is_guessed_in_long_tokens),
    };
    return cmocka_run_group_tests(tests, make_vocabulary, free_vocabulary);
}
