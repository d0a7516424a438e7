/* Chat templates. The expected text and ids are transformers'; see fixtures/chat/make_chat.py. */
#include "tests/unit/text_fixtures.h"

#include "text/chat/chat.h"
#include "text/template/template.h"

#define CHAT FIXTURES "/chat"
#define HELLO "[{\"role\": \"user\", \"content\": \"Hello\"}]"

static const TemplateLimits LIMITS = {.steps = 2000000, .memory_bytes = 16 * MIB, .output_bytes = MIB};
static json_t *expected;
static ByteBuffer text;

static bool render(Span source) {
    text.size = 0;
    Template *template = template_parse(source, &err);
    bool ok = template && template_render(template, json_member(expected, "variables"), LIMITS, &text, &err);
    template_free(template);
    return ok;
}

static void test_the_language_is_jinjas(void **state) {
    const json_t *cases = json_member(expected, "language");
    require(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *row = json_array_get(cases, i), *wanted = json_member(row, "text");
        bool ok = render(field_span(json_member(row, "template")));
        if (wanted ? !ok || !span_equals(buffer_span(&text), field_span(wanted))
                   : ok || err.kind != ERROR_INPUT)
            fail_msg("language.txt line %zu gives %s", i + 1, ok ? buffer_span(&text).data : err.message);
    }
}

static void test_what_is_missing_is_named(void **state) {
    static const char *const CASES[][2] = {
        {"\n{% include 'x' %}", "line 2: the tag \"include\" is not supported"},
        {"\n\n{{ word | wordwrap }}", "line 3: the filter \"wordwrap\" is not supported"},
        {"{{ word is lower }}", "the test \"lower\""},
        {"{{ word.zfill(9) }}", "the method \"zfill\""},
        {"{{ lipsum() }}", "the function \"lipsum\""},
        {"{{ range(*numbers) }}", "unpacking"},
        {"{{ 2 ** 64 }}", "past 64 bits"},
        {"{% for x in numbers recursive %}{% endfor %}", "a recursive loop"},
        {"{{ numbers | join(glue=1) }}", "\"glue\""},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(render(span_of(CASES[i][0])), err, CASES[i][1]);
}

static void test_work_is_bounded(void **state) {
    static const char *const CASES[][2] = {
        {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
         "2000000 steps"},
        {"{% set s = 'a' * 99999 %}{% for a in range(9999) %}{{ 'b' in s }}{% endfor %}", "steps"},
        {"{% set n = namespace(a=[]) %}{% for i in range(99) %}{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a "
         "== n.a }}",
         "steps"},
        {"{{ ('a' * 9999 * 9999) | length }}", "16.0 MiB of memory"},
        {"{% for a in range(99999) %}more than ten bytes{% endfor %}",
         "writes more than the limit of 1.0 MiB"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper"},
        {"{{ range(2 ** 62) }}", "a range is longer"},
        {"{{ '%99999999999999999999s' % 1 }}", "width or precision is past the limit of 1000000"},
        {"{{ '%*s' % (-2 ** 40, 1) }}", "width or precision"},
        {"{{ '{:{}}'.format(1, 2 ** 40) }}", "width or precision"},
        {"{{ '%.1001f' | format(1) }}", "precision is past the limit of 1000"},
        {"{{ ('{0:0999999,}' * 99).format(1) | length }}", "steps"},
        {"{{ ('{0}' * 999).format('a' * 99999) | length }}", "the limit of"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(render(span_of(CASES[i][0])), err, CASES[i][1]);

    static const char *const DEEP[][3] = {
        {"{{", "(", "1}}"},  {"{{", "-", "1}}"}, {"{{", "not ", "1}}"},  {"{{1", "+1", "}}"},
        {"{{1", "|d", "}}"}, {"{{", "[", "}}"},  {"", "{% if 1 %}", ""}, {"{% set ", "(", "%}"}};
    for (size_t i = 0; i < COUNT_OF(DEEP); i++) {
        ByteBuffer source = repeat(DEEP[i][0], 1), middle = repeat(DEEP[i][1], 20000);
        append(&source, buffer_span(&middle));
        append(&source, span_of(DEEP[i][2]));
        assert_refused(render(buffer_span(&source)), err, "nests deeper");
        free(source.data);
        free(middle.data);
    }
}

/* ---- A model's template ---- */

typedef struct {
    Tokenizer *tokenizer;
    Chat *chat;
} Model;

static Model open_model(TextFiles *files) {
    Model model = {.tokenizer = tokenizer_create(files, &err)};
    assert_ok(model.tokenizer && (model.chat = chat_create(model.tokenizer, files, &err)), err);
    text_files_free(files);
    return model;
}

static void close_model(Model model) {
    chat_free(model.chat);
    tokenizer_free(model.tokenizer);
}

static void check_chat(const json_t *row) {
    Path path;
    Bytes source;
    TextFiles files;
    assert_ok(path_join(&path, CHAT, json_string_value(json_member(row, "file")), &err) &&
                  file_read(path.text, MIB, &source, &err) &&
                  text_files_read(style_folder(json_string_value(json_member(row, "tokenizer"))).text, &files,
                                  &err) &&
                  text_files_add(&files, "chat_template.jinja", source.data, source.size, &err),
              err);
    Model model = open_model(&files);
    size_t number = (size_t)json_integer_value(json_member(row, "request"));
    char *request = json_dumps(json_array_get(json_member(expected, "requests"), number), 0);
    TokenIds ids;
    text.size = 0;
    if (json_member(row, "error"))
        assert_refused(chat_encode(model.chat, span_of(request), &ids, &err), err,
                       json_string_value(json_member(row, "error")));
    else {
        assert_ok(chat_render(model.chat, span_of(request), &text, &err) &&
                      chat_encode(model.chat, span_of(request), &ids, &err),
                  err);
        assert_same_text(buffer_span(&text), field_span(json_member(row, "text")));
        assert_int_equal(ids.count, json_array_size(json_member(row, "ids")));
        for (size_t i = 0; i < ids.count; i++)
            assert_int_equal(ids.ids[i], json_integer_value(json_array_get(json_member(row, "ids"), i)));
    }
    free(ids.ids);
    free(request);
    free(source.data);
    close_model(model);
}

/* Two of the tokenizers add a BOS to a plain prompt, and their templates write one too. */
static void test_text_and_ids_are_those_of_transformers(void **state) {
    const json_t *cases = json_member(expected, "chats");
    require(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++)
        check_chat(json_array_get(cases, i));
}

/* `own` is the text of chat_template.jinja, or NULL. */
static Model open_files(const char *config, const char *own) {
    TextFiles files = {0};
    Bytes pipeline;
    assert_ok(file_read(TOKENIZERS "/gpt2/tokenizer.json", MIB, &pipeline, &err) &&
                  text_files_add(&files, "tokenizer.json", pipeline.data, pipeline.size, &err) &&
                  text_files_add(&files, "tokenizer_config.json", config, strlen(config), &err) &&
                  (!own || text_files_add(&files, "chat_template.jinja", own, strlen(own), &err)),
              err);
    free(pipeline.data);
    return open_model(&files);
}

static bool chat(const char *config, const char *own, const char *request) {
    Model model = open_files(config, own);
    text.size = 0;
    bool ok = chat_render(model.chat, span_of(request), &text, &err);
    close_model(model);
    return ok;
}

#define assert_chat(config, own, request, wanted)              \
    do {                                                       \
        assert_ok(chat(config, own, request), err);            \
        assert_same_text(buffer_span(&text), span_of(wanted)); \
    } while (0)

static void test_where_the_template_comes_from(void **state) {
    const char
        *one = "{\"chat_template\": \"{{ eos_token }}\", \"eos_token\": {\"content\": \"<|endoftext|>\"}}",
        *named = "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"t\"}, {\"name\": "
                 "\"default\", \"template\": \"d\"}]}";
    assert_chat(one, NULL, HELLO, "<|endoftext|>");
    assert_chat(one, "own\r\nfile\r\n", HELLO, "own\nfile");
    assert_chat(named, NULL, HELLO, "d");
    assert_chat(named, NULL, "{\"tools\": [], \"messages\": " HELLO "}", "t");
    assert_refused(chat("{}", NULL, HELLO), err, "no chat template");
    assert_refused(chat("{}", "{% raw %}", HELLO), err, "chat_template.jinja: line 1: the tag \"raw\"");
}

static uint64_t digest_of(const char *config, const char *own) {
    Model model = open_files(config, own);
    uint64_t digest = chat_digest(model.chat);
    close_model(model);
    return digest;
}

static void test_the_digest_follows_the_prompt(void **state) {
    const char *source = "a\n{{ bos_token }}", *config = "{\"bos_token\": \"x\"}";
    uint64_t digest = digest_of(config, source);
    assert_int_equal(digest, digest_of(config, "a\r\n{{ bos_token }}\r\n"));
    assert_int_equal(digest,
                     digest_of("{\"pad_token\": \"y\", \"bos_token\": {\"content\": \"x\"}}", source));
    assert_int_equal(digest,
                     digest_of("{\"chat_template\": \"a\\n{{ bos_token }}\", \"bos_token\": \"x\"}", NULL));
    assert_int_not_equal(digest, digest_of("{\"bos_token\": \"y\"}", source));
    assert_int_not_equal(digest, digest_of(config, "a{{ bos_token }}"));
    assert_int_not_equal(digest, digest_of(config, "a\n{{ bos_token }}\n\n"));
    assert_int_not_equal(
        digest_of("{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"a\"}]}", NULL),
        digest_of("{}", "a"));
    assert_int_equal(digest_of(config, NULL), 0);
}

static void test_messages_as_clients_send_them(void **state) {
    assert_chat("{}", "{{ messages }}",
                "[{\"role\": \"user\", \"name\": null, \"content\": [{\"type\": \"text\", \"text\": \"a\"}, "
                "{\"type\": \"text\", \"text\": \"b\"}]}]",
                "[{'role': 'user', 'content': 'a\\nb'}]");
    static const char *const CASES[][2] = {
        {"[]", "one or more"},
        {"[{\"role\": \"user\", \"content\": NaN}]", "not valid JSON"},
        {"[\"Hello\"]", "messages[0]: it must be an object with a \"role\""},
        {"[{\"role\": \"user\"}]", "\"content\""},
        {"[{\"role\": \"user\", \"content\": 1}]", "\"content\""},
        {"[{\"role\": \"user\", \"content\": [{\"type\": \"image_url\"}]}]",
         "\"image_url\" is not supported"},
        {"[{\"role\": \"assistant\", \"tool_calls\": \"f()\"}]", "\"tool_calls\" must be a list"},
        {"[{\"role\": \"assistant\", \"tool_calls\": [1]}]", "\"tool_calls\" must be a list"},
        {"[{\"role\": \"assistant\", \"content\": \"\", \"function_call\": {\"name\": \"f\"}}]",
         "messages[0]: the model's chat template leaves out \"function_call\""},
        {"{\"message\": " HELLO "}", "unknown key \"message\""},
        {"{\"messages\": " HELLO ", \"chat_template_kwargs\": {\"messages\": 1}}",
         "cannot hold \"messages\""},
        {"{\"messages\": " HELLO ", \"continue_final_message\": true}", "cannot be continued"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(chat("{}", "", CASES[i][0]), err, CASES[i][1]);
    ByteBuffer deep = repeat("[", 65), wide = repeat("[", 1);
    for (int i = 0; i < 65; i++)
        append(&deep, span_of("]"));
    for (int i = 0; i < 200000; i++)
        append(&wide, span_of("0,"));
    append(&wide, span_of("0]"));
    assert_refused(chat("{}", "", deep.data), err, "limit of 64");
    assert_refused(chat("{}", "", wide.data), err, "limit of 200000");
    free(deep.data);
    free(wide.data);
}

#define CALL(arguments)                                                                                      \
    "[{\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": " arguments \
    "}}]}]"

static void test_arguments_that_are_no_object_lose_nothing(void **state) {
    const char *source = "{{ messages[0].tool_calls[0].function.arguments | tojson }}";
    assert_chat("{}", source, CALL("\" \""), "{}");
    assert_chat("{}", source, CALL("null"), "{}");
    assert_chat("{}", source, CALL("\"{oops\""), "\"{oops\"");
    assert_chat("{}", source, CALL("\"{\\\"id\\\": 12345678901234567890123}\""),
                "\"{\\\"id\\\": 12345678901234567890123}\"");
    assert_refused(
        chat("{}", "{{ messages[0].tool_calls[0].function.arguments.keys() | list }}", CALL("\"[]\"")), err,
        "arguments cannot be read as a JSON object");

    Model model = open_files("{}", source);
    for (int i = 0; i < 2; i++) {
        assert_ok(chat_render(model.chat, span_of(CALL("\"{oops\"")), &text, &err), err);
        const char *warning = chat_take_warning(model.chat);
        assert_true(i == 0 ? warning && strstr(warning, "stay a string") : !warning);
    }
    close_model(model);
}

/* ---- The templates that we supply ---- */

#define KIMI_K25 "{{ tools_ts_str or tools | tojson }}"

/* `own` is the text of chat_template.jinja, or NULL. */
static bool chat_as(const char *style, const char *model_type, const char *own, const char *request) {
    char config[64];
    snprintf(config, sizeof config, "{\"model_type\": \"%s\"}", model_type);
    TextFiles files;
    assert_ok(text_files_read(style_folder(style).text, &files, &err) &&
                  text_files_add(&files, "config.json", config, strlen(config), &err) &&
                  (!own || text_files_add(&files, "chat_template.jinja", own, strlen(own), &err)),
              err);
    Model model = open_model(&files);
    text.size = 0;
    bool ok = chat_render(model.chat, span_of(request), &text, &err);
    const char *warning = chat_take_warning(model.chat);
    assert_true(own || !warning || !strstr(warning, "leaves"));
    close_model(model);
    return ok;
}

/* See fixtures/chat/make_supplied.py. */
static void test_supplied_text_is_that_of_the_models_own_code(void **state) {
    FILE *file = fopen(CHAT "/supplied.jsonl", "r");
    require(file);
    size_t checked = 0;
    for (json_t *row; (row = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(row)) {
        char *request = json_dumps(json_member(row, "request"), 0);
        json_object_del(row, "request");
        const char *type;
        const json_t *wanted;
        json_object_foreach(row, type, wanted) {
            assert_ok(chat_as("deepseek_v3", type, strcmp(type, "kimi_k25") == 0 ? KIMI_K25 : NULL, request),
                      err);
            assert_string_equal(text.data, json_string_value(wanted));
            checked++;
        }
        free(request);
    }
    assert_true(checked > 0 && feof(file));
    fclose(file);
}

static void assert_chat_as(const char *style, const char *model_type, const char *own, const char *request,
                           const char *wanted) {
    assert_ok(chat_as(style, model_type, own, request), err);
    assert_string_equal(text.data, wanted);
}

static void test_a_template_is_supplied_only_where_there_is_none(void **state) {
    assert_chat_as("deepseek_v3", "deepseek_v4", "own", HELLO, "own");
    assert_refused(chat_as("deepseek_v3", "deepseek_v3", NULL, HELLO), err, "no chat template");
}

#define DEEPSEEK_HELLO "<｜begin▁of▁sentence｜>Be<｜User｜>Hello"
#define DEVELOPER_HELLO \
    "{\"role\": \"developer\", \"content\": \"Be\"}, {\"role\": \"user\", \"content\": \"Hello\"}"

static void test_deepseeks_templates_take_what_others_take(void **state) {
    static const char *const TYPES[] = {"deepseek_v32", "deepseek_v4"};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        assert_chat_as("deepseek_v3", TYPES[i], NULL,
                       "{\"add_generation_prompt\": false, \"messages\": [" DEVELOPER_HELLO "]}",
                       DEEPSEEK_HELLO);
        assert_chat_as("deepseek_v3", TYPES[i], NULL,
                       "{\"continue_final_message\": true, \"messages\": [" DEVELOPER_HELLO
                       ", {\"role\": \"assistant\", \"content\": \"Hi \"}]}",
                       DEEPSEEK_HELLO "<｜Assistant｜></think>Hi ");
    }
    static const char *const REFUSED[][3] = {
        {"deepseek_v32", CALL("\"{oops\""), "must be a JSON object"},
        {"deepseek_v32", "[{\"role\": \"tool\", \"content\": \"2 m\"}]",
         "must follow the message that calls it"},
        {"deepseek_v4", "[{\"role\": \"user\", \"content\": \"\", \"task\": \"title\"}]", "\"task\""},
        {"deepseek_v4",
         "{\"chat_template_kwargs\": {\"reasoning_effort\": \"low\"}, \"messages\": " HELLO "}",
         "\"high\" or \"max\""},
    };
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        assert_refused(chat_as("deepseek_v3", REFUSED[i][0], NULL, REFUSED[i][1]), err, REFUSED[i][2]);
}

static void test_kimis_tokenizer_sorts_the_keys_of_tools(void **state) {
    const char *request = "{\"tools\": [{\"b\": [{\"d\": 1, \"c\": 2}], \"a\": 3}], \"messages\": " HELLO "}";
    assert_chat_as("kimi", "kimi_k2", "{{ tools }}", request, "[{'a': 3, 'b': [{'c': 2, 'd': 1}]}]");
    assert_chat_as("llama3", "llama", "{{ tools }}", request, "[{'b': [{'d': 1, 'c': 2}], 'a': 3}]");
}

/* Copying the whole text at each turn would need 1,700 times the limit of memory. */
static void test_a_text_grows_in_linear_time(void **state) {
    assert_ok(
        render(span_of("{% set n = namespace(a='') %}{% set part = 'a' * 64 %}{% for i in range(30000) %}"
                       "{% set n.a = n.a + part %}{% endfor %}{{ n.a | length }}")),
        err);
    assert_same_text(buffer_span(&text), span_of("1920000"));
}

static int read_expected(void **state) {
    expected = json_load_file(CHAT "/expected.json", JSON_ALLOW_NUL, NULL);
    return !expected;
}

static int free_all(void **state) {
    json_decref(expected);
    free(text.data);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_language_is_jinjas),
        cmocka_unit_test(test_what_is_missing_is_named),
        cmocka_unit_test(test_work_is_bounded),
        cmocka_unit_test(test_text_and_ids_are_those_of_transformers),
        cmocka_unit_test(test_where_the_template_comes_from),
        cmocka_unit_test(test_the_digest_follows_the_prompt),
        cmocka_unit_test(test_messages_as_clients_send_them),
        cmocka_unit_test(test_arguments_that_are_no_object_lose_nothing),
        cmocka_unit_test(test_supplied_text_is_that_of_the_models_own_code),
        cmocka_unit_test(test_a_template_is_supplied_only_where_there_is_none),
        cmocka_unit_test(test_deepseeks_templates_take_what_others_take),
        cmocka_unit_test(test_kimis_tokenizer_sorts_the_keys_of_tools),
        cmocka_unit_test(test_a_text_grows_in_linear_time),
    };
    return cmocka_run_group_tests(tests, read_expected, free_all);
}
