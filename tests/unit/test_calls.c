/* Formats of calls and thoughts: finding them, and parsing answers. test_call_rules.c has their grammars. */
#include "tests/unit/text_fixtures.h"

#include "common/random.h"
#include "tests/unit/speaker.h"
#include "text/template/characters.h"

#define ARGUMENTS                                                                                      \
    "{\"text\": \"  a \\\"é\\\" \\\\ {\\n\\tb\\n\", \"size\": -12, \"rows\": [1.5, {\"k\": \"]\"}], " \
    "\"note\": null, \"force\": true}"
#define TWO_CALLS                                                                                   \
    "{\"add_generation_prompt\": false, \"messages\": [{\"role\": \"assistant\", \"tool_calls\": [" \
    "{\"function\": {\"name\": \"write\", \"arguments\": " ARGUMENTS                                \
    "}}, {\"function\": {\"name\": \"now\"}}]}]}"
#define HERMES(arguments) "<tool_call>\n{\"name\": \"write\", \"arguments\": " arguments "}\n</tool_call>"
#define CODER(values) "<tool_call>\n<function=write>\n" values "</function>\n</tool_call>"
#define VALUE(key, text) "<parameter=" key ">\n" text "\n</parameter>\n"
#define WRITES "«call»write«arguments»"
#define TURNS "{% for m in messages %}@{{ m.role }}:{{ m.content }}{% endfor %}"

static Speaker speaker;
static TurnWishes wishes;
static Delivery delivery;
static Heard heard;

static void use(Speaker next) {
    if (speaker.dialect)
        speaker_close(&speaker);
    speaker = next;
    wishes = (TurnWishes){span_of(SPEAKER_REQUEST), CALLS_AUTO, .separates_thoughts = true};
    delivery = (Delivery){0};
}

static int clean_up(void **state) {
    use((Speaker){0});
    heard_free(&heard);
    return 0;
}

/* Also checks that late and regrouped text gives the same. */
static const char *hear(Span answer) {
    Turn *turn = speaker_turn(&speaker, &wishes);
    TokenIds ids = speaker_encode(&speaker, answer);
    heard_free(&heard);
    heard = speaker_hear(&speaker, turn, ids, delivery);
    Delivery late = delivery;
    late.seed = answer.size + 1;
    Heard other = speaker_hear(&speaker, turn, ids, late);
    assert_string_equal(other.pieces.data, heard.pieces.data);
    assert_int_equal(other.summary.is_cut_short, heard.summary.is_cut_short);
    heard_free(&other);
    free(ids.ids);
    turn_free(turn);
    return heard.pieces.data;
}

#define assert_hears(answer, wanted) assert_string_equal(hear(span_of(answer)), wanted)

static void assert_same_json(Span text, const char *wanted) {
    json_t *one = json_loadb(text.data, text.size, 0, NULL), *other = json_loads(wanted, 0, NULL);
    if (!json_equal(one, other))
        fail_msg("%s gives %s", speaker.family, heard.pieces.data);
    json_decref(one);
    json_decref(other);
}

/* Two calls, as the family's template writes them. */
static ByteBuffer write_answer(const char *before) {
    ByteBuffer text = {0}, answer = {0};
    assert_ok(chat_render(speaker.chat, span_of(TWO_CALLS), &text, &err), err);
    append(&answer, span_of(before));
    append(&answer, span_from(buffer_span(&text), strlen("@assistant:")));
    free(text.data);
    return answer;
}

static bool is_family(const char *name) {
    return strcmp(speaker.family, name) == 0;
}

/* ---- Every format ---- */

static void test_each_format_is_found_and_parses_its_template(void **state) {
    for (size_t i = 0; i < 3 * SPEAKER_FAMILIES; i++) {
        use(speaker_open_family(i / 3, (MarkSpelling)(i % 3)));
        assert_string_equal(dialect_name(speaker.dialect), speaker.family);
        ByteBuffer answer = write_answer("");
        assert_true(span_starts_with(span_of(hear(buffer_span(&answer))), span_of(WRITES)));
        assert_same_json(heard_arguments(&heard, 0), ARGUMENTS);
        bool has_one = is_family("llama3") || is_family("gpt-oss");
        assert_int_equal(heard.summary.calls, has_one ? 1 : 2);
        assert_true(has_one || strstr(heard.pieces.data, "«call»now«arguments»{}"));
        assert_null(strstr(heard.pieces.data, "«text»"));
        assert_false(heard.summary.is_cut_short);
        free(answer.data);
    }
}

/* The same text in other tokens. Special tokens stay whole. */
static TokenIds cut_anew(TokenIds ids, uint64_t seed) {
    ByteBuffer out = {0}, part = {0};
    for (size_t i = 0, step = 0; i <= ids.count; i++) {
        bool is_text = i < ids.count && !tokenizer_is_special(speaker.tokenizer, ids.ids[i]);
        if (is_text) {
            append(&part, text_stream_token(speaker.tokenizer, ids.ids[i]));
            continue;
        }
        for (Span rest = buffer_span(&part); rest.size > 0;) {
            size_t size = characters_offset(rest, 1 + random_mix(seed, step++) % seed);
            TokenIds piece = speaker_encode(&speaker, span_slice(rest, 0, size));
            append(&out, (Span){(const char *)piece.ids, piece.count * sizeof *piece.ids});
            free(piece.ids);
            rest = span_from(rest, size);
        }
        part.size = 0;
        assert_ok(i == ids.count || buffer_append_id(&out, ids.ids[i], &err), err);
    }
    free(part.data);
    return (TokenIds){(int32_t *)out.data, out.size / sizeof(int32_t)};
}

static void test_every_cutting_gives_the_same_pieces(void **state) {
    for (size_t i = 0; i < 2 * SPEAKER_FAMILIES; i++) {
        use(speaker_open_family(i / 2, i % 2 ? MARKS_ADDED : MARKS_SPECIAL));
        ByteBuffer answer =
            write_answer(is_family("gpt-oss")  ? "<|channel|>analysis<|message|>A <b<|end|><|start|>assistant"
                         : is_family("llama3") ? "<think>\nA </thin <b\n</think>\n\n"
                                               : "<think>\nA </thin <b\n</think>\n\nSo <｜ [T <t \n");
        Turn *turn = speaker_turn(&speaker, &wishes);
        for (uint64_t seed = 1; seed <= 12; seed++) {
            Span text = buffer_span(&answer);
            text.size = seed % 2 ? text.size
                                 : characters_offset(text, random_mix(i, seed) % characters_count(text) + 1);
            TokenIds ids = speaker_encode(&speaker, text), other_ids = cut_anew(ids, seed);
            Heard one = speaker_hear(&speaker, turn, ids, (Delivery){.is_cut = seed % 2 == 0});
            Heard other = speaker_hear(&speaker, turn, other_ids,
                                       (Delivery){.seed = seed - 1, .is_cut = seed % 2 == 0});
            assert_string_equal(other.pieces.data, one.pieces.data);
            assert_int_equal(other.summary.is_cut_short, one.summary.is_cut_short);
            assert_true(seed % 2 == 0 ||
                        (strstr(one.pieces.data, "«thought»A <") && strstr(one.pieces.data, WRITES)));
            heard_free(&one);
            heard_free(&other);
            free(ids.ids);
            free(other_ids.ids);
        }
        turn_free(turn);
        free(answer.data);
    }
}

/* ---- Faults that recur ---- */

static void test_a_cut_off_call_leaks_no_markup(void **state) {
    for (size_t i = 0; i < SPEAKER_FAMILIES; i++) {
        use(speaker_open_family(i, MARKS_SPECIAL));
        ByteBuffer answer = write_answer("");
        Turn *turn = speaker_turn(&speaker, &wishes);
        TokenIds ids = speaker_encode(&speaker, buffer_span(&answer));
        Heard whole = speaker_hear(&speaker, turn, ids, delivery);
        /* The first few tokens of a plain opening cannot be told from text. */
        size_t least = is_family("gpt-oss") || strstr(speaker.family, "deepseek") ? 5 : 2;
        for (size_t count = least; count < ids.count; count++) {
            Heard cut = speaker_hear(&speaker, turn, (TokenIds){ids.ids, count}, (Delivery){.is_cut = true});
            json_t *last = json_loadb(heard_arguments(&cut, cut.summary.calls - 1).data,
                                      heard_arguments(&cut, cut.summary.calls - 1).size, 0, NULL);
            bool is_prefix = span_starts_with(buffer_span(&whole.pieces), buffer_span(&cut.pieces));
            if ((!is_prefix && !strstr(cut.pieces.data, "\xef\xbf\xbd")) ||
                (!last && !cut.summary.is_cut_short))
                fail_msg("%s, after %zu tokens: %s", speaker.family, count, cut.pieces.data);
            json_decref(last);
            heard_free(&cut);
        }
        heard_free(&whole);
        free(ids.ids);
        turn_free(turn);
        free(answer.data);
    }
    use(speaker_open_named("hermes", MARKS_ADDED));
    delivery.is_cut = true;
    assert_hears("Well.\n<tool_call>\n", "«text»Well.");
    assert_hears("1 <", "«text»1 <");
    assert_hears("<tool_call>\n{\"arguments\": {\"text\": \"a\"}, \"na", "");
    assert_true(heard.summary.is_cut_short);
}

static void test_calls_are_not_read_inside_thoughts(void **state) {
    use(speaker_open_named("hermes", MARKS_ADDED));
    assert_hears("<think>\nTry " HERMES("{}") "?\n</think>\n\n" HERMES("{\"text\": \"</think>\"}"),
                 "«thought»Try " HERMES("{}") "?" WRITES "{\"text\": \"</think>\"}");
    assert_hears("<think>a</think>Write <think> and </think>.",
                 "«thought»a«text»Write <think> and </think>.");
    assert_hears("<think>a\n</think>\n\n    b\n", "«thought»a«text»    b\n");
}

static void test_a_mark_quoted_in_prose_stays_text(void **state) {
    static const char *const CASES[][2] = {
        {"hermes", "Use `<tool_call>` and then <tool_call>\n{\"name\": \"other\"}. End <tool_call>"},
        {"glm-4.7", "Use <tool_call> to call, as in <tool_call>writer"},
        {"qwen3-coder", "A line has <function=write> in it."},
        {"llama3", "{\"name\": \"Bob\", \"parameters\": {}}"},
        {"llama3", "Say {\"name\": \"now\", \"parameters\": {}}"},
        {"granite3", "<tool_call>[{\"arguments\": {\"a\": 1}}] has no name"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named(CASES[i][0], MARKS_ADDED));
        assert_string_equal(hear(span_of(CASES[i][1])) + strlen("«text»"), CASES[i][1]);
    }
    use(speaker_open_named("hermes", MARKS_ADDED));
    assert_hears("No <tool_call> yet. " HERMES("{}"), "«text»No <tool_call> yet." WRITES "{}");
}

static void test_tagged_values_keep_their_indentation(void **state) {
    use(speaker_open_named("qwen3-coder", MARKS_ADDED));
    assert_hears(CODER(VALUE("text", "\n    if a:\n\t\tb  \n") VALUE("note", "  ")),
                 WRITES "{\"text\": \"\\n    if a:\\n\\t\\tb  \\n\", \"note\": \"  \"}");
    assert_hears(CODER("<parameter=text>\n</parameter>\n<parameter=note>a</parameter>"),
                 WRITES "{\"text\": \"\", \"note\": \"a\"}");
}

static void test_tagged_values_get_the_schemas_types(void **state) {
    static const char *const CASES[][2] = {
        {CODER(VALUE("text", "123") VALUE("size", "123")), "{\"text\": \"123\", \"size\": 123}"},
        {CODER(VALUE("text", "{\"a\": 1}") VALUE("place", "{\"a\": 1}")),
         "{\"text\": \"{\\\"a\\\": 1}\", \"place\": {\"a\": 1}}"},
        {CODER(VALUE("place", "{home}") VALUE("note", "7")), "{\"place\": \"{home}\", \"note\": \"7\"}"},
        {CODER(VALUE("note", "null") VALUE("text", "null")), "{\"note\": null, \"text\": \"null\"}"},
        {CODER(VALUE("force", "True") VALUE("rows", "['a', None,]")),
         "{\"force\": true, \"rows\": [\"a\", null]}"},
        {CODER(VALUE("size", "many") VALUE("extra", "[1]")), "{\"size\": \"many\", \"extra\": [1]}"}};
    use(speaker_open_named("qwen3-coder", MARKS_ADDED));
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_string_equal(hear(span_of(CASES[i][0])) + strlen(WRITES), CASES[i][1]);
}

static void test_a_closing_tag_inside_a_value_does_not_end_it(void **state) {
    use(speaker_open_named("qwen3-coder", MARKS_SPECIAL));
    assert_hears(CODER(VALUE("text", "<a>\n</parameter>\n</a></function></tool_call>")),
                 WRITES "{\"text\": \"<a>\\n</parameter>\\n</a></function></tool_call>\"}");
}

static void test_qwen3_coder_omits_its_opening_and_reorders_arguments(void **state) {
    use(speaker_open_named("qwen3-coder", MARKS_ADDED));
    assert_hears("Sure.\n\n<function=write>\n" VALUE("size", "1")
                     VALUE("text", "a") "</function>\n</tool_call>\n"
                                        "<function=now>\n</function>",
                 "«text»Sure." WRITES "{\"size\": 1, \"text\": \"a\"}«call»now«arguments»{}");
}

/* ---- Other ways of real models ---- */

static void test_the_name_may_come_last_or_alone(void **state) {
    use(speaker_open_named("granite3", MARKS_SPECIAL));
    assert_hears(
        "<tool_call>[{\"arguments\": {\"name\": \"now\"}, \"name\": \"write\"},\n {\"name\": \"now\"}]",
        WRITES "{\"name\": \"now\"}«call»now«arguments»{}");
}

static void test_channels_are_sorted(void **state) {
    use(speaker_open_named("gpt-oss", MARKS_SPECIAL));
    assert_int_equal(dialect_thoughts(speaker.dialect), THOUGHTS_OTHER);
    assert_hears(
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|"
        "end|>"
        "<|start|>assistant<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}<|call|>",
        "«thought»Hm.«text»Wait.«call»now«arguments»{}");
    const char *plain =
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes";
    wishes.mode = CALLS_OFF;
    assert_hears(plain, "«thought»Hm.«text»Yes");
    wishes.separates_thoughts = false;
    assert_hears(plain, "«text»analysisHm.assistantfinalYes");
}

static void test_thoughts_stay_inline_and_are_counted(void **state) {
    for (MarkSpelling spelling = MARKS_SPECIAL; spelling <= MARKS_PLAIN; spelling++) {
        use(speaker_open_named("hermes", spelling));
        TokenIds thought = speaker_encode(&speaker, span_of("<think>\nLet me see\n</think>"));
        for (int i = 0; i < 4; i++) {
            wishes.mode = i % 2 ? CALLS_AUTO : CALLS_OFF;
            wishes.separates_thoughts = i / 2;
            assert_hears("<think>\nLet me see\n</think>\n\nYes \n",
                         wishes.separates_thoughts   ? "«thought»Let me see«text»Yes \n"
                         : spelling == MARKS_SPECIAL ? "«text»\nLet me see\n\n\nYes \n"
                                                     : "«text»<think>\nLet me see\n</think>\n\nYes \n");
            assert_int_equal(heard.summary.thought_tokens, thought.count);
        }
        free(thought.ids);
    }
}

static void test_the_prompt_gives_the_first_state(void **state) {
    use(speaker_open(TURNS "@assistant:<think>\n\n", "<think> </think>", MARKS_ADDED, NULL));
    assert_hears("Hm\n</think>\n\nYes", "«thought»Hm«text»Yes");
    use(speaker_open(TURNS "@assistant:", "<think> </think>", MARKS_SPECIAL, NULL));
    wishes.conversation = span_of("[{\"role\": \"user\", \"content\": \"What is <think>\"}]");
    assert_hears("A tag", "«text»A tag");
    wishes.conversation =
        span_of("{\"continue_final_message\": true, \"messages\": [{\"role\": \"assistant\", "
                "\"content\": \"<think>First\"}]}");
    assert_hears(", hm</think>Yes", "«thought», hm«text»Yes");
}

static void test_arguments_stream_as_they_come(void **state) {
    static const char *const CASES[][3] = {
        {"hermes", "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": \"ab", "{\"text\": \"ab"},
        {"qwen3-coder", "<function=write>\n<parameter=note>\nab", "{\"note\": \"ab"},
        {"glm-4.7", "<tool_call>write<arg_key>rows</arg_key><arg_value>[1, \"ab", "{\"rows\": [1, \"ab"},
        {"gemma4", "<|tool_call>call:write{text:<|\"|>a\"b", "{\"text\":\"a\\\"b"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named(CASES[i][0], MARKS_SPECIAL));
        assert_string_equal(hear(span_of(CASES[i][1])) + strlen(WRITES), CASES[i][2]);
        assert_int_equal(heard.size_before_end, heard.pieces.size);
    }
}

static void test_marks_keep_their_place_among_stop_strings_and_spelled_tokens(void **state) {
    use(speaker_open_named("gemma4", MARKS_SPECIAL));
    const char *answer = "<think>a</think>b<|tool_call>call:write{text:<|\"|>a<|\"|>}<tool_call|>";
    delivery.stop = "az";
    assert_hears(answer, "«thought»a«text»b" WRITES "{\"text\":\"a\"}");
    wishes.keeps_special = delivery.keeps_special = true;
    assert_hears(answer, "«thought»a«text»b" WRITES "{\"text\":\"a\"}");
    assert_hears("Not <think>", "«text»Not <think>");
}

static void test_ids_suit_the_template(void **state) {
    static const char *const CASES[][2] = {{"hermes", "^call_[[:alnum:]]{24} call_[[:alnum:]]{24} $"},
                                           {"mistral", "^[[:alnum:]]{9} [[:alnum:]]{9} $"},
                                           {"kimi-k2", "^functions\\.write:2 functions\\.now:3 $"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(speaker_open_named(CASES[i][0], MARKS_SPECIAL));
        ByteBuffer answer = write_answer(""), request = {0};
        append(&request, span_of("{" SPEAKER_TOOLS("") ", "));
        append(&request, span_of(&TWO_CALLS[1]));
        wishes.conversation = buffer_span(&request);
        hear(buffer_span(&answer));
        regex_t pattern;
        require(regcomp(&pattern, CASES[i][1], REG_EXTENDED | REG_NOSUB) == 0);
        assert_int_equal(regexec(&pattern, heard.ids.data, 0, NULL, 0), 0);
        assert_memory_not_equal(heard.ids.data, strchr(heard.ids.data, ' ') + 1, 14);
        regfree(&pattern);
        free(answer.data);
        free(request.data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_format_is_found_and_parses_its_template),
        cmocka_unit_test(test_every_cutting_gives_the_same_pieces),
        cmocka_unit_test(test_a_cut_off_call_leaks_no_markup),
        cmocka_unit_test(test_calls_are_not_read_inside_thoughts),
        cmocka_unit_test(test_a_mark_quoted_in_prose_stays_text),
        cmocka_unit_test(test_tagged_values_keep_their_indentation),
        cmocka_unit_test(test_tagged_values_get_the_schemas_types),
        cmocka_unit_test(test_a_closing_tag_inside_a_value_does_not_end_it),
        cmocka_unit_test(test_qwen3_coder_omits_its_opening_and_reorders_arguments),
        cmocka_unit_test(test_the_name_may_come_last_or_alone),
        cmocka_unit_test(test_channels_are_sorted),
        cmocka_unit_test(test_thoughts_stay_inline_and_are_counted),
        cmocka_unit_test(test_the_prompt_gives_the_first_state),
        cmocka_unit_test(test_arguments_stream_as_they_come),
        cmocka_unit_test(test_marks_keep_their_place_among_stop_strings_and_spelled_tokens),
        cmocka_unit_test(test_ids_suit_the_template),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
