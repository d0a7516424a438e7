/* Odd, damaged and unsupported tokenizer files. JSON is written here with ' for ". */
#include "tests/unit/text_fixtures.h"

#define VOCAB "{'a': 0, 'b': 1, 'ab': 2}"
#define MODEL(members) "{'model': {'vocab': " VOCAB ", 'merges': ['a b'], " members "}}"
#define WITH(members) "{'model': {'vocab': " VOCAB ", 'merges': ['a b']}, " members "}"
#define SPLIT(regex) WITH("'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '" regex "'}}")
#define REPLACE(regex, with) "{'type': 'Replace', 'pattern': {'Regex': '" regex "'}, 'content': '" with "'}"
#define TEMPLATE(single, id)                                                   \
    WITH("'post_processor': {'type': 'TemplateProcessing', 'single': [" single \
         "], 'special_tokens': {'s': {'ids': [" id "]}}}")
#define FIRST "{'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'first'}"

/* From names and contents in turn, ending with NULL. */
static Tokenizer *create_from(const char *const *pairs) {
    TextFiles files = {0};
    for (; *pairs; pairs += 2) {
        assert_ok(text_files_add(&files, pairs[0], pairs[1], strlen(pairs[1]), &err), err);
        for (char *quote = files.files[files.count - 1].content.data; (quote = strchr(quote, '\''));)
            *quote = '"';
    }
    Tokenizer *tokenizer = tokenizer_create(&files, &err);
    text_files_free(&files);
    return tokenizer;
}
#define create(...) create_from((const char *const[]){__VA_ARGS__, NULL})

/* `expected` has a digit for each id. Frees the tokenizer. */
static void check_encodes(Tokenizer *tokenizer, Span text, const char *expected) {
    assert_ok(tokenizer, err);
    TokenIds ids = encode(tokenizer, text, ENCODE_PROMPT);
    assert_int_equal(ids.count, strlen(expected));
    for (size_t i = 0; i < ids.count; i++)
        assert_int_equal(ids.ids[i], expected[i] - '0');
    free(ids.ids);
    tokenizer_free(tokenizer);
}

/* Frees the tokenizer. */
static void check_cannot_encode(Tokenizer *tokenizer, Span text, const char *words) {
    assert_ok(tokenizer, err);
    TokenIds ids;
    assert_refused(tokenizer_encode(tokenizer, text.data, text.size, ENCODE_PROMPT, &ids, &err), err, words);
    tokenizer_free(tokenizer);
}

static void check_all_refused(const char *const (*cases)[2], size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_refused(create("tokenizer.json", cases[i][0]), err, cases[i][1]);
        assert_non_null(strstr(err.message, "tokenizer.json"));
    }
}

static void what_is_not_built_is_refused_by_name(void **state) {
    static const char *const CASES[][2] = {
        {MODEL("'type': 'Unigram'"), "\"Unigram\" is not supported"},
        {MODEL("'dropout': 0.1"), "dropout"},
        {MODEL("'end_of_word_suffix': '</w>'"), "end_of_word_suffix"},
        {MODEL("'continuing_subword_prefix': '##'"), "continuing_subword_prefix"},
        {WITH("'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Lowercase'}]}"), "\"Lowercase\""},
        {WITH("'normalizer': " REPLACE("a*", "b")), "can match an empty text"},
        {WITH("'normalizer': " REPLACE("a", "") ", 'pre_tokenizer': " FIRST), "\"first\" after a normalizer"},
        {WITH("'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits'}, " FIRST "]}"),
         "\"first\" after another step"},
        {WITH("'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [" FIRST ", " FIRST "]}"),
         "a second Metaspace"},
        {WITH("'pre_tokenizer': {'type': 'Bert\\n'}"), "\"Bert?\""},
        {WITH("'post_processor': {'type': 'RobertaProcessing'}"), "\"RobertaProcessing\""},
        {WITH("'decoder': {'type': 'WordPiece'}"), "\"WordPiece\""},
        {WITH("'decoder': {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}"), "a Strip step"},
        {SPLIT("\\\\w+"), "\"\\w\" in a pattern"},
        {SPLIT("\\\\p{Greek}"), "\\p{Greek}"},
        {SPLIT("\\\\xe9"), "\\xe9"},
        {SPLIT("[a&&b]"), "&&"},
        {SPLIT("[a[^b]]"), "[^"},
        {SPLIT("[[:alpha:]]"), "[:"},
        {SPLIT("a{1,3}+"), "{1,3}+"},
        {SPLIT("(?m:.)"), "(?m"},
    };
    check_all_refused(CASES, COUNT_OF(CASES));
    assert_refused(create("tokenizer.json", MODEL("'type': 'BPE'"), "tokenizer_config.json",
                          "{'split_special_tokens': true}"),
                   err, "split_special_tokens");
    assert_refused(create("vocab.json", VOCAB, "merges.txt", "", "tokenizer_config.json",
                          "{'tokenizer_class': 'RobertaTokenizer'}"),
                   err, "\"RobertaTokenizer\"");
}

static void damage_is_named(void **state) {
    static const char *const CASES[][2] = {
        {"{'model': ", "not valid JSON"},
        {"{'\\u0000\\", "not valid JSON"},
        {"[]", "must hold a JSON object"},
        {"{}", "\"model\" must be an object"},
        {MODEL("'vocab': []"), "maps tokens to ids"},
        {MODEL("'vocab': {'a': -1}"), "the id of the token \"a\""},
        {MODEL("'vocab': {'a': 4194304}"), "from 0 to 4194303"},
        {MODEL("'vocab': {'a': 1, 'b': 1}"), "both have the id 1"},
        {MODEL("'merges': ['a b', 'b a']"), "merge 2: the vocabulary lacks \"ba\""},
        {MODEL("'merges': [['a', 'b', 'a']]"), "pair of tokens"},
        {MODEL("'byte_fallback': 'yes'"), "\"byte_fallback\" must be true or false"},
        {WITH("'added_tokens': [{'content': 5}]"), "added_tokens"},
        {WITH("'added_tokens': [{'content': 'x', 'lstrip': 1}]"), "the added token \"x\": \"lstrip\""},
        {"{'model': {'vocab': {'a': 1}, 'merges': []}, 'added_tokens': [{'content': 'x'}]}", "have gaps"},
        {WITH("'normalizer': 'NFC'"), "normalizer: each step must be an object"},
        {SPLIT("(a"), "the pattern is not valid"},
        {TEMPLATE("{'SpecialToken': {'id': 's'}}", "0"), "sequence A once"},
        {TEMPLATE("{'SpecialToken': {'id': 's'}}, {'Sequence': {'id': 'A'}}", "3"), "from 0 to 2"},
    };
    check_all_refused(CASES, COUNT_OF(CASES));
    assert_refused(create("vocab.json", VOCAB), err, "merges.txt is missing");
    assert_refused(create("merges.txt", "a b"), err, "vocab.json is missing");
    assert_refused(create("vocab.json", VOCAB, "merges.txt", "a \xff"), err, "merges.txt is not UTF-8");
    assert_refused(create("vocab.json", VOCAB, "merges.txt", "", "added_tokens.json", "{'x': 'y'}"), err,
                   "added_tokens.json: the entry \"x\"");
}

#define KIMI_LIST "YQ== 0\nYg== 1\nYWI= 2\n"
#define KIMI_CONFIG(names) ("{'tokenizer_class': 'TikTokenTokenizer', 'added_tokens_decoder': {" names "}}")
#define KIMI_NAMES KIMI_CONFIG("'4': {'content': '[A]'}, '258': {'content': '[B]'}")

static void kimis_list_is_checked_against_its_config(void **state) {
    static const char *const CASES[][3] = {
        {KIMI_LIST, "{}", "Kimi's tokenizer_class"},
        {"", KIMI_NAMES, "lacks token 0"},
        {"version https://git-lfs.github.com/spec/v1\n", KIMI_NAMES, "git lfs pull"},
        {"YQ== 0\nYg== 2\n", KIMI_NAMES, "lacks token 1"},
        {"YQ== 0\nYg== 1\nYW", KIMI_NAMES, "lacks token 2"},
        {"YQ== 0\nYg== 1\n", KIMI_NAMES, "must name ids from 2 to 257"},
        {KIMI_LIST "YQ== 3\n", KIMI_NAMES, "the token \"a\" twice"},
        {KIMI_LIST, KIMI_CONFIG(""), "must name ids from 3 to 258"},
        {KIMI_LIST, KIMI_CONFIG("'3': {}"), "the entry \"3\" has no \"content\""},
        {KIMI_LIST, KIMI_CONFIG("'3': {'content': '[A]'}, '5': {'content': '[A]'}"), "\"[A]\" twice"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_refused(create("tiktoken.model", CASES[i][0], "tokenizer_config.json", CASES[i][1]), err,
                       CASES[i][2]);
        assert_non_null(strstr(err.message, "tiktoken.model"));
    }
    check_encodes(
        create("tiktoken.model", "\ufeffYQ== 0\r\n\r\nYg== 1\r\nYWI= 2", "tokenizer_config.json", KIMI_NAMES),
        span_of("aab[A]<|reserved_token_9|>"), "0249");
}

static void odd_files_load(void **state) {
    check_encodes(create("vocab.json", VOCAB, "merges.txt", "#version: 0.2\r\n\r\na b \r\n\n"),
                  span_of("aab"), "02");
    check_encodes(create("tokenizer.json", "{'model': {'vocab': {'\\u0000': 0, '\\\\u0000': 1, "
                                           "'\\u0000\\u0000' : 2}, 'merges': [['\\u0000', '\\u0000']]}}"),
                  (Span){"\0\0\0", 3}, "20");
}

static void patterns_mean_what_oniguruma_means(void **state) {
    check_encodes(create("tokenizer.json", SPLIT("[^[x][a]]")), span_of("ab"), "01");
    check_encodes(create("tokenizer.json", SPLIT("x*")), span_of("ab"), "01");
    check_encodes(create("tokenizer.json", SPLIT("\\\\s")), span_of("a\u180eb"), "2");
    check_encodes(create("tokenizer.json", SPLIT("\\\\s")), span_of("a\u3000b"), "01");
    check_encodes(create("tokenizer.json", SPLIT("\\\\p{Han}")), span_of("a\u4e16b"), "01");
    check_encodes(create("tokenizer.json", SPLIT("\\\\p{Han}")), span_of("a\u3002b"), "2");
}

static void runaway_steps_fail_the_text(void **state) {
    ByteBuffer text = repeat("a", 200000);
    check_cannot_encode(create("tokenizer.json", SPLIT("(a|aa)+[bc]")), buffer_span(&text), "too much work");
    check_cannot_encode(create("tokenizer.json", SPLIT("a*[bc]|a")), buffer_span(&text), "too much work");
    check_cannot_encode(create("tokenizer.json", WITH("'normalizer': " REPLACE("a", "aaaaaaaaaaaaaaaa"))),
                        buffer_span(&text), "12 times as long");
    check_cannot_encode(create("tokenizer.json", MODEL("'unk_token': '?'")), span_of("c"), "neither U+0063");
    free(text.data);
}

static void a_long_repeat_of_a_group_matches(void **state) {
    ByteBuffer text = repeat("ab", 20000), expected = repeat("2", 20000);
    check_encodes(create("tokenizer.json", SPLIT("(a|b)+")), buffer_span(&text), expected.data);
    free(text.data);
    free(expected.data);
}

/* Frees the tokenizer. */
static uint64_t digest_of(Tokenizer *tokenizer) {
    assert_ok(tokenizer, err);
    uint64_t digest = tokenizer_digest(tokenizer);
    tokenizer_free(tokenizer);
    return digest;
}

static void the_digest_ignores_how_files_are_laid_out(void **state) {
    uint64_t plain = digest_of(create("tokenizer.json", MODEL("'type': 'BPE'")));
    assert_int_equal(
        plain,
        digest_of(create(
            "tokenizer.json",
            "{'version': '1.0',\r\n 'model': {'merges': [['a', 'b']], 'vocab': {'ab': 2, 'b': 1, 'a': 0}}}",
            "tokenizer_config.json", "{'transformers_version': '5.0', 'model_max_length': 9}")));
    assert_int_equal(
        digest_of(create("vocab.json", VOCAB, "merges.txt", "#version: 0.2\r\na b\r\n")),
        digest_of(create("tokenizer.json", WITH("'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': "
                                                "false}, 'decoder': {'type': 'ByteLevel'}"))));
}

static void the_digest_covers_kimis_list_and_names(void **state) {
    uint64_t usual = digest_of(create("tiktoken.model", KIMI_LIST, "tokenizer_config.json", KIMI_NAMES));
    assert_int_equal(
        usual, digest_of(create("tiktoken.model", (KIMI_LIST "\r\n"), "tokenizer_config.json", KIMI_NAMES)));
    assert_int_not_equal(usual, digest_of(create("tiktoken.model", "Yg== 0\nYQ== 1\nYWI= 2\n",
                                                 "tokenizer_config.json", KIMI_NAMES)));
    assert_int_not_equal(usual, digest_of(create("tiktoken.model", KIMI_LIST, "tokenizer_config.json",
                                                 KIMI_CONFIG("'4': {'content': '[A]'}"))));
}

static void the_digest_tells_tokenizers_apart(void **state) {
    static const char *const FILES[] = {
        MODEL("'type': 'BPE'"),
        MODEL("'vocab': {'a': 1, 'b': 0, 'ab': 2}"),
        MODEL("'merges': []"),
        MODEL("'vocab': {'a': 0, 'b': 1, 'ab': 2, 'ba': 3}, 'merges': ['a b', 'b a']"),
        MODEL("'vocab': {'a': 0, 'b': 1, 'ab': 2, 'ba': 3}, 'merges': ['b a', 'a b']"),
        MODEL("'ignore_merges': true"),
        MODEL("'unk_token': 'a'"),
        MODEL("'unk_token': 'a', 'fuse_unk': true"),
        WITH("'added_tokens': [{'content': 'x'}]"),
        WITH("'added_tokens': [{'content': 'y'}]"),
        WITH("'added_tokens': [{'content': 'x', 'lstrip': true}]"),
        WITH("'added_tokens': [{'content': 'x', 'normalized': false}]"),
        WITH("'added_tokens': [{'content': 'x', 'special': true}]"),
        WITH("'normalizer': {'type': 'NFC'}"),
        WITH("'normalizer': {'type': 'NFKC'}"),
        WITH("'normalizer': " REPLACE("a", "b")),
        WITH("'normalizer': " REPLACE("a", "c")),
        WITH("'normalizer': " REPLACE("c", "b")),
        SPLIT("a"),
        SPLIT("b"),
        WITH("'pre_tokenizer': {'type': 'ByteLevel'}"),
        WITH("'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false}"),
        TEMPLATE("{'SpecialToken': {'id': 's'}}, {'Sequence': {'id': 'A'}}", "0"),
        TEMPLATE("{'Sequence': {'id': 'A'}}, {'SpecialToken': {'id': 's'}}", "0"),
        WITH("'decoder': {'type': 'Fuse'}"),
    };
    uint64_t digests[COUNT_OF(FILES)];
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        digests[i] = digest_of(create("tokenizer.json", FILES[i]));
        for (size_t j = 0; j < i; j++)
            if (digests[i] == digests[j])
                fail_msg("%s has the digest of %s", FILES[i], FILES[j]);
    }
}

/* Frees the tokenizer. */
static void check_eos(Tokenizer *tokenizer, int32_t expected) {
    assert_ok(tokenizer, err);
    assert_int_equal(tokenizer_eos(tokenizer), expected);
    tokenizer_free(tokenizer);
}

static void eos_is_what_a_file_names(void **state) {
    check_eos(create("vocab.json", "{'<|endoftext|>': 0}", "merges.txt", ""), -1);
    check_eos(create("vocab.json", VOCAB, "merges.txt", "", "special_tokens_map.json", "{'eos_token': 'b'}"),
              1);
    check_eos(create("tokenizer.json", WITH("'normalizer': {'type': 'Prepend', 'prepend': '_'}"),
                     "tokenizer_config.json", "{'eos_token': {'content': 'x', 'normalized': true}}"),
              3);
    check_eos(open_style("sentencepiece"), 2);
    check_eos(tokenizer_open(TOKENIZERS, &err), -1);
}

static void a_model_may_have_no_tokenizer(void **state) {
    Tokenizer *tokenizer = tokenizer_open(TOKENIZERS, &err);
    assert_ok(tokenizer, err);
    assert_int_equal(tokenizer_size(tokenizer), 0);
    ByteBuffer text = stream_whole(tokenizer, &(StreamOptions){0}, (TokenIds){(int32_t[]){0, 7}, 2});
    assert_int_equal(text.size, 0);
    free(text.data);
    StreamOptions stop = {.stops = &(Bytes){"a", 1}, .stop_count = 1};
    assert_refused(text_stream_create(tokenizer, &stop, &err), err, "need a tokenizer");
    check_cannot_encode(tokenizer, span_of("a"), "has no tokenizer");
}

static void files_from_elsewhere_are_checked(void **state) {
    TextFiles files = {0};
    assert_refused(text_files_add(&files, "../x", "", 0, &err), err, "\"../x\" is not a tokenizer file");
    assert_refused(text_files_add(&files, "vocab.json", "", TEXT_MAX_FILE_BYTES + 1, &err), err, "limit");
    assert_ok(text_files_add(&files, "vocab.json", NULL, 0, &err), err);
    assert_refused(text_files_add(&files, "vocab.json", "", 0, &err), err, "given twice");
    text_files_free(&files);
    assert_refused(tokenizer_open(TOKENIZERS "/absent", &err), err, "cannot open the model folder");
    assert_refused(tokenizer_open(TOKENIZERS "/texts.json", &err), err, "is not a folder");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_not_built_is_refused_by_name),
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(kimis_list_is_checked_against_its_config),
        cmocka_unit_test(odd_files_load),
        cmocka_unit_test(patterns_mean_what_oniguruma_means),
        cmocka_unit_test(runaway_steps_fail_the_text),
        cmocka_unit_test(a_long_repeat_of_a_group_matches),
        cmocka_unit_test(the_digest_ignores_how_files_are_laid_out),
        cmocka_unit_test(the_digest_covers_kimis_list_and_names),
        cmocka_unit_test(the_digest_tells_tokenizers_apart),
        cmocka_unit_test(eos_is_what_a_file_names),
        cmocka_unit_test(a_model_may_have_no_tokenizer),
        cmocka_unit_test(files_from_elsewhere_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
