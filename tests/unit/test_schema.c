/* The JSON Schema compiler, keyword by keyword. Schemas and texts are written with single quotes.
 * tests/system/test_schemas.py holds it to an independent validator. */
#include "tests/unit/unit.h"

#include "text/grammar/matcher.h"

#include <stdio.h>

enum { END = 256, CLOSE, VOCABULARY };

static TokenTrie *trie;

static int make_vocabulary(void **state) {
    (void)state;
    char bytes[END];
    TrieToken tokens[VOCABULARY] = {
        [END] = {.is_special = true, .ends = true}, [CLOSE] = {.is_special = true}};
    for (int id = 0; id < END; id++) {
        bytes[id] = (char)id;
        tokens[id].bytes = (Span){&bytes[id], 1};
    }
    Error err;
    trie = token_trie_create(tokens, VOCABULARY, &err);
    return !trie;
}

static int free_vocabulary(void **state) {
    (void)state;
    token_trie_free(trie);
    return 0;
}

static void add(ByteBuffer *text, const char *format, ...) PRINTF_LIKE(2);
static void add(ByteBuffer *text, const char *format, ...) {
    char *piece;
    va_list arguments;
    va_start(arguments, format);
    require(vasprintf(&piece, format, arguments) >= 0);
    va_end(arguments);
    Error err;
    assert_ok(buffer_append_replacing(text, span_of(piece), span_of("'"), span_of("\""), &err), err);
    free(piece);
}

/* `form` is the description up to its schema. */
static Grammar *compile(const char *form, const char *schema, Error *err) {
    ByteBuffer description = {0};
    add(&description, "{%s: %s}", form, schema);
    Grammar *grammar = grammar_compile(buffer_span(&description), err);
    free(description.data);
    return grammar;
}

/* A backquote stands for the special token CLOSE. */
static bool accepts(Grammar *grammar, Span text) {
    Error err;
    Matcher *matcher = matcher_create(grammar, trie, &err);
    assert_ok(matcher, err);
    bool allowed = true;
    for (size_t i = 0; allowed && i <= text.size; i++) {
        int32_t token = i == text.size ? END : (uint8_t)text.data[i];
        assert_ok(matcher_advance(matcher,
                                  token == '\''  ? '"'
                                  : token == '`' ? CLOSE
                                                 : token,
                                  &allowed, &err),
                  err);
    }
    matcher_free(matcher);
    return allowed;
}

/* Texts are separated by bars. */
static void check_form(const char *form, const char *schema, const char *good, const char *bad) {
    Error err;
    Grammar *grammar = compile(form, schema, &err);
    if (!grammar)
        fail_msg("%.200s: %s", schema, err.message);
    for (int is_good = 0; is_good < 2; is_good++)
        for (const char *at = is_good ? good : bad; *at; at += *at == '|') {
            Span text = {at, strcspn(at, "|")};
            if (accepts(grammar, text) != is_good)
                fail_msg("%.200s %s %.*s", schema, is_good ? "rejects" : "accepts", (int)MIN(text.size, 200),
                         at);
            at += text.size;
        }
    grammar_free(grammar);
}

static void check(const char *schema, const char *good, const char *bad) {
    check_form("'schema'", schema, good, bad);
}

static void refuses(const char *schema, const char *words) {
    Error err;
    ByteBuffer quoted = {0};
    add(&quoted, "%s", words);
    assert_refused(compile("'schema'", schema, &err), err, quoted.data);
    free(quoted.data);
}

static void test_types_and_values(void **state) {
    (void)state;
    check("true", "null|-1.5e-7|'\\u0041\\ud83d\\ude00'|[[], {}]|{'a':\n  [1, {'b': false}]}",
          "nul|01|1.|'\\ud83d'|[1,]| 1|{'a'}|[  1]");
    check("{'type': ['boolean', 'null']}", "true|false|null", "0|''");
    check("{'enum': [1, 2.5, 'a\\n', null, [1], {'k': 'v'}]}", "1|1.0|2.5|'a\\n'|null|[1]|{'k': 'v'}",
          "2|'a'|true|[]|[1, 1]|{}|{'k': 'v', 'l': 1}");
    check("{'const': null}", "null", "0");
    check("{'type': 'string', 'enum': ['a', 'bb', 1], 'minLength': 2}", "'bb'", "'a'|1");
    check("{'type': 'integer', 'enum': [9007199254740993, 1]}", "9007199254740993|1", "9007199254740992|1.0");
    check("{'type': 'string', 'nullable': true}", "null|''", "1");
    check("{'$schema': 'http://json-schema.org/draft-07/schema#', 'type': 'string', 'nullable': true}", "''",
          "null");
    check("{'type': 'integer', 'title': 1, 'x-y': {'$ref': 'z'}, 'enum': null, 'pattern': '(', "
          "'uniqueItems': true}",
          "1", "''");
}

static void test_numbers(void **state) {
    (void)state;
    check("{'type': 'integer'}", "0|-7|18446744073709551615", "1.5|1e2|-|100000000000000000000");
    check("{'type': 'number'}", "1.7e+307|0.0001234567890123456789", "9e308|1e999|0.00000000000000000000001");
    check("{'type': 'integer', 'minimum': -12.5, 'exclusiveMaximum': 1050}", "-12|0|99|999|1049",
          "-13|1050|1100|10000");
    check("{'minimum': 0.25, 'maximum': 10.5}", "0.25|0.250001|1|9.999|10.50|1e0|'a'",
          "0.2499|0.2|0|10.51|11|-1|1e1|2e-1");
    check("{'minimum': 1, 'exclusiveMinimum': true, 'maximum': 2, 'exclusiveMaximum': false}", "1.5|2",
          "1|1.0");
    check("{'minimum': 1e25}", "20000000000000000000000000|1e26", "1e24|9");
    check("{'exclusiveMinimum': 0, 'maximum': 1e-30}", "0.000000000000000000000000000001|5e-32", "0.0|0");
    /* As doubles, the bad ones are the bounds themselves, or past them. */
    check("{'exclusiveMinimum': 1, 'exclusiveMaximum': 2}", "1.0000000000000002|1.9999999999999998",
          "1.00000000000000001|1.99999999999999999");
    check("{'maximum': 9223372036854775807}", "9223372036854775807",
          "9223372036854775807.0|9223372036854775808");
    check("{'maximum': 18446744073709551615}", "18446744073709000000", "18446744073709551616");
    check("{'multipleOf': 7}", "0|-14|864197523|21.0", "1|864197524|7.5");
    check("{'multipleOf': 0.05, 'maximum': 9}", "0.05|1.1|-3|1.10", "0.01|1.151|9.05");
    check("{'type': 'integer', 'multipleOf': 86400}", "0|172800", "864|86500");
    check("{'multipleOf': 65536, 'minimum': 1, 'maximum': 1000000}", "65536|983040", "0|65537|1048576");
    check("{'type': 'number', 'not': {'type': 'integer'}}", "1.5|-0.000001", "1|1.0|1.00000000000000000001");
}

static void test_strings(void **state) {
    (void)state;
    check("{'minLength': 2, 'maxLength': 3}", "'é😀'|'\\n\\\\\\''|'a\\ud83d\\ude00'",
          "'é'|'\\ud83d\\ude00'|'\\n'|'abcd'");
    check("{'pattern': 'b+c', 'maxLength': 4}", "'abbc'|'bc\\n'", "'b'|'aabbc'");
    check("{'pattern': '^[^a]$'}", "'b'|'\\''", "'a'|'\\u0061'|'bb'|'''");
    check("{'type': 'string', 'not': {'enum': ['a', 'é/']}}", "'b'|''", "'a'|'\\u0061'|'\\u00E9/'|'é\\/'");
    check("{'format': 'date'}", "'2024-02-29'|'2000-02-29'",
          "'2023-02-29'|'1900-02-29'|'2024-04-31'|'0000-01-01'");
    check("{'format': 'date-time'}", "'2024-01-31T23:59:59.5+01:00'",
          "'2024-01-31T24:00:00Z'|'2024-01-31T10:00:00'");
    check("{'format': 'time'}", "'08:30:06Z'", "'8:30:06Z'");
    check("{'format': 'duration'}", "'P1Y2M3DT4H'|'P2W'", "'P'|'PT'|'P1Y2W'");
    check("{'format': 'email'}", "'a.b+c@d-e.org'", "'a..b@c.org'|'a@'|'a@-b.org'");
    check("{'format': 'hostname'}", "'a.b-c.example.co.uk'", "'a_b'|'-a'|'a.'|'xn--X'");
    check("{'format': 'ipv4'}", "'10.0.0.255'", "'10.0.0.256'|'01.2.3.4'");
    check("{'format': 'ipv6'}", "'::'|'1::2:1.2.3.4'|'1:2:3:4:5:6:7:8'", "'1::2::3'|'1:2:3:4:5:6:7'");
    check("{'format': 'uri'}", "'https://a.b:80/c%20d?e#f'|'urn:a:b'", "'/a'|'http://a b'|'a:%g0'");
    check("{'format': 'uri-reference'}", "'../a?b'|''", "'\\\\a'|'1:a'");
    check("{'format': 'uuid'}", "'123e4567-e89b-12d3-A456-426614174000'",
          "'123e4567e89b12d3a456426614174000'");
    check("{'format': 'json-pointer'}", "''|'/a~0/'", "'a'|'/~'");
    check("{'format': 'regex'}", "'^(a[0-9]+)\\\\.b{2}$'", "'(a'|'*'");
    check("{'format': 'password'}", "'anything'", "");
    /* A leap second is never written, but it is a time. */
    check("{'type': 'string', 'not': {'format': 'time'}}", "'noon'", "'23:59:59Z'|'23:59:60Z'");
}

static void test_arrays(void **state) {
    (void)state;
    check("{'items': {'type': 'null'}, 'minItems': 1, 'maxItems': 2}", "[null]|[ null,null ]",
          "[]|[1]|[null, null, null]");
    check("{'prefixItems': [{'const': 1}, {'const': 2}], 'items': {'const': 3}}", "[]|[1]|[1, 2, 3, 3]",
          "[2]|[1, 3]|[1, 2, 2]");
    check("{'items': [{'const': 1}], 'additionalItems': false}", "[]|[1]", "[1, 1]");
    check("{'items': {}, 'additionalItems': false}", "[1, 1]", "");
    check("{'contains': {'const': 1}}", "[1]|[0, 1, 1]", "[]|[0]");
    check("{'contains': {'const': 1}, 'minContains': 2, 'maxContains': 3, 'maxItems': 4}",
          "[1, 0, 1]|[1, 1, 1, 0]", "[1, 0]|[1, 1, 1.0, 1]|[1, 1, 0, 0, 0]");
    check(
        "{'items': {'anyOf': [{'enum': ['a', 'b', 1]}, {'const': 1.0}]}, 'uniqueItems': true, 'minItems': 2}",
        "['b', 1, 'a']", "['a']|['a', 'b', 'a']|[1, 1.0]|[1, 1]");
    check("{'uniqueItems': true, 'maxItems': 1}", "[1]", "[1, 2]");
    check("{'allOf': [{'prefixItems': [{}]}], 'unevaluatedItems': false}", "[1]", "[1, 2]");
}

static void test_objects(void **state) {
    (void)state;
    check(
        "{'properties': {'a': {}, 'b': {}, 'c': {}}, 'required': ['b', 'b'], 'additionalProperties': false}",
        "{'b': 1}|{'a': 1, 'b': 1, 'c': 1}",
        "{}|{'a': 1, 'c': 1}|{'b': 1, 'a': 1}|{'b': 1, 'd': 1}|{, 'b': 1}");
    check("{'properties': {'a': {'type': 'null'}, 'é/': false}}", "{}|{'a': null, 'ab': 1, '': 2}",
          "{'a': null, 'a': 1}|{'\\u0061': 1}|{'é/': 1}|{'\\u00e9/': 1}|{'é\\/': 1}");
    check("{'required': ['a'], 'additionalProperties': {'type': 'null'}}", "{'a': null, 'b': null}",
          "{'a': 1}|{'b': null}");
    check("{'properties': {'a': {'type': 'null', 'required': true}}}", "{'a': null}", "{}");
    check("{'properties': {'ab': {'maximum': 5}}, 'patternProperties': {'^a': {'minimum': 2}, 'z': "
          "{'multipleOf': 2}}, 'additionalProperties': false}",
          "{'ab': 3, 'az': 4, 'z': 0}", "{'ab': 1}|{'ab': 6}|{'az': 3}|{'az': 0}|{'b': 2}");
    check("{'properties': {'long': {}}, 'propertyNames': {'maxLength': 2}}", "{'ab': 1}",
          "{'abc': 1}|{'long': 1}");
    check("{'properties': {'a': {}, 'b': {}}, 'minProperties': 2, 'maxProperties': 2}",
          "{'a': 1, 'b': 1}|{'b': 1, 'x': 1}", "{'a': 1}|{'x': 1, 'x': 1}|{'a': 1, 'b': 1, 'x': 1}");
    check("{'properties': {'a': {}, 'b': {}}, 'dependentRequired': {'a': ['b']}}",
          "{}|{'b': 1}|{'a': 1, 'b': 1}|3", "{'a': 1}");
    check("{'properties': {'a': {}, 'b': {}}, 'dependencies': {'a': {'properties': {'b': {'const': 1}}}}}",
          "{'b': 2}|{'a': 0, 'b': 1}", "{'a': 0, 'b': 2}");
    check("{'allOf': [{'properties': {'a': {}}}], 'properties': {'b': {}}, 'unevaluatedProperties': false}",
          "{'a': 1, 'b': 1}", "{'c': 1}");
}

static void test_combinations(void **state) {
    (void)state;
    check("{'allOf': [{'minimum': 2}, {'type': 'integer', 'maximum': 3}]}", "2|3", "1|4|2.5");
    check("{'anyOf': [{'type': 'integer'}, {'minimum': 2}], 'type': 'number'}", "1|3|2.5", "1.5");
    check("{'oneOf': [{'type': 'integer'}, {'minimum': 2}]}", "1|2.5", "3|3.0|1.5");
    check("{'type': 'object', 'oneOf': [{'required': ['a']}, {'required': ['b']}]}", "{'a': 1}|{'b': 1}",
          "{}|{'a': 1, 'b': 1}|{'b': 1, 'a': 1}");
    check("{'oneOf': [{'items': {'type': 'string'}}, {'items': {'type': 'null'}}]}", "['a', 'b']|[null]",
          "[]|['a', null]|1");
    check("{'if': {'minimum': 10}, 'then': {'multipleOf': 10}, 'else': {'minimum': 8}}", "8|20", "7|11");
    check("{'if': false, 'type': 'null'}", "null", "");
    /* Some member must not be null, and a repeat of its key must not undo that. */
    check("{'allOf': [{'not': {'additionalProperties': {'type': 'null'}}}, {'properties': {'a': {}}}]}",
          "{'a': 1}|{'a': null, 'x': null, 'y': 1}", "{}|{'a': null}|{'x': 1, 'x': null}");

    /* A tagged union whose tags have defaults, so that none is required. */
    ByteBuffer schema = {0};
    for (int i = 0; i < 40; i++)
        add(&schema,
            "%s{'properties': {'kind': {'const': 'k%d'}, 'a%d': {'type': 'null'}, 'b%d': {'type': 'null'}}}",
            i ? ", " : "{'oneOf': [", i, i, i);
    add(&schema, "]}");
    check(schema.data, "{'kind': 'k7', 'b7': null}", "{}|{'kind': 'k7', 'b7': 1}|{'kind': 'k40'}");
    free(schema.data);
}

static void test_references(void **state) {
    (void)state;
    check("{'type': 'array', 'items': {'$ref': '#'}}", "[[], [[]]]", "[[1]]");
    check("{'$ref': '#/definitions/a~1b%25', 'maximum': 3, 'definitions': {'a/b%': {'minimum': 2}, 'unused': "
          "{'$ref': 'gone'}}}",
          "2", "1|4");
    check("{'$id': 'http://example.com/a/b', 'items': {'$ref': '../c#n'}, '$defs': {'c': {'$id': '/c', "
          "'$defs': {'n': {'$anchor': 'n', 'type': 'null'}}}}}",
          "[null]", "[1]");
    check("{'items': {'$id': 'inner', 'items': {'$ref': '#/$defs/x'}, '$defs': {'x': {'const': 1}}}, "
          "'$defs': {'x': {'const': 2}}}",
          "[[1]]", "[[2]]");
    check("{'x': {'$id': 'n', 'type': 'null'}, '$ref': 'n', '$defs': {'n': {'$id': 'n', 'const': 1}}}", "1",
          "null");
    check("{'items': {'$ref': '#n'}, 'definitions': {'a': {'id': '#n', 'type': 'null'}}}", "[null]", "[1]");
    check("{'allOf': [{'$ref': '#/$defs/a'}, {'$ref': '#/$defs/b'}], '$defs': {'a': {'type': 'array', "
          "'items': {'$ref': '#/$defs/a'}}, "
          "'b': {'maxItems': 1, 'items': {'$ref': '#/$defs/b'}}}}",
          "[[[]]]", "[[[], []]]|[[1]]");
    check("{'properties': {'never': {'type': 'object', 'required': ['x'], 'properties': {'x': {'$ref': "
          "'#/properties/never'}}}}}",
          "{}", "{'never': {}}");
}

static void test_refusals(void **state) {
    (void)state;
    refuses("{'properties': {'a/b': {'uniqueItems': true}}}",
            "'uniqueItems' at #/properties/a~1b cannot be enforced");
    refuses("{'not': {'uniqueItems': true}}", "'uniqueItems' at #/not cannot");
    refuses("{'anyOf': [{}, {'$dynamicRef': '#a'}]}", "'$dynamicRef' at #/anyOf/1 cannot");
    refuses("{'$recursiveRef': '#'}", "'$recursiveRef' at # cannot");
    refuses("{'items': {'$ref': 'https://example.com/s.json'}}", "'$ref' at #/items points at");
    refuses("{'$ref': '#/$defs/gone'}", "no schema in this document");
    refuses("{'$ref': '#'}", "'$ref' at # leads back to itself");
    refuses("{'anyOf': [{'type': 'null'}, {'not': {'$ref': '#'}}]}", "leads back to itself");
    refuses("{'items': {'pattern': '(a)\\\\1'}}", "'pattern' at #/items cannot be enforced");
    refuses("{'patternProperties': {'(': false}}", "'patternProperties' at # cannot be enforced");
    refuses("{'minProperties': 2}", "'minProperties' at # cannot");
    refuses("{'multipleOf': 12345}", "'multipleOf' at # cannot");
    refuses("{'const': 123456789012345678901}", "'const' at # cannot");
    refuses("{'contains': {'type': 'null'}, 'maxContains': 100000}", "'contains' at #");
    refuses("{'anyOf': [{'properties': {'a': {}}}], 'unevaluatedProperties': false}",
            "'unevaluatedProperties' at # cannot");
    refuses("{'contains': {}, 'unevaluatedItems': false}", "'unevaluatedItems' at # cannot");
    refuses("{'type': 'str'}", "'type' at # must");
    refuses("{'minLength': -1}", "'minLength' at # must");
    refuses("{'maximum': '5'}", "'maximum' at # must be a number");
    refuses("{'multipleOf': 0}", "'multipleOf' at # must");
    refuses("{'required': [1]}", "'required' at # must");
    refuses("{'properties': {'a': 'string'}}", "'properties' at # has");
    refuses("[]", "must be an object or a boolean");
    refuses("false", "allows no answer");
    refuses("{'type': 'string', 'pattern': '^abc', 'maxLength': 2}", "allows no answer");
}

static void test_sizes(void **state) {
    (void)state;
    ByteBuffer schema = {0}, good = {0}, bad = {0};
    for (int i = 0; i < 3000; i++) {
        add(&schema, "%s'v%d', %d", i ? ", " : "{'maxItems': 3000, 'items': {'maxLength': 65536, 'enum': [",
            i, i);
        add(&good, "%s%d", i ? "," : "[", i);
    }
    add(&schema, "]}}");
    add(&bad, "['v3000']|%s,1]", good.data);
    add(&good, "]|['v2999']");
    check(schema.data, good.data, bad.data);

    /* Members may nest without limit through references, but schemas around one value may not. */
    for (int is_nested = 0; is_nested < 2; is_nested++) {
        schema.size = 0;
        add(&schema, "{'$ref': '#/$defs/0', '$defs': {'2000': {}");
        for (int i = 0; i < 2000; i++)
            add(&schema, ", '%d': {'type': 'array', '%s': [{'$ref': '#/$defs/%d'}]}", i,
                is_nested ? "prefixItems" : "allOf", i + 1);
        add(&schema, "}}");
        if (is_nested)
            check(schema.data, "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]", "[[1]]");
        else
            refuses(schema.data, "nested more than 128 deep");
    }

    schema.size = 0;
    for (int i = 0; i < 40; i++)
        add(&schema, "%s{'anyOf': [{'required': ['a%d']}, {'required': ['b%d']}]}", i ? ", " : "{'allOf': [",
            i, i);
    add(&schema, "]}");
    refuses(schema.data, "'allOf' at # cannot be enforced: it multiplies out");
    refuses("{'properties': {'a': {'type': 'string', 'pattern': 'x', 'minLength': 20000}}}",
            "too long a search");
    free(schema.data);
    free(good.data);
    free(bad.data);
}

#define TAGS(middle, close) "[[{'text': '<p='}], [{'text': '" middle "'}], [" close "]]"
#define CLOSE_TEXT "{'text': '\\n</p>\\n'}"
/* To the reader, `s` and `e` are strings, and `v` is a string, a number or a list. */
#define ALIKE                                                                                  \
    "'types': {'s': 1, 'e': 1, 'v': 19}, 'string': " TAGS(">", CLOSE_TEXT) ", 'other': " TAGS( \
        ">", CLOSE_TEXT) ", 'tagged'"
#define APART \
    "'string': " TAGS(" s>", "{'token': 257}") ", 'other': " TAGS(" j>", "{'token': 257}") ", 'tagged'"
#define P(key, value) "<p=" key ">" value "\n</p>\n"

static void test_tagged(void **state) {
    (void)state;
    check_form(ALIKE,
               "{'properties': {'s': {'type': 'string'}, 'n': {'type': 'array'}}, 'required': ['s'], "
               "'additionalProperties': false}",
               P("s", "  a'\\\n</") "|" P("s", "123") P("n", "[1, 'a']") "|" P("s", ""),
               P("n", "[]") "|" P("s", "a</p>b") "|" P("s", "a") P("n", "['</p>']") "|" P("s", "a")
                   P("s", "a") "|" P("s", "\xFF"));
    check_form(ALIKE,
               "{'properties': {'e': {'enum': ['a\\'', '1']}, 'w': {'type': 'string', 'pattern': '^a', "
               "'maxLength': 2}}}",
               P("e", "a'") P("w", "aé") "|" P("e", "1"), P("e", "b") "|" P("w", "ba") "|" P("w", "abc"));
    /* The reader would take these strings for an integer, a list and null, which are not valid there. */
    check_form(ALIKE,
               "{'properties': {'v': {'type': ['string', 'integer', 'array'], 'maximum': 5, 'maxItems': 0}}, "
               "'additionalProperties': {'type': 'string'}}",
               P("v", "5") "|" P("v", "6 apples") "|" P("v", "true") "|" P("x", "text"),
               P("v", "6") "|" P("v", " 1.5") "|" P("v", "[1]") "|" P("x", "None"));
    check_form(APART, "{'properties': {'v': {'type': ['string', 'integer'], 'maximum': 5}}}",
               "<p=v s>6`|<p=v j>5`<p=x j>null`", "<p=v j>6`|<p=v j>'a'`|<p=v s>a``");
    Error err;
    assert_refused(compile(ALIKE, "{'properties': {'a>b': {}}}", &err), err,
                   "cannot stand in this model's tags");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_types_and_values),
        cmocka_unit_test(test_numbers),
        cmocka_unit_test(test_strings),
        cmocka_unit_test(test_arrays),
        cmocka_unit_test(test_objects),
        cmocka_unit_test(test_combinations),
        cmocka_unit_test(test_references),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_tagged),
    };
    return cmocka_run_group_tests(tests, make_vocabulary, free_vocabulary);
}
