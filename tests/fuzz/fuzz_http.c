/* Gives the bytes to every route as its body, and to the JSON writer and the agents' formats as a model's
 * text. */
#include "common/tensor/sampling.h"
#include "coordinator/http/answer.h"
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
    insist(query->bias_ids.size == query->bias_amounts.size && query->allowed_tool_count <= CALLS_MAX_TOOLS);
    size_t names = 0;
    for (size_t i = 0; i < query->allowed_tools.size; i++)
        names += query->allowed_tools.data[i] == 0;
    insist(names == query->allowed_tool_count);
    if (query->constraint.size > 0) {
        Writer copy = {0};
        writer_span(&copy, buffer_span(&query->constraint));
        json_decref(read_back(&copy));
    }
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
               (model.chat = chat_create(model.tokenizer, &files, &err)) &&
               (model.dialect = dialect_create(model.tokenizer, model.chat, NULL, &err)));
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

/* Each event is its name and one line of JSON, which has that type. */
static void check_events(Span rest) {
    while (rest.size > 0) {
        const char *data = memmem(rest.data, rest.size, "\ndata: ", 7),
                   *end = memmem(rest.data, rest.size, "\n\n", 2);
        insist(span_starts_with(rest, span_of("event: ")) && data && end && data < end);
        Writer line = {0};
        writer_span(&line, (Span){data + 7, (size_t)(end - data - 7)});
        json_t *event = read_back(&line);
        insist(span_equals(json_span(json_object_get(event, "type")),
                           span_slice(rest, 7, (size_t)(data - rest.data))));
        json_decref(event);
        rest = span_slice(rest, (size_t)(end + 2 - rest.data), rest.size);
    }
}

/* The bytes are a thought, a text, and the name and the argument of a call. Their number chooses how it ends.
 */
static void check_format(const Query *query, Span text, bool stream) {
    const AnswerFormat *format = query->kind == QUERY_RESPONSE ? &RESPONSES_FORMAT : &ANTHROPIC_FORMAT;
    Answer answer = {.query = {.kind = query->kind, .stream = stream}, .notes = query->notes};
    AnswerChoice choice = {.answer = &answer, .done = {.calls = 2, .is_cut_short = text.size % 2 == 1}};
    answer.choices = &choice;
    writer_string(&answer.model_name, text);
    Writer argument = {0};
    writer_string(&argument, text);
    const char *tool = json_object_iter_key(json_object_iter(query->notes.origins));
    Span none = span_of("");
    AnswerPiece pieces[] = {{PIECE_THOUGHT, text, none},
                            {PIECE_TEXT, text, none},
                            {PIECE_CALL, text, text},
                            {PIECE_CALL, span_of(tool ? tool : "f"), span_of("id")},
                            {PIECE_ARGUMENTS, span_of("{\"input\":"), none},
                            {PIECE_ARGUMENTS, buffer_span(&argument.buffer), none},
                            {PIECE_ARGUMENTS, span_of("}"), none}};
    format->begin(&choice);
    for (size_t i = 0; i < COUNT_OF(pieces) - (size_t)choice.done.is_cut_short; i++) {
        if (stream)
            format->keep_alive(&answer);
        format->piece(&choice, &pieces[i]);
    }
    if (stream && text.size % 3 == 0) {
        answer.state = ANSWER_FAILED;
        format->fail(&answer);
    } else {
        format->end(&answer);
    }
    if (stream)
        check_events(buffer_span(&answer.out.buffer));
    else
        json_decref(read_back(&answer.out));
    writer_free(&argument);
    writer_free(&answer.out);
    writer_free(&answer.model_name);
    items_free(&answer.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span text = {(const char *)data, size};
    for (QueryKind kind = QUERY_COMPLETION; kind <= QUERY_COUNT_TOKENS; kind++) {
        Query query;
        Problem problem = {0};
        if (!query_parse(kind, text, &query, &problem))
            check_refusal(&problem, query_api(query.kind));
        else if (query_generates(query.kind))
            check_query(&query);
        else
            check_tokens(&query);
        if (problem.error.kind == ERROR_NONE && (kind == QUERY_RESPONSE || kind == QUERY_MESSAGE)) {
            check_format(&query, text, false);
            check_format(&query, text, true);
        }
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
