#include "common/file.h"
#include "tests/unit/unit.h"
#include "json/json.h"

static Error err;

static json_t *parse(const char *text) {
    return json_parse(text, strlen(text), "x.json", &err);
}

static void python_numbers_load(void **state) {
    json_t *list =
        parse("[1000000000000000019884624838656,\r\n Infinity, -Infinity, NaN, 9223372036854775807,"
              " \"Infinity \\\" NaN\", 1e-05]");
    assert_ok(list, err);
    assert_true(json_real_value(json_array_get(list, 0)) == 1e30);
    assert_true(json_real_value(json_array_get(list, 1)) == 1e308);
    assert_true(json_real_value(json_array_get(list, 2)) == -1e308);
    assert_string_equal(json_string_value(json_array_get(list, 3)), "NaN");
    assert_true(json_integer_value(json_array_get(list, 4)) == INT64_MAX);
    assert_string_equal(json_string_value(json_array_get(list, 5)), "Infinity \" NaN");
    assert_true(json_real_value(json_array_get(list, 6)) == 1e-5);
    json_decref(list);
}

static void damage_is_named(void **state) {
    assert_refused(parse("{\n\"a\": 1,\n}"), err, "on line 3");
    assert_refused(parse("{\"a\": \"b\\"), err, "x.json is not valid JSON");
    assert_refused(parse("version https://git-lfs.github.com/spec/v1\n"), err, "Git LFS pointer");
    static const char AFTER_A_WORD[] = "{\"a\": true\0, \"b\": 1}", AFTER_AN_EXTRA[] = "[NaN, 1\0]";
    assert_refused(json_parse(AFTER_A_WORD, sizeof AFTER_A_WORD - 1, "x.json", &err), err, "NUL byte");
    assert_refused(json_parse(AFTER_AN_EXTRA, sizeof AFTER_AN_EXTRA - 1, "x.json", &err), err,
                   "not valid JSON");
}

static bool parse_within(const char *text, JsonRules *rules) {
    json_t *value = json_parse_within(text, strlen(text), "it", rules, &err);
    json_decref(value);
    return value != NULL;
}

/* A list of `count` times `item`, which is left open. */
static char *open_list(const char *item, size_t count) {
    char *text = malloc(2 + count * (strlen(item) + 1)), *end = stpcpy(text, "[");
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, item), ",");
    return text;
}

static void a_client_gets_only_the_extras_asked_for(void **state) {
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = 100, .most_depth = 9};
    assert_ok(parse_within("[18446744073709551615, -18446744073709551615]", &rules), err);
    assert_refused(parse_within("[NaN]", &rules), err, "not valid JSON");
    assert_refused(parse_within("[-Infinity]", &rules), err, "not valid JSON");
    rules.extras = JSON_NO_EXTRAS;
    assert_refused(parse_within("[18446744073709551615]", &rules), err, "too big");
}

static void containers_have_a_limit_of_their_own(void **state) {
    const JsonRules RULES = {.most_values = MIB, .most_depth = 9, .most_containers = 3};
    JsonRules rules = RULES;
    assert_ok(parse_within("[{}, \"[[[\", []]", &rules), err);
    assert_refused(parse_within("[]", &rules), err, "limit of 3 lists");
    char *text = open_list("{}", 10000); /* it is refused before its end, which is missing, is reached */
    rules = RULES;
    assert_refused(parse_within(text, &rules), err, "limit of 3 lists");
    free(text);
    for (const char *const *item = (const char *const[]){"5", "\"\"", NULL}; *item; item++) {
        text = open_list(*item, 65537); /* just past a doubling of the list */
        text[strlen(text) - 1] = ']';
        rules = RULES;
        assert_ok(parse_within(text, &rules), err);
        free(text);
    }
}

static void a_member_is_found_as_it_is_written(void **state) {
    char text[] = " {\"x\": {\"a\": 1}, \"y\":[99999999999999999999 ],\"\\u0061\" : 0.10,\"b\":2,\n"
                  "\"c\":\"\\\"a\\\": 3\",\"b\":-18446744073709551615}";
    static const char *const EXPECTED[][2] = {
        {"a", "0.10"}, {"b", "-18446744073709551615"}, {"y", "[99999999999999999999 ]"}, {"z", ""}};
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++) {
        Bytes found;
        assert_ok(json_find_text((Bytes){text, strlen(text)}, EXPECTED[i][0], &found, &err), err);
        assert_int_equal(found.size, strlen(EXPECTED[i][1]));
        assert_memory_equal(found.data, EXPECTED[i][1], found.size);
    }
}

static void values_and_depth_are_limited(void **state) {
    JsonRules rules = {.extras = JSON_NO_EXTRAS, .most_values = 6, .most_depth = 2};
    assert_ok(parse_within("[{\"a\": \",,,[[[\"}, 1]", &rules) && parse_within("[1]", &rules), err);
    assert_refused(parse_within("[]", &rules), err, "limit of 6");
    assert_refused(
        parse_within("[[[]]]", &(JsonRules){.extras = JSON_NO_EXTRAS, .most_values = 6, .most_depth = 2}),
        err, "limit of 2");

    /* The damage at the end is never reached. */
    char *text = open_list("{}", 100000);
    assert_refused(
        parse_within(text, &(JsonRules){.extras = JSON_NO_EXTRAS, .most_values = 1000, .most_depth = 9}), err,
        "limit of 1000");
    free(text);
}

static void any_number_of_extras_is_read(void **state) {
    enum { COUNT = 20000 };
    char *text = open_list("NaN, {\"NaN\\\"\":-Infinity}, 100000000000000000000,\n7", COUNT);
    text[strlen(text) - 1] = ']';
    json_t *list = parse(text);
    json_t *expected = json_pack("[s {sf} f i]", "NaN", "NaN\"", -1e308, 1e20, 7);
    assert_int_equal(json_array_size(list), 4 * COUNT);
    for (size_t i = 0; i < json_array_size(list); i++)
        assert_true(json_equal(json_array_get(list, i), json_array_get(expected, i % 4)));
    json_decref(expected);
    json_decref(list);
    free(text);
    assert_refused(parse("[NaN, 0.0Infinity]"), err, "not valid JSON");
    assert_refused(parse("[NaN,\n-NaN]"), err, "on line 2");
}

static void byte_order_marks_are_dropped(void **state) {
    static const Bytes SAVED[] = {
        {"\xef\xbb\xbf{\xc3\xa9}", 7}, {"\xff\xfe{\0\xe9\0}\0", 8}, {"\xfe\xff\0{\0\xe9\0}", 8}};
    for (size_t i = 0; i < COUNT_OF(SAVED); i++) {
        Bytes text = {malloc(SAVED[i].size + 1), SAVED[i].size};
        memcpy(text.data, SAVED[i].data, text.size + 1);
        assert_ok(file_decode_text(&text, &err), err);
        assert_string_equal(text.data, "{\xc3\xa9}");
        free(text.data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(python_numbers_load),
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(a_client_gets_only_the_extras_asked_for),
        cmocka_unit_test(values_and_depth_are_limited),
        cmocka_unit_test(containers_have_a_limit_of_their_own),
        cmocka_unit_test(a_member_is_found_as_it_is_written),
        cmocka_unit_test(any_number_of_extras_is_read),
        cmocka_unit_test(byte_order_marks_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
