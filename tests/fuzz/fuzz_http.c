/* Gives the bytes to every route as its body, and to the JSON writer as a text. */
#include "common/tensor/sampling.h"
#include "coordinator/http/limits.h"
#include "coordinator/http/tokens.h"
#include "tests/fuzz/fuzz.h"
#include "text/unicode.h"

static void insist(bool condition) {
    if (!condition)
        abort();
}

static json_t *read_back(Writer *writer) {
    json_t *value =
        json_loadb(writer->buffer.data, writer->buffer.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    insist(value && !memchr(writer->buffer.data, '\n', writer->buffer.size));
    writer_free(writer);
    return value;
}

static void check_query(const Query *query) {
    insist(query->kind != QUERY_INVOCATION);
    insist(query->prompt_count >= 1 && query->n >= 1 && query->prompt_count * query->n <= HTTP_MAX_CHOICES);
    insist(query->options.max_tokens >= -1);
    insist(query->options.top_logprobs >= 0 && query->options.top_logprobs <= MAX_TOP_LOGPROBS);
}

static void check_ignored(const Ignored *ignored) {
    for (const char *at = ignored->list; *at; at++)
        insist(*at >= ' ' && *at <= '~');
}

static void check_refusal(const Problem *problem, Api api) {
    fuzz_check(false, &problem->error);
    insist(problem->kind == PROBLEM_INVALID);
    Writer out = {0};
    problem_write(problem, api, &out);
    json_decref(read_back(&out));
}

/* This tokenizer normalizes, so its tokens do not always spell the text. */
static const TextModel *open_model(void) {
    static TextModel model;
    Error err;
    TextFiles files;
    if (!model.chat) {
        insist(text_files_read(FIXTURES "/tokenizers/qwen2", &files, &err));
        insist((model.tokenizer = tokenizer_create(&files, &err)) &&
               (model.chat = chat_create(model.tokenizer, &files, &err)));
        text_files_free(&files);
    }
    return &model;
}

static void check_tokens(const Query *query) {
    Writer out = {0};
    Problem problem = {0};
    if (tokens_answer(query, open_model(), &(Wire__Limits)WIRE__LIMITS__INIT, &out, &problem))
        json_decref(read_back(&out));
    else
        check_refusal(&problem, query_api(query->kind));
    writer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span text = {(const char *)data, size};
    for (QueryKind kind = QUERY_COMPLETION; kind <= QUERY_DETOKENIZE; kind++) {
        Query query;
        Problem problem = {0};
        if (!query_parse(kind, text, &query, &problem))
            check_refusal(&problem, query_api(query.kind));
        else if (query_generates(query.kind))
            check_query(&query);
        else
            check_tokens(&query);
        check_ignored(&query.ignored);
        query_free(&query);
    }
    Writer out = {0};
    writer_string(&out, text);
    json_t *string = read_back(&out);
    insist(utf8_valid_size(text) < size || span_equals(json_span(string), text));
    json_decref(string);
    return 0;
}
