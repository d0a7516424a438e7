/* Odd, damaged and unsupported tokenizer keys in GGUF files. Keys are written here as JSON, with ' for ". */
#include "gguf/header.h"
#include "tests/unit/text_fixtures.h"
#include "text/chat/chat.h"

#include <stdio.h>
#include <unistd.h>

#define BYTES "'model': 'gpt2', 'pre': 'gpt-2', 'tokens': ['a', 'b', 'ab', 'Ġ', '<x>'], 'merges': ['a b']"
#define ONES "'tokens': ['1', '11', '111'], 'merges': ['1 1', '11 1']"
#define SCORES                                                                                                  \
    "'model': 'llama', 'tokens': ['<unk>', '<s>', '</s>', '▁', 'a', 'b', 'ab', '▁a', '<|end|>', '▁▁']," \
    "'token_type': [2, 3, 3, 1, 1, 1, 1, 1, 3, 1]"

static char folder[] = "/tmp/tokenizer-gguf-XXXXXX";
static Path model, beside;

static void put_number(ByteBuffer *out, uint64_t value, size_t size) {
    append(out, (Span){(const char *)&value, size});
}

/* A question mark stands for a byte that is no UTF-8. */
static void put_string(ByteBuffer *out, const char *prefix, Span text) {
    put_number(out, strlen(prefix) + text.size, 8);
    append(out, span_of(prefix));
    assert_ok(buffer_append_replacing(out, text, span_of("?"), span_of("\xff"), &err), err);
}

static GgufType type_of(const json_t *value) {
    if (json_is_string(value))
        return GGUF_STRING;
    return json_is_boolean(value) ? GGUF_BOOL : json_is_integer(value) ? GGUF_I64 : GGUF_F64;
}

/* A null stands for NaN. */
static void put_value(ByteBuffer *out, const json_t *value) {
    double real = json_is_null(value) ? strtod("nan", NULL) : json_real_value(value);
    switch (type_of(value)) {
    case GGUF_STRING: put_string(out, "", field_span(value)); break;
    case GGUF_BOOL: put_number(out, json_is_true(value), 1); break;
    case GGUF_I64: put_number(out, (uint64_t)json_integer_value(value), 8); break;
    default: append(out, (Span){(const char *)&real, sizeof real});
    }
}

static void write_file(const char *path, Span content) {
    FILE *file = fopen(path, "wb");
    require(file && fwrite(content.data, 1, content.size, file) == content.size && fclose(file) == 0);
}

/* Of two members with one name, the last counts. Most names get the prefix "tokenizer.ggml.". */
static const char *write_model(const char *members) {
    ByteBuffer text = {0}, file = {0};
    append(&text, span_of("{"));
    assert_ok(buffer_append_replacing(&text, span_of(members), span_of("'"), span_of("\""), &err), err);
    append(&text, span_of("}"));
    json_t *keys = json_loads(text.data, 0, NULL), *value;
    require(keys);
    append(&file, span_of("GGUF"));
    put_number(&file, 3, 4);
    put_number(&file, 0, 8);
    put_number(&file, json_object_size(keys), 8);
    const char *name;
    json_object_foreach(keys, name, value) {
        bool is_whole = strstr(name, "general.") || strstr(name, "tokenizer.");
        put_string(&file, is_whole ? "" : "tokenizer.ggml.", span_of(name));
        put_number(&file, json_is_array(value) ? GGUF_ARRAY : type_of(value), 4);
        if (!json_is_array(value)) {
            put_value(&file, value);
            continue;
        }
        put_number(&file, type_of(json_array_get(value, 0)), 4);
        put_number(&file, json_array_size(value), 8);
        for (size_t i = 0; i < json_array_size(value); i++)
            put_value(&file, json_array_get(value, i));
    }
    write_file(model.text, buffer_span(&file));
    json_decref(keys);
    free(text.data);
    free(file.data);
    return model.text;
}

/* `expected` has a digit for each id. */
static void check_encodes(const char *path, const char *text, const char *expected) {
    Tokenizer *tokenizer = tokenizer_open(path, &err);
    assert_ok(tokenizer, err);
    TokenIds ids = encode(tokenizer, span_of(text), ENCODE_PROMPT);
    char digits[32] = "";
    for (size_t i = 0; i < MIN(ids.count, sizeof digits - 1); i++)
        digits[i] = (char)('0' + ids.ids[i]);
    assert_string_equal(digits, expected);
    free(ids.ids);
    tokenizer_free(tokenizer);
}

static void check_renders(const char *path, const char *request, const char *expected) {
    TextFiles files;
    assert_ok(text_files_read(path, &files, &err), err);
    Tokenizer *tokenizer = tokenizer_create(&files, &err);
    Chat *chat = tokenizer ? chat_create(tokenizer, &files, &err) : NULL;
    ByteBuffer text = {0};
    assert_ok(chat && chat_render(chat, span_of(request), &text, &err), err);
    assert_same_text(buffer_span(&text), span_of(expected));
    free(text.data);
    chat_free(chat);
    tokenizer_free(tokenizer);
    text_files_free(&files);
}

static void bad_keys_are_refused_by_name(void **state) {
    static const char *const CASES[][2] = {
        {BYTES ", 'model': 't5'", "tokenizer.ggml.model \"t5\" is not supported"},
        {BYTES ", 'model': 2", "tokenizer.ggml.model must be a string"},
        {BYTES ", 'pre': 'falcon'", "tokenizer.ggml.pre \"falcon\" is not supported"},
        {BYTES ", 'pre': 'default'", "tokenizer.ggml.pre does not say how to split"},
        {SCORES ", 'pre': 'qwen2'", "pre \"qwen2\" is not supported with the model \"llama\""},
        {SCORES ", 'remove_extra_whitespaces': true", "remove_extra_whitespaces is not supported"},
        {SCORES ", 'precompiled_charsmap': [1]", "precompiled_charsmap is not supported"},
        {BYTES ", 'normalizer.lowercase': true", "lowercase is not supported"},
        {SCORES ", 'metaspace.prepend_scheme': 'last'", "prepend_scheme \"last\" is unknown"},
        {"'model': 'llama'", "tokens must be a list of tokens"},
        {BYTES ", 'tokens': [1, 2]", "tokens must be strings"},
        {BYTES ", 'tokens': ['a', 'b?']", "token 1 of tokenizer.ggml.tokens is not UTF-8"},
        {BYTES ", 'tokens': ['a', 'b', 'a']", "tokens 0 and 2 are both \"a\""},
        {BYTES ", 'token_type': [1, 1]", "token_type has 2 items for 5 tokens"},
        {BYTES ", 'token_type': [1, 1, 1, 7, 1]", "gives token 3 the unknown type 7"},
        {SCORES ", 'scores': [0.5]", "scores has 1 items for 10 tokens"},
        {"'model': 'llama', 'tokens': ['a', 'b'], 'scores': [0.5, null]", "scores has NaN for token 1"},
        {BYTES ", 'eos_token_id': 5", "eos_token_id is 5, but there are 5 tokens"},
        {BYTES ", 'bos_token_id': -2", "bos_token_id is -2"},
        {BYTES ", 'add_bos_token': 1", "add_bos_token must be true or false"},
        {"'model': 'gemma4', 'tokens': ['a']", "merges is missing"},
        {BYTES ", 'merges': ['a b', 'ab']", "item 1 of tokenizer.ggml.merges must be two tokens"},
        {BYTES ", 'merges': ['a ']", "must be two tokens"},
        {BYTES ", 'merges': ['b a']", "needs \"ba\", which is no token"},
        {BYTES ", 'merges': ['a ?']", "which is no token"},
        {BYTES ", 'tokenizer.chat_template': 'ab?'", "tokenizer.chat_template is not UTF-8 at byte 2"},
        {BYTES ", 'tokenizer.chat_template': ['a']", "tokenizer.chat_template must be a string"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_refused(tokenizer_open(write_model(CASES[i][0]), &err), err, CASES[i][1]);
        assert_non_null(strstr(err.message, model.text));
    }
}

static void check_refuses_long_token(size_t size, const char *words) {
    ByteBuffer keys = {0}, token = repeat("aaaaaaaa", size / 8);
    append(&keys, span_of("'model': 'llama', 'tokens': ['"));
    append(&keys, buffer_span(&token));
    append(&keys, span_of("a']"));
    assert_refused(tokenizer_open(write_model(keys.data), &err), err, words);
    free(keys.data);
    free(token.data);
}

static void limits_hold(void **state) {
    check_refuses_long_token(256, "token 0 is past the limit of 256 bytes");
    check_refuses_long_token(16 * MIB, "larger than the limit of 16.0 MiB");
}

static void keys_override_what_a_name_implies(void **state) {
    static const char *const CASES[][3] = {
        {BYTES ", 'bos_token_id': 4", "ab<x>", "24"},
        {BYTES ", 'bos_token_id': 4, 'pre': 'llama-bpe'", "ab", "42"},
        {BYTES ", 'bos_token_id': 4, 'pre': 'llama-bpe', 'add_bos_token': false", "ab", "2"},
        {BYTES ", 'eos_token_id': 4, 'add_eos_token': true, 'padding_token_id': 4294967295", "ab", "24"},
        {BYTES ", 'padding_token_id': 5, 'unknown_token_id': 9", "ab", "2"},
        {BYTES ", 'bos_token_id': 0, 'add_bos_token': true", "ab", "02"}, /* "a" stays plain text */
        {BYTES ", 'add_space_prefix': true", "ab", "32"},
        {BYTES ", 'add_space_prefix': true, 'pre': 'qwen2'", "ab", "2"},
        {"'model': 'gpt2', 'pre': 'tekken-num3', " ONES, "1111", "02"},
        {"'model': 'gpt2', 'pre': 'glm5', " ONES, "1111", "20"},
        {"'model': 'gpt2', 'pre': 'joyai-llm', " ONES, "1111", "20"},
        {"'model': 'gpt2', 'pre': 'deepseek-coder', " ONES, "1111", "0000"},
        {"'model': 'gpt2', 'pre': 'gemma4', 'tokens': ['a', '▁', '  '], 'token_type': [1, 1, 4], 'merges': "
         "['▁ ▁']",
         "a   a", "0210"},
        {SCORES, " b<s>b", "195135"},
        {SCORES ", 'metaspace.prepend_scheme': 'always'", " b<s>b", "135135"},
        {SCORES ", 'metaspace.prepend_scheme': 'first'", "b<s>b", "13515"},
        {SCORES ", 'metaspace.prepend_scheme': 'never'", "b<s>b", "1515"},
        {SCORES ", 'add_space_prefix': false, 'add_bos_token': false", "bc", "50"},
        {SCORES ", 'general.architecture': 'phi3'", "<|end|>\n b<s> b", "1835195"},
        {SCORES ", 'scores': [0, 0, 0, 0, 0, 0, -2, -1, 0, -3]", "ab", "175"},
        {"'model': 'llama', 'tokens': ['▁▁', '▁a', 'a', '▁']", " a", "31"},
        {"'model': 'llama', 'tokens': ['a', '▁', '▁▁', '▁a']", " a", "20"},
        {SCORES, "ab", "136"}, /* with no scores, the lower id merges first */
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        check_encodes(write_model(CASES[i][0]), CASES[i][1], CASES[i][2]);
}

static void a_model_may_have_no_tokenizer(void **state) {
    Tokenizer *tokenizer = tokenizer_open(write_model("'model': 'none'"), &err);
    assert_ok(tokenizer, err);
    assert_int_equal(tokenizer_size(tokenizer), 0);
    tokenizer_free(tokenizer);
}

#define HELLO "\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]"

static void templates_come_from_the_keys(void **state) {
    const char *path = TOKENIZERS "/gguf/granite.gguf";
    check_renders(path, "{" HELLO "}", "<|endoftext|>Hi");
    check_renders(path, "{" HELLO ", \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]}",
                  "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]Hi<|endoftext|>");
}

static void a_folders_own_files_come_first(void **state) {
    write_model(BYTES ", 'pre': 'falcon', 'tokenizer.chat_template': '[{{ messages[0].content }}]'");
    write_file(beside.text, span_of("{\"model\": {\"vocab\": {\"b\": 0, \"a\": 1}, \"merges\": []}}"));
    check_encodes(folder, "ab", "10");
    check_renders(folder, "{" HELLO "}", "[Hi]");
    check_encodes(write_model(BYTES), "ab", "2");
    require(unlink(beside.text) == 0);
    check_encodes(folder, "ab", "2");
}

static int make_folder(void **state) {
    return !mkdtemp(folder) || !path_join(&model, folder, "model.gguf", &err) ||
           !path_join(&beside, folder, "tokenizer.json", &err);
}

static int remove_folder(void **state) {
    unlink(model.text);
    unlink(beside.text);
    return rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_keys_are_refused_by_name),      cmocka_unit_test(limits_hold),
        cmocka_unit_test(keys_override_what_a_name_implies), cmocka_unit_test(a_model_may_have_no_tokenizer),
        cmocka_unit_test(templates_come_from_the_keys),      cmocka_unit_test(a_folders_own_files_come_first),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
