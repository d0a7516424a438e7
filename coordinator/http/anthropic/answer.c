/* Words the answers of /v1/messages. */
#include "coordinator/http/answer.h"

#include <inttypes.h>

/* Clients pass over an event that has no name before its data. */
static Writer *begin_event(Answer *answer, const char *type) {
    writer_format(&answer->out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
    return &answer->out;
}

static void end_event(Answer *answer) {
    writer_text(&answer->out, "}\n\n");
}

/* ---- Blocks ---- */

/* Nothing checks a signature, but clients send a thought back only if it has one. */
static void write_signature(const Answer *answer, Writer *out) {
    writer_format(out, "\"signature\":\"%016" PRIx64 "\"", answer->items.id);
}

/* The open block with `text` in it, which for a call is a JSON object. */
static void write_block(const Answer *answer, Span text, Writer *out) {
    const AnswerItems *items = &answer->items;
    if (items->kind == PIECE_CALL) {
        writer_text(out, "{\"type\":\"tool_use\",\"id\":");
        writer_string(out, buffer_span(&items->call_id.buffer));
        writer_text(out, ",\"name\":");
        writer_string(out, buffer_span(&items->name.buffer));
        writer_text(out, ",\"input\":");
        writer_span(out, text.size > 0 ? text : span_of("{}"));
    } else if (items->kind == PIECE_THOUGHT) {
        writer_text(out, "{\"type\":\"thinking\",\"thinking\":");
        writer_string(out, text);
        writer_text(out, ",");
        if (answer->query.stream)
            writer_text(out, "\"signature\":\"\"");
        else
            write_signature(answer, out);
    } else {
        writer_text(out, "{\"type\":\"text\",\"text\":");
        writer_string(out, text);
    }
    writer_text(out, "}");
}

static void open_block(void *context) {
    Answer *answer = context;
    if (!answer->query.stream)
        return;
    Writer *out = begin_event(answer, "content_block_start");
    writer_format(out, ",\"index\":%d,\"content_block\":", answer->items.count);
    write_block(answer, span_of(""), out);
    end_event(answer);
}

/* Up to the delta's value. */
static Writer *begin_delta(Answer *answer, const char *type) {
    Writer *out = begin_event(answer, "content_block_delta");
    writer_format(out, ",\"index\":%d,\"delta\":{\"type\":\"%s_delta\",", answer->items.count, type);
    return out;
}

static void extend_block(void *context, Span text) {
    static const struct {
        const char *type, *key;
    } DELTAS[] = {[PIECE_TEXT] = {"text", "text"},
                  [PIECE_THOUGHT] = {"thinking", "thinking"},
                  [PIECE_CALL] = {"input_json", "partial_json"}};
    Answer *answer = context;
    if (!answer->query.stream)
        return;
    Writer *out = begin_delta(answer, DELTAS[answer->items.kind].type);
    writer_format(out, "\"%s\":", DELTAS[answer->items.kind].key);
    writer_string(out, text);
    writer_text(out, "}");
    end_event(answer);
}

static void close_block(void *context, bool is_whole) {
    Answer *answer = context;
    AnswerItems *items = &answer->items;
    if (!answer->query.stream) {
        bool is_broken_json = items->kind == PIECE_CALL && !is_whole;
        writer_item(&items->closed);
        write_block(answer, is_broken_json ? span_of("") : buffer_span(&items->text.buffer), &items->closed);
        return;
    }
    if (items->kind == PIECE_THOUGHT) {
        write_signature(answer, begin_delta(answer, "signature"));
        writer_text(&answer->out, "}");
        end_event(answer);
    }
    writer_format(begin_event(answer, "content_block_stop"), ",\"index\":%d", items->count);
    end_event(answer);
}

static const ItemWording BLOCKS = {open_block, extend_block, close_block};

/* ---- The message ---- */

/* Up to the end of its content. */
static void write_head(Answer *answer) {
    Writer *out = &answer->out;
    writer_format(out,
                  "{\"id\":\"msg_%014" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\",\"model\":",
                  answer->items.id);
    writer_move(out, &answer->model_name);
    writer_text(out, ",\"content\":[");
    writer_move(out, &answer->items.closed);
    writer_text(out, "],");
}

/* Here the cached tokens are not among the input's. */
static void write_usage(const Wire__Done *done, Writer *out) {
    writer_format(
        out,
        ",\"usage\":{\"input_tokens\":%d,\"cache_creation_input_tokens\":0,\"cache_read_input_tokens\":%d,"
        "\"output_tokens\":%d,\"output_tokens_details\":{\"thinking_tokens\":%d}}",
        done->prompt_tokens - done->cached_tokens, done->cached_tokens, done->generated_tokens,
        done->thought_tokens);
}

/* An agent runs the calls of a "tool_use", so a call that is cut short never gets that. */
static const char *name_stop(const AnswerChoice *choice) {
    const Wire__Done *done = &choice->done;
    if (done->finish == WIRE__FINISH__LENGTH)
        return done->fills_context ? "model_context_window_exceeded" : "max_tokens";
    if (choice->stop.buffer.size > 0)
        return "stop_sequence";
    if (done->is_cut_short)
        return "max_tokens";
    return done->calls > 0 ? "tool_use" : "end_turn";
}

static void write_stop(AnswerChoice *choice, Writer *out) {
    writer_format(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", name_stop(choice));
    if (choice->stop.buffer.size == 0)
        writer_text(out, "null");
    writer_move(out, &choice->stop);
}

static void begin(AnswerChoice *choice) {
    Answer *answer = choice->answer;
    answer->items.id = job_random();
    if (!answer->query.stream)
        return;
    Writer *out = begin_event(answer, "message_start");
    writer_text(out, ",\"message\":");
    write_head(answer);
    writer_text(out, "\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(&(Wire__Done){.prompt_tokens = choice->prompt_tokens, .cached_tokens = choice->cached_tokens},
                out);
    writer_text(out, "}");
    end_event(answer);
}

static void take_piece(AnswerChoice *choice, const AnswerPiece *piece) {
    items_take(&choice->answer->items, piece, &BLOCKS, choice->answer);
}

static void end(Answer *answer) {
    AnswerChoice *choice = &answer->choices[0];
    Writer *out = &answer->out;
    items_close(&answer->items, !choice->done.is_cut_short, &BLOCKS, answer);
    if (!answer->query.stream) {
        write_head(answer);
        write_stop(choice, out);
        write_usage(&choice->done, out);
        writer_text(out, "}");
        return;
    }
    writer_text(begin_event(answer, "message_delta"), ",\"delta\":{");
    write_stop(choice, out);
    writer_text(out, "}");
    write_usage(&choice->done, out);
    end_event(answer);
    begin_event(answer, "message_stop");
    end_event(answer);
}

static void keep_alive(Answer *answer) {
    begin_event(answer, "ping");
    end_event(answer);
}

static void fail(Answer *answer) {
    writer_text(&answer->out, "event: error\ndata: ");
    problem_write(&answer->problem, API_ANTHROPIC, &answer->out);
    writer_text(&answer->out, "\n\n");
}

const AnswerFormat ANTHROPIC_FORMAT = {
    .begin = begin, .piece = take_piece, .end = end, .keep_alive = keep_alive, .fail = fail};
