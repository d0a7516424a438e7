/* Each style of tokenizer against what transformers gave; see fixtures/tokenizers/make_tokenizers.py and
 * make_gguf_files.py. */
#include "tests/unit/text_fixtures.h"
#include "text/quote.h"

#include <pthread.h>

static json_t *load_json(const char *folder, const char *name) {
    Path path;
    assert_ok(path_join(&path, folder, name, &err), err);
    json_t *json = json_load_file(path.text, JSON_ALLOW_NUL, NULL);
    require(json);
    return json;
}

static void append_ids(ByteBuffer *ids, const json_t *list) {
    require(json_is_array(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        assert_ok(buffer_append_id(ids, (int32_t)json_integer_value(json_array_get(list, i)), &err), err);
}

static void check_ids(const Tokenizer *tokenizer, Span text, EncodeMode mode, const json_t *expected,
                      size_t index) {
    ByteBuffer wanted = {0};
    if (mode == ENCODE_PROMPT)
        append_ids(&wanted, json_member(expected, "before"));
    append_ids(&wanted, json_array_get(json_member(expected, "ids"), index));
    if (mode == ENCODE_PROMPT)
        append_ids(&wanted, json_member(expected, "after"));
    TokenIds got = encode(tokenizer, text, mode);
    if (!span_equals((Span){(const char *)got.ids, got.count * sizeof *got.ids}, buffer_span(&wanted)))
        fail_msg("wrong ids for text %zu, %s", index, span_quote(text).text);
    free(got.ids);
    free(wanted.data);
}

static void check_decoded(const Tokenizer *tokenizer, const json_t *list, const json_t *text) {
    ByteBuffer ids = {0};
    append_ids(&ids, list);
    ByteBuffer got =
        stream_whole(tokenizer, &(StreamOptions){0}, (TokenIds){(int32_t *)ids.data, json_array_size(list)});
    assert_same_text(buffer_span(&got), field_span(text));
    free(got.data);
    free(ids.data);
}

static void check_special(const Tokenizer *tokenizer, const json_t *special) {
    size_t seen = 0;
    for (int32_t id = -1; id <= tokenizer_size(tokenizer); id++)
        if (tokenizer_is_special(tokenizer, id))
            assert_int_equal(id, json_integer_value(json_array_get(special, seen++)));
    assert_int_equal(seen, json_array_size(special));
}

/* Frees both. */
static void check_all(Tokenizer *tokenizer, json_t *expected) {
    json_t *texts = load_json(TOKENIZERS, "texts.json");
    json_t *more_texts = json_member(expected, "more_texts");
    require(!more_texts || json_array_extend(texts, more_texts) == 0);
    assert_int_equal(json_array_size(texts), json_array_size(json_member(expected, "ids")));
    assert_int_equal(tokenizer_size(tokenizer), json_integer_value(json_member(expected, "size")));
    check_special(tokenizer, json_member(expected, "special"));
    for (size_t i = 0; i < json_array_size(texts); i++) {
        check_ids(tokenizer, field_span(json_array_get(texts, i)), ENCODE_BARE, expected, i);
        check_ids(tokenizer, field_span(json_array_get(texts, i)), ENCODE_PROMPT, expected, i);
        check_decoded(tokenizer, json_array_get(json_member(expected, "ids"), i),
                      json_array_get(json_member(expected, "decoded"), i));
    }
    for (size_t i = 0; i < json_array_size(json_member(expected, "noise")); i++) {
        const json_t *pair = json_array_get(json_member(expected, "noise"), i);
        check_decoded(tokenizer, json_array_get(pair, 0), json_array_get(pair, 1));
    }
    json_decref(texts);
    json_decref(expected);
    tokenizer_free(tokenizer);
}

static void matches_transformers(void **state) {
    check_all(open_style(*state), load_json(style_folder(*state).text, "expected.json"));
}

static void a_gguf_file_matches_transformers(void **state) {
    char file[64], own[64];
    snprintf(file, sizeof file, "gguf/%s.gguf", (const char *)*state);
    snprintf(own, sizeof own, "gguf/%s.json", (const char *)*state);
    check_all(open_style(file), file_exists(style_folder(own).text)
                                    ? load_json(TOKENIZERS, own)
                                    : load_json(style_folder(*state).text, "expected.json"));
}

static void check_round_trip(const Tokenizer *tokenizer, Span text, Span expected) {
    TokenIds ids = encode(tokenizer, text, ENCODE_PROMPT);
    ByteBuffer decoded = stream_whole(tokenizer, &(StreamOptions){0}, ids);
    assert_same_text(buffer_span(&decoded), expected);
    free(decoded.data);
    free(ids.ids);
}

/* In quadratic time, any of these would outlast the test's time limit. */
static void long_runs_round_trip(void **state) {
    static const char *const STYLES[] = {"codegen", "bloom", "llama2", "qwen2", "gemma3", "gpt_oss"};
    static const char *const UNITS[] = {"a", " ", " \n", "<|endoftext|"};
    for (size_t i = 0; i < COUNT_OF(STYLES); i++) {
        Tokenizer *tokenizer = open_style(STYLES[i]);
        for (size_t j = 0; j < COUNT_OF(UNITS); j++) {
            ByteBuffer text = repeat(UNITS[j], MIB / strlen(UNITS[j]));
            check_round_trip(tokenizer, buffer_span(&text), buffer_span(&text));
            free(text.data);
        }
        tokenizer_free(tokenizer);
    }
}

static void a_long_run_of_marks_is_put_in_order(void **state) {
    Tokenizer *tokenizer = open_style("qwen2");
    ByteBuffer text = repeat("\u0301\u0323", MIB / 4), below = repeat("\u0323", MIB / 4),
               above = repeat("\u0301", MIB / 4);
    append(&below, buffer_span(&above));
    check_round_trip(tokenizer, buffer_span(&text), buffer_span(&below));
    free(text.data);
    free(below.data);
    free(above.data);
    tokenizer_free(tokenizer);
}

static void bad_text_is_refused(void **state) {
    static const char *const BAD[] = {
        "ab\x80",         "ab\xc0\x80",        "ab\xe4\xbd", "ab\xed\xa0\x80", "ab\xf4\x90\x80\x80",
        "ab\xe0\x9f\xbf", "ab\xf0\x8f\xbf\xbf"};
    Tokenizer *tokenizer = open_style("gpt2");
    TokenIds ids;
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        assert_refused(tokenizer_encode(tokenizer, BAD[i], strlen(BAD[i]), ENCODE_BARE, &ids, &err), err,
                       "not UTF-8 at byte 2");
    char *huge = calloc(TOKENIZER_MAX_TEXT_BYTES + 1, 1);
    require(huge);
    assert_refused(tokenizer_encode(tokenizer, huge, TOKENIZER_MAX_TEXT_BYTES + 1, ENCODE_BARE, &ids, &err),
                   err, "limit of 16.0 MiB");
    assert_true(!ids.ids && ids.count == 0);
    free(huge);
    tokenizer_free(tokenizer);
}

typedef struct {
    const Tokenizer *tokenizer;
    Span text;
    TokenIds ids;
    Error err;
} Job;

static void *run_job(void *context) {
    Job *job = context;
    tokenizer_encode(job->tokenizer, job->text.data, job->text.size, ENCODE_PROMPT, &job->ids, &job->err);
    return NULL;
}

static void threads_share_a_tokenizer(void **state) {
    Tokenizer *tokenizer = open_style("qwen2");
    ByteBuffer text = repeat("Hello  cafe\u0301, it's 42<|im_end|>\n", 5000);
    TokenIds alone = encode(tokenizer, buffer_span(&text), ENCODE_PROMPT);
    Job jobs[4];
    pthread_t threads[COUNT_OF(jobs)];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (Job){.tokenizer = tokenizer, .text = buffer_span(&text)};
        require(pthread_create(&threads[i], NULL, run_job, &jobs[i]) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(jobs[i].ids.count, alone.count);
        assert_memory_equal(jobs[i].ids.ids, alone.ids, alone.count * sizeof *alone.ids);
        free(jobs[i].ids.ids);
    }
    free(alone.ids);
    free(text.data);
    tokenizer_free(tokenizer);
}

#define STYLE(style) \
    { .name = (style), .test_func = matches_transformers, .initial_state = (style) }
#define GGUF(style) \
    { .name = (style ".gguf"), .test_func = a_gguf_file_matches_transformers, .initial_state = (style) }

int main(void) {
    const struct CMUnitTest tests[] = {
        STYLE("gpt2"),
        STYLE("codegen"),
        STYLE("gpt_neox"),
        STYLE("bloom"),
        STYLE("llama2"),
        STYLE("llama2_legacy"),
        STYLE("mistral"),
        STYLE("llama3"),
        STYLE("qwen2"),
        STYLE("smollm2"),
        STYLE("gemma3"),
        STYLE("gemma4"),
        STYLE("gpt_oss"),
        STYLE("minimax_m2"),
        STYLE("phi3"),
        STYLE("phi4"),
        STYLE("tekken"),
        STYLE("deepseek_v3"),
        STYLE("kimi_k2"),
        STYLE("kimi"),
        STYLE("added_tokens"),
        STYLE("splits"),
        STYLE("gpt2_vocab"),
        STYLE("qwen2_vocab"),
        STYLE("qwen3_5_vocab"),
        STYLE("sentencepiece"),
        STYLE("sentencepiece_bare"),
        STYLE("sentencepiece_config"),
        STYLE("sentencepiece_gemma3"),
        GGUF("bloom"),
        GGUF("deepseek_v3"),
        GGUF("gemma4"),
        GGUF("glm4"),
        GGUF("gpt2"),
        GGUF("gpt_neox"),
        GGUF("gpt_oss"),
        GGUF("granite"),
        GGUF("kimi_k2"),
        GGUF("llama2_legacy"),
        GGUF("llama3"),
        GGUF("minimax_m2"),
        GGUF("mistral"),
        GGUF("phi4"),
        GGUF("qwen2"),
        GGUF("qwen3_5"),
        GGUF("sentencepiece_config"),
        GGUF("sentencepiece_gemma3"),
        GGUF("smollm2"),
        GGUF("tekken"),
        cmocka_unit_test(long_runs_round_trip),
        cmocka_unit_test(a_long_run_of_marks_is_put_in_order),
        cmocka_unit_test(bad_text_is_refused),
        cmocka_unit_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
