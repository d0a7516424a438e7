/* The grammars of turns: they let through what models write, and what they let through parses. */
#include "tests/unit/text_fixtures.h"

#include "common/random.h"
#include "tests/unit/speaker.h"
#include "text/grammar/matcher.h"
#include "text/template/characters.h"

#define TWO_CALLS                                                                                        \
    "{\"add_generation_prompt\": false, \"messages\": [{\"role\": \"assistant\", \"tool_calls\": ["      \
    "{\"function\": {\"name\": \"write\", \"arguments\": {\"text\": \"a\\n b\", \"size\": 3, \"rows\": " \
    "[1]}}}, "                                                                                           \
    "{\"function\": {\"name\": \"now\"}}]}]}"
#define HERMES(name, arguments) \
    "<tool_call>\n{\"name\": \"" name "\", \"arguments\": " arguments "}\n</tool_call>"
#define NOW HERMES("now", "{}")
#define YES_OR_NO "{\"any_of\": [{\"text\": \"yes\"}, {\"text\": \"no\"}]}"

enum { MOST_TOKENS = 600, MASK_WORDS = 32, WALKS = 6, LONGEST_WALK = 400 };

static Speaker speaker;
static TurnWishes wishes;
static TokenTrie *trie;
static Turn *turn;
static Grammar *grammar;

static void forget_turn(void) {
    turn_free(turn);
    grammar_free(grammar);
    turn = NULL;
    grammar = NULL;
}

static int clean_up(void **state) {
    forget_turn();
    token_trie_free(trie);
    if (speaker.dialect)
        speaker_close(&speaker);
    return 0;
}

static void use(Speaker next, CallMode mode, const char *request) {
    clean_up(NULL);
    speaker = next;
    wishes = (TurnWishes){span_of(request), mode, .separates_thoughts = true};
    TrieToken tokens[MOST_TOKENS];
    int count = tokenizer_size(speaker.tokenizer);
    require(count <= MOST_TOKENS);
    for (int i = 0; i < count; i++)
        tokens[i] = (TrieToken){text_stream_token(speaker.tokenizer, i),
                                tokenizer_is_special(speaker.tokenizer, i), i == SPEAKER_END};
    assert_ok(trie = token_trie_create(tokens, count, &err), err);
}

static void compile(void) {
    forget_turn();
    turn = speaker_turn(&speaker, &wishes);
    assert_ok(grammar = grammar_compile(turn_grammar(turn), &err), err);
}

static bool takes(Matcher *matcher, int32_t token) {
    bool is_allowed;
    assert_ok(matcher_advance(matcher, token, &is_allowed, &err), err);
    return is_allowed;
}

/* As a whole answer. */
static bool allows(const char *answer) {
    Matcher *matcher = matcher_create(grammar, trie, &err);
    assert_ok(matcher, err);
    TokenIds ids = speaker_encode(&speaker, span_of(answer));
    bool is_allowed = true;
    for (size_t i = 0; is_allowed && i <= ids.count; i++)
        is_allowed = takes(matcher, i < ids.count ? ids.ids[i] : SPEAKER_END);
    free(ids.ids);
    matcher_free(matcher);
    return is_allowed;
}

/* Whether an answer may end in the middle of its first call's arguments, as it could if it were taken for
 * prose. */
static bool allows_prefix(const char *answer) {
    char *start = strndup(answer, (size_t)(strstr(answer, "size") - answer));
    bool is_allowed = allows(start);
    free(start);
    return is_allowed;
}

/* ---- Random walks ---- */

static bool has(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

/* Free text would never end by chance, so the walk mostly follows `guide`, and rejoins it where it can. */
static int32_t choose(const uint32_t *mask, TokenIds guide, size_t *place, uint64_t number) {
    bool strays = number % 12 == 0;
    if (*place >= guide.count && has(mask, SPEAKER_END))
        return SPEAKER_END;
    for (size_t i = 0; !strays && i < guide.count; i++) {
        size_t at = (*place + i) % guide.count;
        if (has(mask, guide.ids[at])) {
            *place = at + 1;
            return guide.ids[at];
        }
    }
    int32_t count = tokenizer_size(speaker.tokenizer), token = (int32_t)((number >> 32) % (uint64_t)count);
    while (!has(mask, token))
        token = (token + 1) % count;
    return token;
}

/* False if the answer does not end. */
static bool walk(TokenIds guide, uint64_t seed, TokenIds *out) {
    Matcher *matcher = matcher_create(grammar, trie, &err);
    assert_ok(matcher, err);
    int32_t token = -1;
    for (size_t place = 0; token != SPEAKER_END && out->count < LONGEST_WALK;
         out->ids[out->count++] = token) {
        uint32_t mask[MASK_WORDS];
        assert_ok(matcher_mask(matcher, mask, &err), err);
        token = choose(mask, guide, &place, random_mix(seed, out->count));
        require(takes(matcher, token));
    }
    matcher_free(matcher);
    return token == SPEAKER_END;
}

static bool fits_a_schema(const json_t *arguments) {
    const json_t *size = json_object_get(arguments, "size"), *rows = json_object_get(arguments, "rows");
    return json_object_size(arguments) == 0 ||
           (json_is_string(json_object_get(arguments, "text")) && (!size || json_is_number(size)) &&
            (!rows || json_is_array(rows)));
}

static int check_calls(TokenIds answer, bool is_held) {
    Heard heard = speaker_hear(&speaker, turn, answer, (Delivery){0});
    bool is_valid =
        !heard.summary.is_cut_short &&
        (wishes.mode == CALLS_AUTO || (heard.summary.calls > 0 && !strstr(heard.pieces.data, "«text»")));
    for (int i = 0; i < heard.summary.calls; i++) {
        Span text = heard_arguments(&heard, i);
        json_error_t error;
        json_t *arguments =
            json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
        /* Jansson alone refuses a NUL in a key. */
        is_valid &= arguments ? json_is_object(arguments) && (!is_held || fits_a_schema(arguments))
                              : json_error_code(&error) == json_error_null_byte_in_key;
        json_decref(arguments);
    }
    if (!is_valid)
        fail_msg("%s: %s from %s", speaker.family, heard.pieces.data,
                 stream_whole(speaker.tokenizer, &(StreamOptions){.keep_special = true}, answer).data);
    heard_free(&heard);
    return heard.summary.calls;
}

static void test_walks_through_each_grammar_parse_to_valid_calls(void **state) {
    for (size_t i = 0; i < 2 * SPEAKER_FAMILIES; i++) {
        use(speaker_open_family(i / 2, i % 2 ? MARKS_ADDED : MARKS_SPECIAL), CALLS_AUTO, SPEAKER_REQUEST);
        ByteBuffer text = {0};
        assert_ok(chat_render(speaker.chat, span_of(TWO_CALLS), &text, &err), err);
        const char *sample = text.data + strlen("@assistant:");
        TokenIds guide = speaker_encode(&speaker, span_of(sample));
        int calls = 0;
        for (int kind = 0; kind < 3; kind++) {
            wishes.conversation = span_of(kind == 1 ? SPEAKER_STRICT_REQUEST : SPEAKER_REQUEST);
            wishes.mode = kind == 2 ? CALLS_REQUIRED : CALLS_AUTO;
            compile();
            bool is_held_to_json = kind > 0 && strstr(speaker.family, "gemma");
            if (!is_held_to_json && !allows(sample))
                fail_msg("%s refuses %s", speaker.family, sample);
            assert_false(allows_prefix(sample));
            for (uint64_t seed = 0; seed < WALKS; seed++) {
                int32_t ids[LONGEST_WALK];
                TokenIds answer = {ids, 0};
                calls += walk(guide, random_key(i, (uint32_t)kind, (uint32_t)seed), &answer)
                             ? check_calls(answer, kind > 0)
                             : 0;
            }
        }
        assert_true(calls > 0);
        free(guide.ids);
        free(text.data);
    }
}

/* ---- Policy ---- */

static void test_auto_leaves_prose_free_and_holds_a_call(void **state) {
    use(speaker_open_named("hermes", MARKS_ADDED), CALLS_AUTO, SPEAKER_REQUEST);
    compile();
    assert_true(allows("") && allows("Hello") && allows("So:\n" NOW "\n" HERMES("write", "{\"any\": 1}")));
    assert_true(allows("<tool_call>{\n  \"arguments\": {},\n  \"name\": \"now\"\n}</tool_call>"));
    assert_true(allows("<think>" HERMES("other", "no") "</think>\n\n" NOW));
    assert_false(allows(HERMES("other", "{}")) || allows(HERMES("now", "{a}")) ||
                 allows("<tool_call>\n{\"name\": \"now\""));
    wishes.conversation = span_of(SPEAKER_STRICT_REQUEST);
    wishes.is_serial = true;
    compile();
    assert_true(allows(HERMES("write", "{\"text\": \"a\"}")));
    assert_false(allows(HERMES("write", "{\"text\": 1}")) || allows(NOW "\n" NOW));
}

static void test_a_mark_quoted_in_prose_is_no_trap(void **state) {
    static const char *const CASES[][3] = {
        {"hermes", "Write `<tool_call>` or <tool_call> first.", "<tool_call>{\"name\": \"other\"}"},
        {"glm-4.7", "Write `<tool_call>` or <tool_call> first.", "<tool_call>other</tool_call>"},
        {"qwen3-coder", "Write <function=other> in it.", "<function=other>\n</function>"},
        {"qwen3-coder", "<f", "Well.\n<function=other>\n</function>"},
        {"llama3", "{\"age\": 3, \"friend\": {\"name\": \"Bob\"}}",
         " {\"name\": \"other\", \"parameters\": {}}"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named(CASES[i][0], MARKS_ADDED), CALLS_AUTO, SPEAKER_REQUEST);
        compile();
        assert_true(allows(CASES[i][1]));
        assert_false(allows(CASES[i][2]));
    }
}

static void test_the_ways_of_real_models_are_let_through(void **state) {
    static const char *const CASES[][2] = {
        {"qwen3-coder",
         "Sure.\n<function=write>\n<parameter=size>\n1\n</parameter>\n<parameter=text>\n</parameter>\na\n"
         "</parameter>\n</function>\n</tool_call>"},
        {"granite3", "<tool_call>[{\"arguments\": {\"text\": \"a\"}, \"name\": \"write\"}]"},
        {"llama3", "<|python_tag|>{\"type\": \"function\", \"name\": \"now\", \"parameters\": {}}"},
        {"gpt-oss",
         "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary to=functions.now "
         "<|constrain|>json<|message|>{}<|call|>"},
        {"gpt-oss",
         "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named(CASES[i][0], MARKS_SPECIAL), CALLS_AUTO, SPEAKER_REQUEST);
        compile();
        assert_true(allows(CASES[i][1]));
    }
}

static void test_a_forced_call_follows_any_thoughts(void **state) {
    use(speaker_open_named("hermes", MARKS_SPECIAL), CALLS_REQUIRED, SPEAKER_REQUEST);
    wishes.allowed = &(Span){"write", 5};
    wishes.allowed_count = 1;
    compile();
    assert_true(allows("<think>Hm</think>\n\n" HERMES("write", "{\"text\": \"a\"}")));
    assert_false(allows("") || allows("Hello") || allows(NOW) || allows(HERMES("write", "{}")));
    ByteBuffer blanks = repeat(" ", 100);
    char answer[256];
    snprintf(answer, sizeof answer,
             "<tool_call>{%s\"name\": \"write\", \"arguments\": {\"text\": \"a\"}}</tool_call>", blanks.data);
    assert_false(allows(answer));
    free(blanks.data);
}

#define REMOTE(more)                                              \
    "{\"tools\": [{\"name\": \"now\"}, {\"name\": \"far\", " more \
    "\"parameters\": {\"properties\": {\"a\": "                   \
    "{\"$ref\": \"other.json\"}}}}], " SPEAKER_HELLO "}"

static void test_a_refused_schema_fails_only_a_strict_tool(void **state) {
    use(speaker_open_named("hermes", MARKS_ADDED), CALLS_REQUIRED, REMOTE(""));
    compile();
    assert_true(allows(HERMES("far", "{\"a\": 1}")));
    assert_false(allows(HERMES("now", "{\"a\": 1}")));
    forget_turn();
    wishes.conversation = span_of(REMOTE("\"strict\": true, "));
    turn = speaker_turn(&speaker, &wishes);
    assert_refused(grammar_compile(turn_grammar(turn), &err), err, "tools[1].function.parameters");
}

#define WITH_MEMBERS(members) \
    "{\"tools\": [{\"name\": \"f\", \"strict\": true, \"parameters\": {" members "}}], " SPEAKER_HELLO "}"
#define A_STRING "{\"type\": \"string\"}"
#define REFERS_TO(target) "\"properties\": {\"a\": {\"$ref\": \"" target "\"}}, "

/* In each schema, `a` can have one type only. The parser may know less of that than the grammar does. */
static void test_a_held_tagged_value_is_never_read_as_another_type(void **state) {
    static const char CALL[] =
        "<tool_call>\n<function=f>\n<parameter=a>\n123\n</parameter>\n</function>\n</tool_call>";
    static const struct {
        const char *request, *arguments; /* NULL where the call cannot be allowed */
    } CASES[] = {
        {WITH_MEMBERS(REFERS_TO("#/$defs/x~1y%20z") "\"$defs\": {\"x/y z\": " A_STRING "}"),
         "{\"a\": \"123\"}"},
        {WITH_MEMBERS(REFERS_TO("#/$defs/x/anyOf/0") "\"$defs\": {\"x\": {\"anyOf\": [" A_STRING "]}}"),
         "{\"a\": \"123\"}"},
        {WITH_MEMBERS(REFERS_TO("#x") "\"$defs\": {\"x\": {\"$anchor\": \"x\", \"type\": \"string\"}}"),
         NULL},
        {WITH_MEMBERS("\"if\": true, \"then\": {\"properties\": {\"a\": " A_STRING "}}"), NULL},
        {WITH_MEMBERS("\"anyOf\": [{\"properties\": {\"a\": {\"const\": \"x\"}}}, {\"additionalProperties\": "
                      "{\"type\": \"integer\"}}]"),
         NULL}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named("qwen3-coder", MARKS_ADDED), CALLS_AUTO, CASES[i].request);
        compile();
        if (allows(CALL) != (CASES[i].arguments != NULL))
            fail_msg("the grammar is wrong for %s", CASES[i].request);
        if (!CASES[i].arguments)
            continue;
        TokenIds answer = speaker_encode(&speaker, span_of(CALL));
        Heard heard = speaker_hear(&speaker, turn, answer, (Delivery){0});
        assert_same_text(heard_arguments(&heard, 0), span_of(CASES[i].arguments));
        heard_free(&heard);
        free(answer.ids);
    }
}

/* Pydantic writes this for a set of strings. */
static void test_unique_items_break_no_tool_that_is_not_strict(void **state) {
    for (CallMode mode = CALLS_AUTO; mode <= CALLS_REQUIRED; mode++) {
        use(speaker_open_named("hermes", MARKS_ADDED), mode,
            "{\"tools\": [{\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": {\"type\": \"array\", "
            "\"items\": " A_STRING ", \"uniqueItems\": true}}}}], " SPEAKER_HELLO "}");
        compile();
        assert_true(allows(HERMES("f", "{\"a\": [\"x\", \"y\"]}")));
    }
}

static void test_a_constraint_follows_any_thoughts(void **state) {
    use(speaker_open_named("hermes", MARKS_ADDED), CALLS_AUTO, SPEAKER_REQUEST);
    wishes.constraint = span_of(YES_OR_NO);
    compile();
    assert_true(allows("yes") && allows("<think>Maybe</think>\n\nno") && allows("<think>Hm</think>" NOW));
    assert_false(allows("Maybe") || allows("<think>yes") || allows("yes" NOW));
    wishes.conversation = span_of("{\"reasoning_effort\": \"none\", " SPEAKER_HELLO "}");
    compile();
    assert_same_text(turn_grammar(turn), span_of(YES_OR_NO));
    use(speaker_open_named("gpt-oss", MARKS_SPECIAL), CALLS_OFF, SPEAKER_REQUEST);
    wishes.constraint = span_of(YES_OR_NO);
    compile();
    assert_true(
        allows("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>yes"));
    assert_false(allows("yes") || allows("<|channel|>final<|message|>Maybe"));
}

static void test_none_bans_calls_only_where_it_may_adapt(void **state) {
    use(speaker_open_named("hermes", MARKS_SPECIAL), CALLS_NONE, SPEAKER_REQUEST);
    turn = speaker_turn(&speaker, &wishes);
    assert_int_equal(turn_grammar(turn).size, 0);
    wishes.may_adapt = true;
    compile();
    assert_true(allows("Hello"));
    assert_false(allows(NOW));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_walks_through_each_grammar_parse_to_valid_calls),
        cmocka_unit_test(test_auto_leaves_prose_free_and_holds_a_call),
        cmocka_unit_test(test_a_mark_quoted_in_prose_is_no_trap),
        cmocka_unit_test(test_the_ways_of_real_models_are_let_through),
        cmocka_unit_test(test_a_forced_call_follows_any_thoughts),
        cmocka_unit_test(test_a_refused_schema_fails_only_a_strict_tool),
        cmocka_unit_test(test_a_held_tagged_value_is_never_read_as_another_type),
        cmocka_unit_test(test_unique_items_break_no_tool_that_is_not_strict),
        cmocka_unit_test(test_a_constraint_follows_any_thoughts),
        cmocka_unit_test(test_none_bans_calls_only_where_it_may_adapt),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
