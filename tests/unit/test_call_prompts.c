/* What a dialect does to a prompt, so that a tool loop works whatever the template leaves out. */
#include "tests/unit/text_fixtures.h"

#include "tests/unit/speaker.h"

#define TURNS(body) "{% for m in messages %}@{{ m.role }}:{{ m.content }}" body "{% endfor %}@assistant:"
#define SHOWS_TOOLS \
    "{% for t in tools or [] %}@tool:{{ t.function.name + t.function.description }}{% endfor %}"
#define SAYS(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define CALL(id, size) \
    "{\"id\": \"" id "\", \"function\": {\"name\": \"f\", \"arguments\": \"{\\\"n\\\": " size "}\"}}"
#define RESULT(id, text) "{\"role\": \"tool\", \"tool_call_id\": \"" id "\", \"content\": \"" text "\"}"
#define LOOP                                                                                                                 \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\"}}], \"messages\": [" SAYS(                         \
        "user",                                                                                                              \
        "Hi") ", {\"role\": \"assistant\", \"tool_calls\": [" CALL("a",                                                      \
                                                                   "1") ", " CALL("b",                                       \
                                                                                  "2") "]}, " RESULT("b",                    \
                                                                                                     "two") ", " RESULT("a", \
                                                                                                                        "one") "]}"
#define EFFORT(word) "{\"reasoning_effort\": \"" word "\", " SPEAKER_HELLO "}"

static Speaker speaker;
static ByteBuffer text;

static void use(const char *template, const char *marks, const char *format) {
    if (speaker.dialect)
        speaker_close(&speaker);
    speaker = speaker_open(template, marks, MARKS_SPECIAL, format);
}

static int clean_up(void **state) {
    speaker_close(&speaker);
    free(text.data);
    return 0;
}

static const char *render(const char *request, CallMode mode) {
    text.size = 0;
    assert_ok(dialect_render(speaker.dialect, &(TurnWishes){span_of(request), .mode = mode}, &text, &err),
              err);
    return text.data;
}

static void assert_has(const char *prompt, const char *words) {
    if (!strstr(prompt, words))
        fail_msg("%s lacks %s", prompt, words);
}

static void test_a_template_with_no_past_calls_goes_by_its_marks(void **state) {
    use(SHOWS_TOOLS "{# <|tool_call|> #}" TURNS(""), "<|tool_call|>", NULL);
    assert_string_equal(dialect_name(speaker.dialect), "granite3");
    assert_string_equal(render(LOOP, CALLS_AUTO),
                        "@tool:f@user:Hi@assistant:<|tool_call|>[{\"name\": \"f\", \"arguments\": {\"n\": "
                        "1}}, {\"name\": \"f\", "
                        "\"arguments\": {\"n\": 2}}]@tool_response:two@tool_response:one@assistant:");
    assert_null(chat_take_warning(speaker.chat));
    use(TURNS(""), "<tool_call>", NULL);
    assert_string_equal(dialect_name(speaker.dialect), "hermes");
    use(TURNS("{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}"), "<|tool_call|>", NULL);
    assert_string_equal(dialect_name(speaker.dialect), "phi4-mini");
    assert_has(render(LOOP, CALLS_AUTO), "<|tool|>[{\"name\": \"f\"}]<|/tool|>@user:Hi");
}

static void test_a_template_with_no_tools_gets_the_generic_format(void **state) {
    use(TURNS(""), "", NULL);
    assert_string_equal(dialect_name(speaker.dialect), "generic");
    assert_int_equal(dialect_thoughts(speaker.dialect), THOUGHTS_NONE);
    assert_has(render(LOOP, CALLS_REQUIRED), "@system:You can use these tools:\n{\"name\": \"f\"}\n");
    assert_has(text.data, "@user:Hi@assistant:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": "
                          "1}}\n</tool_call>\n<tool_call>");
    assert_has(
        text.data,
        "@user:<tool_response>\ntwo\n</tool_response>\n\n<tool_response>\none\n</tool_response>@assistant:");
    assert_string_equal(render(LOOP, CALLS_NONE), "@user:Hi@assistant:@tool:two@tool:one@assistant:");
}

static void test_a_format_can_be_named(void **state) {
    use(TURNS(""), "", "qwen3-coder");
    assert_has(
        render(LOOP, CALLS_AUTO),
        "@assistant:<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>\n");
    assert_refused(dialect_create(speaker.tokenizer, speaker.chat, "qwen", &err), err, "hermes, llama3");
    use(NULL, "", NULL);
    assert_null(dialect_name(speaker.dialect));
    assert_refused(
        turn_create(speaker.dialect, &(TurnWishes){span_of(LOOP), .mode = CALLS_AUTO}, (TokenIds){0}, &err),
        err, "no chat template");
}

static void test_parallel_calls_are_split_for_a_template_that_takes_one(void **state) {
    use(SHOWS_TOOLS TURNS(
            "{% if m.tool_calls %}{{ raise_exception('one') if m.tool_calls[1] }}{\"name\": \"{{ "
            "m.tool_calls[0].function.name }}\", \"parameters\": {{ m.tool_calls[0].function.arguments | "
            "tojson }}}{% endif %}"),
        "", NULL);
    assert_string_equal(render(LOOP, CALLS_AUTO),
                        "@tool:f@user:Hi@assistant:{\"name\": \"f\", \"parameters\": {\"n\": 1}}@tool:one"
                        "@assistant:{\"name\": \"f\", \"parameters\": {\"n\": 2}}@tool:two@assistant:");
}

static void test_past_ids_take_the_templates_form(void **state) {
    use(SHOWS_TOOLS TURNS("{{ m.tool_call_id }}{% for c in m.tool_calls %}{{ raise_exception('nine') if c.id "
                          "| length != 9 }}"
                          "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments "
                          "| tojson }}{% endfor %}"),
        "", NULL);
    const char *prompt = render(LOOP, CALLS_AUTO);
    require(strstr(prompt, "[CALL_ID]") && strstr(prompt, "@tool:one") && strstr(prompt, "@tool:two"));
    assert_memory_equal(strstr(prompt, "[CALL_ID]") + 9, strstr(prompt, "@tool:one") + 9, 9);
    assert_memory_not_equal(strstr(prompt, "[CALL_ID]") + 9, strstr(prompt, "@tool:two") + 9, 9);
    use(SHOWS_TOOLS TURNS("{{ m.tool_call_id }}{% for c in m.tool_calls "
                          "%}<|tool_calls_section_begin|><|tool_call_begin|>{{ c.id }}"
                          "<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}{% endfor %}"),
        "", NULL);
    assert_has(
        render(LOOP, CALLS_AUTO),
        "functions.f:1<|tool_call_argument_begin|>{\"n\": 2}@tool:twofunctions.f:1@tool:onefunctions.f:0");
}

static void test_a_later_system_message_joins_a_users_turn(void **state) {
    use(TURNS("{{ raise_exception('late') if m.role == 'system' and not loop.first }}"), "", NULL);
    TurnWishes wishes = {
        .conversation = span_of("[" SAYS("system", "A") "," SAYS("user", "B") "," SAYS(
            "system", "C") "," SAYS("assistant", "D") "," SAYS("developer", "E") "," SAYS("user", "F") "]")};
    assert_refused(dialect_render(speaker.dialect, &wishes, &text, &err), err, "late");
    wishes.may_adapt = true;
    text.size = 0;
    assert_ok(dialect_render(speaker.dialect, &wishes, &text, &err), err);
    assert_string_equal(text.data, "@system:A@user:B\n\nC@assistant:D@user:E\n\nF@assistant:");
}

static void test_the_effort_reaches_the_template(void **state) {
    static const char *const CASES[][3] = {
        {"{{ reasoning_effort }} {{ enable_thinking }} {{ thinking }}", EFFORT("low"), "low True True"},
        {"{{ reasoning_effort }} {{ enable_thinking }} {{ thinking }}", EFFORT("none"), " False False"},
        {"{{ reasoning_effort if reasoning_effort in ['high', 'max'] }}", EFFORT("low"), "high"},
        {"{{ reasoning_effort if reasoning_effort in ['high', 'none'] }}", EFFORT("none"), "none"},
        {"@a:<think>\n\n", EFFORT("none"), "@a:<think>\n\n</think>\n\n"},
        {"@a:{# </think> #}", EFFORT("none"), "@a:<think>\n\n</think>\n\n"},
        {"@a:{{ '<think></think>' if not enable_thinking }}", EFFORT("none"), "@a:<think></think>"},
        {"{{ reasoning_effort }}{# <|channel|> #}<|start|>assistant", EFFORT("none"),
         "low<|start|>assistant<|channel|>final<|message|>"},
        {"{{ thinking }}",
         "{\"chat_template_kwargs\": {\"thinking\": 3}, \"reasoning_effort\": \"none\", " SPEAKER_HELLO "}",
         "3"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        use(CASES[i][0], "", NULL);
        assert_string_equal(render(CASES[i][1], CALLS_OFF), CASES[i][2]);
    }
    assert_refused(
        chat_render(speaker.chat, span_of("{\"reasoning_effort\": 1, " SPEAKER_HELLO "}"), &text, &err), err,
        "must be a word");
}

static void test_malformed_tools_are_refused(void **state) {
    static const char *const CASES[][2] = {
        {"[]", "there are no \"tools\""},
        {"[7]", "tools[0]: it must have a name"},
        {"[{\"type\": \"web_search\"}]", "\"type\" must be \"function\""},
        {"[{\"name\": \"a\\\"b\"}]", "its name has"},
        {"[{\"name\": \"f\"}, {\"name\": \"f\"}]", "tools[1]: an earlier tool"},
        {"[{\"name\": \"f\", \"parameters\": {\"type\": \"string\"}}]", "of the type \"object\""},
        {"[{\"name\": \"f\", \"strict\": 1}]", "strict"},
        {"[{\"name\": \"g\"}]", "\"f\", which is not among"}};
    use(TURNS(""), "", NULL);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        char request[256];
        snprintf(request, sizeof request, "{\"tools\": %s, " SPEAKER_HELLO "}", CASES[i][0]);
        TurnWishes wishes = {span_of(request), CALLS_REQUIRED, .allowed = &(Span){"f", 1},
                             .allowed_count = 1};
        assert_refused(turn_create(speaker.dialect, &wishes, (TokenIds){0}, &err), err, CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_template_with_no_past_calls_goes_by_its_marks),
        cmocka_unit_test(test_a_template_with_no_tools_gets_the_generic_format),
        cmocka_unit_test(test_a_format_can_be_named),
        cmocka_unit_test(test_parallel_calls_are_split_for_a_template_that_takes_one),
        cmocka_unit_test(test_past_ids_take_the_templates_form),
        cmocka_unit_test(test_a_later_system_message_joins_a_users_turn),
        cmocka_unit_test(test_the_effort_reaches_the_template),
        cmocka_unit_test(test_malformed_tools_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
