/* Words the answers of /v1/responses. A stream gives each item three times: in deltas, whole as it closes,
 * and again in the last event, which holds the same response as a whole answer. */
#include "coordinator/http/answer.h"

#include "coordinator/http/responses/tools.h"

#include <inttypes.h>
#include <time.h>

typedef enum { ITEM_MESSAGE, ITEM_REASONING, ITEM_FUNCTION_CALL, ITEM_CUSTOM_CALL } ItemType;

static const struct {
    const char *name, *id_prefix;
    const char *content; /* names its events, and the type of its part if it has one */
    const char *key;     /* that holds its text */
} TYPES[] = {
    [ITEM_MESSAGE] = {"message", "msg", "output_text", "text"},
    [ITEM_REASONING] = {"reasoning", "rs", "reasoning_text", "text"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc", "function_call_arguments", "arguments"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
};

static ToolOrigin find_origin(const Answer *answer) {
    return responses_find_origin(&answer->notes, buffer_span(&answer->items.name.buffer));
}

/* Of the open item. */
static ItemType find_type(const Answer *answer) {
    if (answer->items.kind == PIECE_CALL)
        return find_origin(answer).is_custom ? ITEM_CUSTOM_CALL : ITEM_FUNCTION_CALL;
    return answer->items.kind == PIECE_THOUGHT ? ITEM_REASONING : ITEM_MESSAGE;
}

static bool has_part(ItemType type) {
    return type == ITEM_MESSAGE || type == ITEM_REASONING;
}

/* ---- Items as JSON ---- */

static void write_item_id(const Answer *answer, ItemType type, Writer *out) {
    writer_format(out, "\"%s_%014" PRIx64 "%04x\"", TYPES[type].id_prefix, answer->items.id,
                  answer->items.count);
}

static void write_member(const char *key, Span text, Writer *out) {
    writer_format(out, ",\"%s\":", key);
    writer_string(out, text);
}

static void write_part(ItemType type, Span text, Writer *out) {
    writer_format(out, "{\"type\":\"%s\"", TYPES[type].content);
    write_member("text", text, out);
    writer_text(out, type == ITEM_MESSAGE ? ",\"annotations\":[],\"logprobs\":[]}" : "}");
}

/* `text` is NULL for one that has just opened. */
static void write_item(const Answer *answer, ItemType type, const Span *text, const char *status,
                       Writer *out) {
    writer_format(out, "{\"type\":\"%s\",\"status\":\"%s\",\"id\":", TYPES[type].name, status);
    write_item_id(answer, type, out);
    if (has_part(type)) {
        writer_text(out, type == ITEM_MESSAGE ? ",\"role\":\"assistant\",\"content\":["
                                              : ",\"summary\":[],\"content\":[");
        if (text)
            write_part(type, *text, out);
        writer_text(out, "]}");
        return;
    }
    ToolOrigin origin = find_origin(answer);
    write_member("call_id", buffer_span(&answer->items.call_id.buffer), out);
    write_member("name", origin.name, out);
    if (origin.group.size > 0)
        write_member("namespace", origin.group, out);
    write_member(TYPES[type].key, text ? *text : span_of(""), out);
    writer_text(out, "}");
}

/* ---- Events ---- */

/* Its type is "response.", `subject`, and `step`. */
static Writer *begin_event(Answer *answer, const char *subject, const char *step) {
    writer_format(&answer->out,
                  "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":%d", subject,
                  step, subject, step, answer->items.events++);
    return &answer->out;
}

static void end_event(Answer *answer) {
    writer_text(&answer->out, "}\n\n");
}

static void send_item(Answer *answer, const char *step, ItemType type, const Span *text, const char *status) {
    Writer *out = begin_event(answer, "output_item", step);
    writer_format(out, ",\"output_index\":%d,\"item\":", answer->items.count);
    write_item(answer, type, text, status, out);
    end_event(answer);
}

/* For an event about what is inside the open item. */
static Writer *begin_inner_event(Answer *answer, ItemType type, const char *subject, const char *step) {
    Writer *out = begin_event(answer, subject, step);
    writer_format(out, ",\"output_index\":%d%s,\"item_id\":", answer->items.count,
                  has_part(type) ? ",\"content_index\":0" : "");
    write_item_id(answer, type, out);
    return out;
}

static void send_part(Answer *answer, const char *step, ItemType type, Span text) {
    if (!has_part(type))
        return;
    Writer *out = begin_inner_event(answer, type, "content_part", step);
    writer_text(out, ",\"part\":");
    write_part(type, text, out);
    end_event(answer);
}

static void send_text(Answer *answer, const char *step, ItemType type, const char *key, Span text) {
    Writer *out = begin_inner_event(answer, type, TYPES[type].content, step);
    write_member(key, text, out);
    if (type == ITEM_MESSAGE)
        writer_text(out, ",\"logprobs\":[]");
    end_event(answer);
}

static void send_delta(Answer *answer, ItemType type, Span text) {
    send_text(answer, ".delta", type, "delta", text);
}

/* ---- An item's life ---- */

static void open_item(void *context) {
    Answer *answer = context;
    if (!answer->query.stream)
        return;
    ItemType type = find_type(answer);
    send_item(answer, ".added", type, NULL, "in_progress");
    send_part(answer, ".added", type, span_of(""));
}

/* A custom tool's input is inside its arguments, so it waits until they are whole. */
static void extend_item(void *context, Span text) {
    Answer *answer = context;
    ItemType type = find_type(answer);
    if (answer->query.stream && type != ITEM_CUSTOM_CALL)
        send_delta(answer, type, text);
}

/* A model may give the one parameter another name. Where it has written something else again, the tool gets
 * all of that, and can tell the model what is wrong. The result may borrow from `*parsed`, which the caller
 * releases. */
static Span find_custom_input(Span arguments, json_t **parsed) {
    *parsed = json_loadb(arguments.data, arguments.size, JSON_ALLOW_NUL, NULL);
    const json_t *input = json_object_size(*parsed) == 1 ? json_object_iter_value(json_object_iter(*parsed))
                                                         : json_member(*parsed, CUSTOM_TOOL_PARAMETER);
    return json_is_string(input) ? json_span(input) : arguments;
}

static void close_item(void *context, bool is_whole) {
    Answer *answer = context;
    AnswerItems *items = &answer->items;
    ItemType type = find_type(answer);
    const char *status = is_whole ? "completed" : "incomplete";
    Span text = buffer_span(&items->text.buffer);
    json_t *parsed = NULL;
    if (type == ITEM_CUSTOM_CALL)
        text = is_whole ? find_custom_input(text, &parsed) : span_of("");
    writer_item(&items->closed);
    write_item(answer, type, &text, status, &items->closed);
    if (answer->query.stream) {
        if (type == ITEM_CUSTOM_CALL)
            send_delta(answer, type, text);
        send_text(answer, ".done", type, TYPES[type].key, text);
        send_part(answer, ".done", type, text);
        send_item(answer, ".done", type, &text, status);
    }
    json_decref(parsed);
}

static const ItemWording ITEMS = {open_item, extend_item, close_item};

/* ---- The response ---- */

/* Codex compacts its history for the first of these codes, gives up for the second, and else tries again. */
static void write_error(const Problem *problem, Writer *out) {
    const char *code = problem->kind == PROBLEM_TOO_LONG     ? "context_length_exceeded"
                       : problem->kind == PROBLEM_INVALID    ? "invalid_prompt"
                       : problem->kind == PROBLEM_OVERLOADED ? "rate_limit_exceeded"
                                                             : "server_error";
    writer_format(out, "{\"code\":\"%s\"", code);
    write_member("message", span_of(problem->error.message), out);
    writer_text(out, "}");
}

static void write_usage(const Wire__Done *done, Writer *out) {
    writer_format(
        out,
        "{\"input_tokens\":%d,\"input_tokens_details\":{\"cached_tokens\":%d,\"cache_write_tokens\":0},"
        "\"output_tokens\":%d,\"output_tokens_details\":{\"reasoning_tokens\":%d},\"total_tokens\":%" PRId64
        "}",
        done->prompt_tokens, done->cached_tokens, done->generated_tokens, done->thought_tokens,
        (int64_t)done->prompt_tokens + done->generated_tokens);
}

static bool is_incomplete(const Wire__Done *done) {
    return done->finish == WIRE__FINISH__LENGTH || done->is_cut_short;
}

/* `done` is NULL unless the answer has come to its end. */
static void write_response(Answer *answer, const char *status, const Wire__Done *done) {
    Writer *out = &answer->out;
    writer_format(out,
                  "{\"id\":\"resp_%014" PRIx64
                  "\",\"object\":\"response\",\"created_at\":%lld,\"status\":\"%s\",\"model\":",
                  answer->items.id, answer->items.created, status);
    out->failed |= answer->model_name.failed;
    writer_span(out, buffer_span(&answer->model_name.buffer));
    writer_text(out, ",\"output\":[");
    writer_span(out, buffer_span(&answer->items.closed.buffer));
    writer_format(out, "],\"incomplete_details\":%s,\"error\":",
                  done && is_incomplete(done) ? "{\"reason\":\"max_output_tokens\"}" : "null");
    if (answer->state == ANSWER_FAILED)
        write_error(&answer->problem, out);
    else
        writer_text(out, "null");
    writer_text(out, ",\"usage\":");
    if (done)
        write_usage(done, out);
    else
        writer_text(out, "null");
    writer_text(out, ",\"store\":false,\"previous_response_id\":null,");
    writer_span(out, (Span){answer->notes.repeated.data, answer->notes.repeated.size});
    writer_text(out, "}");
}

static void send_response(Answer *answer, const char *event, const char *status, const Wire__Done *done) {
    writer_text(begin_event(answer, event, ""), ",\"response\":");
    write_response(answer, status, done);
    end_event(answer);
}

static void begin(AnswerChoice *choice) {
    Answer *answer = choice->answer;
    answer->items.id = job_random();
    answer->items.created = time(NULL);
    if (answer->query.stream) {
        send_response(answer, "created", "in_progress", NULL);
        send_response(answer, "in_progress", "in_progress", NULL);
    }
}

static void take_piece(AnswerChoice *choice, const AnswerPiece *piece) {
    items_take(&choice->answer->items, piece, &ITEMS, choice->answer);
}

static void end(Answer *answer) {
    const Wire__Done *done = &answer->choices[0].done;
    bool is_last_whole = answer->items.kind == PIECE_CALL ? !done->is_cut_short : !is_incomplete(done);
    items_close(&answer->items, is_last_whole, &ITEMS, answer);
    const char *status = is_incomplete(done) ? "incomplete" : "completed";
    if (answer->query.stream)
        send_response(answer, status, status, done);
    else
        write_response(answer, status, done);
}

/* Codex counts only events as signs of life, and the API has none for the purpose. These two change nothing
 * that a client has gathered. */
static void keep_alive(Answer *answer) {
    if (answer->items.is_open)
        send_delta(answer, find_type(answer), span_of(""));
    else
        send_response(answer, "in_progress", "in_progress", NULL);
}

static void fail(Answer *answer) {
    if (!answer->model) /* the stream has had nothing but comments */
        writer_text(&answer->model_name, "\"\"");
    send_response(answer, "failed", "failed", NULL);
}

const AnswerFormat RESPONSES_FORMAT = {
    .begin = begin, .piece = take_piece, .end = end, .keep_alive = keep_alive, .fail = fail};
