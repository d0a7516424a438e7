/* Words the answers of /v1/completions and /v1/chat/completions. A choice gathers its text and the lists of
 * its `logprobs`; a stream sends and empties them after each token, and a whole answer once, at the end. */
#include "coordinator/http/answer.h"

#include "coordinator/http/tokens.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <time.h>

enum { TOKENS, TOKEN_LOGPROBS, TOP_LOGPROBS, TEXT_OFFSET }; /* a completion's lists */
enum { CONTENT, THOUGHTS, CALLS }; /* a chat's: its logprobs, and the insides of a string and of a list */

/* The last of a chat's CALLS lacks this, so that its arguments can go on. */
#define CALL_END "\"}}"

static bool is_chat(const Answer *answer) {
    return answer->query.kind == QUERY_CHAT;
}

/* ---- Replies and chunks ---- */

/* Up to the first choice. */
static void write_head(Answer *answer) {
    Writer *head = &answer->head;
    if (head->buffer.size == 0) {
        const char *chat_object = answer->query.stream ? "chat.completion.chunk" : "chat.completion";
        writer_format(head, "%s{\"id\":\"%s-%014" PRIx64 "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
                      answer->query.stream ? "data: " : "", is_chat(answer) ? "chatcmpl" : "cmpl",
                      job_random(), is_chat(answer) ? chat_object : "text_completion", (long long)time(NULL));
        writer_move(head, &answer->model_name);
        writer_text(head, ",\"system_fingerprint\":\"llm-cluster-" LLM_VERSION "\",\"choices\":[");
    }
    answer->out.failed |= head->failed;
    writer_span(&answer->out, buffer_span(&head->buffer));
}

static void write_logprobs(AnswerChoice *choice, Writer *out) {
    static const char *const NAMES[] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    const Answer *answer = choice->answer;
    if (!answer->query.details || (answer->query.stream && choice->lists[0].buffer.size == 0)) {
        writer_text(out, "null");
    } else if (is_chat(answer)) {
        writer_text(out, "{\"content\":[");
        writer_move(out, &choice->lists[CONTENT]);
        writer_text(out, "],\"refusal\":null}");
    } else {
        for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
            writer_format(out, "%s\"%s\":[", i ? "]," : "{", NAMES[i]);
            writer_move(out, &choice->lists[i]);
        }
        writer_text(out, "]}");
    }
}

static bool has_news(const Writer *writer) {
    return writer->buffer.size > 0 || writer->failed;
}

/* Follows another member. Clients read thoughts under one name or the other. */
static void write_thoughts_and_calls(AnswerChoice *choice, Writer *out) {
    Writer *thoughts = &choice->lists[THOUGHTS], *calls = &choice->lists[CALLS];
    if (has_news(thoughts)) {
        writer_text(out, ",\"reasoning\":\"");
        writer_span(out, buffer_span(&thoughts->buffer));
        writer_text(out, "\",\"reasoning_content\":\"");
        writer_move(out, thoughts);
        writer_text(out, "\"");
    }
    if (has_news(calls)) {
        writer_text(out, ",\"tool_calls\":[");
        writer_move(out, calls);
        writer_text(out, CALL_END "]");
    }
}

static void write_message(AnswerChoice *choice, Writer *out) {
    bool is_stream = choice->answer->query.stream;
    if (!is_stream)
        writer_text(out, "\"message\":{\"role\":\"assistant\",\"refusal\":null,");
    else
        writer_text(out, choice->has_begun ? "\"delta\":{" : "\"delta\":{\"role\":\"assistant\",");
    bool has_more = has_news(&choice->lists[CALLS]) || (is_stream && has_news(&choice->lists[THOUGHTS]));
    if (has_more && !has_news(&choice->text)) {
        writer_text(out, "\"content\":null");
    } else {
        writer_text(out, "\"content\":\"");
        writer_move(out, &choice->text);
        writer_text(out, "\"");
    }
    write_thoughts_and_calls(choice, out);
    writer_text(out, "}");
}

/* A call that was cut short must not be run, whatever cut it. */
static const char *finish_reason(const Wire__Done *done) {
    if (done->finish == WIRE__FINISH__LENGTH || done->is_cut_short)
        return "\"length\"";
    return done->calls > 0 ? "\"tool_calls\"" : "\"stop\"";
}

static void write_choice(AnswerChoice *choice, bool is_done) {
    Writer *out = &choice->answer->out;
    writer_format(out, "{\"index\":%d,", choice->index);
    if (is_chat(choice->answer)) {
        write_message(choice, out);
    } else {
        writer_text(out, "\"text\":\"");
        writer_move(out, &choice->text);
        writer_text(out, "\"");
    }
    writer_text(out, ",\"logprobs\":");
    write_logprobs(choice, out);
    if (is_done)
        writer_format(out, ",\"finish_reason\":%s}", finish_reason(&choice->done));
    else
        writer_text(out, ",\"finish_reason\":null}");
}

static void end_chunk(Answer *answer) {
    writer_text(&answer->out, answer->query.end_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
}

static void write_chunk(AnswerChoice *choice, bool is_done) {
    Answer *answer = choice->answer;
    write_head(answer);
    write_choice(choice, is_done);
    end_chunk(answer);
}

static void start_call(AnswerChoice *choice, const AnswerPiece *piece) {
    Writer *calls = &choice->lists[CALLS];
    writer_text(calls, has_news(calls) ? CALL_END ",{" : "{");
    if (choice->answer->query.stream)
        writer_format(calls, "\"index\":%d,", choice->calls++);
    writer_text(calls, "\"id\":");
    writer_string(calls, piece->id);
    writer_text(calls, ",\"type\":\"function\",\"function\":{\"name\":");
    writer_string(calls, piece->text);
    writer_text(calls, ",\"arguments\":\"");
}

/* Clients join all the strings of a streamed call, so only its first chunk has the id and the name. */
static void add_arguments(AnswerChoice *choice, Span text) {
    Writer *calls = &choice->lists[CALLS];
    if (!has_news(calls))
        writer_format(calls, "{\"index\":%d,\"function\":{\"arguments\":\"", choice->calls - 1);
    writer_escaped(calls, text);
}

static void take_piece(AnswerChoice *choice, const AnswerPiece *piece) {
    switch (piece->kind) {
    case PIECE_TEXT: writer_escaped(&choice->text, piece->text); break;
    case PIECE_THOUGHT: writer_escaped(&choice->lists[THOUGHTS], piece->text); break;
    case PIECE_CALL: start_call(choice, piece); break;
    case PIECE_ARGUMENTS: add_arguments(choice, piece->text); break;
    }
}

/* What write_chunk gives for nearly every token of a chat, at a fraction of the cost. */
static void write_usual_chunk(AnswerChoice *choice) {
    Answer *answer = choice->answer;
    write_head(answer);
    writer_text(&answer->out, "{\"index\":0,\"delta\":{\"content\":\"");
    writer_move(&answer->out, &choice->text);
    writer_text(&answer->out, "\"},\"logprobs\":null,\"finish_reason\":null}");
    end_chunk(answer);
}

static void end_token(AnswerChoice *choice) {
    bool has_lists = false;
    for (size_t i = 0; i < COUNT_OF(choice->lists); i++)
        has_lists |= has_news(&choice->lists[i]);
    if (!choice->answer->query.stream || !(has_lists || has_news(&choice->text)))
        return;
    if (is_chat(choice->answer) && choice->index == 0 && !has_lists)
        write_usual_chunk(choice);
    else
        write_chunk(choice, false);
}

static void take_done(AnswerChoice *choice, Span text) {
    (void)text;
    if (choice->answer->query.stream)
        write_chunk(choice, true);
}

/* From after the last choice. A prompt counts once, however many answers it has. */
static void write_usage(Answer *answer) {
    int64_t prompt = 0, cached = 0, completion = 0, thought = 0;
    for (int i = 0; i < answer->choice_count; i++) {
        const Wire__Done *done = &answer->choices[i].done;
        completion += done->generated_tokens;
        thought += done->thought_tokens;
        if (i % answer->query.n == 0) {
            prompt += done->prompt_tokens;
            cached += done->cached_tokens;
        }
    }
    writer_format(&answer->out,
                  "],\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                  ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64 "}",
                  prompt, completion, prompt + completion, cached);
    if (is_chat(answer))
        writer_format(&answer->out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%" PRId64 "}",
                      thought);
    writer_text(&answer->out, "}}");
}

static void end_stream(Answer *answer) {
    if (answer->query.end_usage) {
        write_head(answer);
        write_usage(answer);
        writer_text(&answer->out, "\n\n");
    }
    writer_text(&answer->out, "data: [DONE]\n\n");
}

static void end(Answer *answer) {
    if (answer->query.stream) {
        end_stream(answer);
        return;
    }
    write_head(answer);
    for (int i = 0; i < answer->choice_count; i++) {
        writer_text(&answer->out, i ? "," : "");
        write_choice(&answer->choices[i], true);
    }
    write_usage(answer);
}

/* No two tokens get one name, since names are the keys of a completion's top_logprobs. */
static void write_token_name(const Answer *answer, int32_t id, Writer *out) {
    Span bytes = answer_token_bytes(answer, id);
    if (bytes.size == 0) {
        writer_format(out, "\"token_id:%d\"", id);
    } else if (utf8_valid_size(bytes) == bytes.size) {
        writer_string(out, bytes);
    } else {
        writer_text(out, "\"bytes:");
        for (size_t i = 0; i < bytes.size; i++)
            writer_format(out, "\\\\x%02x", (unsigned char)bytes.data[i]);
        writer_text(out, "\"");
    }
}

/* ---- Chats ---- */

/* Leaves the object open. */
static void write_chat_token(const Answer *answer, int32_t id, float logprob, Writer *out) {
    writer_text(out, "{\"token\":");
    write_token_name(answer, id, out);
    writer_text(out, ",\"logprob\":");
    writer_logprob(out, logprob);
    writer_text(out, ",\"bytes\":[");
    Span bytes = answer_token_bytes(answer, id);
    for (size_t i = 0; i < bytes.size; i++)
        writer_format(out, "%s%d", i ? "," : "", (unsigned char)bytes.data[i]);
    writer_text(out, "]");
}

static void begin_chat(AnswerChoice *choice) {
    if (choice->answer->query.stream)
        write_chunk(choice, false); /* gives the role */
}

static void take_chat_token(AnswerChoice *choice, const Wire__Token *token, Span text) {
    (void)text;
    Writer *list = &choice->lists[CONTENT];
    if (choice->answer->query.details) {
        writer_item(list);
        write_chat_token(choice->answer, token->id, token->logprob, list);
        writer_text(list, ",\"top_logprobs\":[");
        for (size_t i = 0; i < token->n_top_ids; i++) {
            writer_text(list, i ? "," : "");
            write_chat_token(choice->answer, token->top_ids[i], token->top_logprobs[i], list);
            writer_text(list, "}");
        }
        writer_text(list, "]}");
    }
    end_token(choice);
}

const AnswerFormat OPENAI_CHAT_FORMAT = {
    .begin = begin_chat, .piece = take_piece, .token = take_chat_token, .done = take_done, .end = end};

/* ---- Completions ---- */

static void write_alternative(const Answer *answer, int32_t id, float logprob, bool is_first, Writer *out) {
    writer_text(out, is_first ? "{" : ",");
    write_token_name(answer, id, out);
    writer_text(out, ":");
    writer_logprob(out, logprob);
}

/* `scores` is NULL for a prompt's first token, which has none. */
static void list_token(AnswerChoice *choice, int32_t id, const Wire__Token *scores) {
    Writer *lists = choice->lists;
    for (size_t i = 0; i < COUNT_OF(choice->lists); i++)
        writer_item(&lists[i]);
    write_token_name(choice->answer, id, &lists[TOKENS]);
    writer_format(&lists[TEXT_OFFSET], "%zu", choice->characters);
    if (!scores) {
        writer_text(&lists[TOKEN_LOGPROBS], "null");
        writer_text(&lists[TOP_LOGPROBS], "null");
        return;
    }
    writer_logprob(&lists[TOKEN_LOGPROBS], scores->logprob);
    bool is_listed = false;
    for (size_t i = 0; i < scores->n_top_ids; i++) {
        write_alternative(choice->answer, scores->top_ids[i], scores->top_logprobs[i], i == 0,
                          &lists[TOP_LOGPROBS]);
        is_listed |= scores->top_ids[i] == id;
    }
    if (!is_listed)
        write_alternative(choice->answer, id, scores->logprob, scores->n_top_ids == 0, &lists[TOP_LOGPROBS]);
    writer_text(&lists[TOP_LOGPROBS], "}");
}

/* Finds where a prompt's token ends in the text that is echoed, of which `unplaced` is the rest. The text
 * may lack a special token, and the space that a tokenizer puts first. */
static void place_prompt_token(AnswerChoice *choice, int32_t id) {
    Span bytes = answer_token_bytes(choice->answer, id), *rest = &choice->unplaced;
    size_t size = bytes.size;
    if (!span_starts_with(*rest, bytes))
        size = tokenizer_is_special(choice->answer->model->tokenizer, id) ? 0 : size - (bytes.data[0] == ' ');
    size = MIN(size, rest->size);
    choice->characters += tokens_count_characters(span_slice(*rest, 0, size));
    *rest = span_slice(*rest, size, rest->size);
}

static void begin_completion(AnswerChoice *choice) {
    choice->unplaced = span_of("");
    if (!choice->answer->query.echo)
        return;
    const QueryPrompt *prompt = answer_prompt(choice);
    bool is_ids = prompt->kind == CONTENT_IDS;
    if (is_ids)
        tokens_decode(choice->answer->model->tokenizer, choice->job->prompt,
                      choice->answer->query.keep_special, writer_span, &choice->held);
    choice->unplaced = buffer_span(is_ids ? &choice->held.buffer : &prompt->content);
    choice->text.failed |= choice->held.failed;
    writer_escaped(&choice->text, choice->unplaced);
    if (choice->answer->query.details) {
        list_token(choice, choice->job->prompt.ids[0], NULL);
        place_prompt_token(choice, choice->job->prompt.ids[0]);
    }
}

static void take_prompt_token(AnswerChoice *choice, const Wire__Token *token) {
    list_token(choice, token->id, token);
    place_prompt_token(choice, token->id);
}

static void take_completion_token(AnswerChoice *choice, const Wire__Token *token, Span text) {
    (void)text;
    const Answer *answer = choice->answer;
    if (answer->query.details) {
        choice->characters += tokens_count_characters(choice->unplaced);
        choice->unplaced.size = 0;
        list_token(choice, token->id, token);
        if (answer->query.keep_special || !tokenizer_is_special(answer->model->tokenizer, token->id))
            choice->characters += tokens_count_characters(answer_token_bytes(answer, token->id));
    }
    end_token(choice);
}

const AnswerFormat OPENAI_COMPLETION_FORMAT = {.begin = begin_completion,
                                               .prompt_token = take_prompt_token,
                                               .piece = take_piece,
                                               .token = take_completion_token,
                                               .done = take_done,
                                               .end = end};
