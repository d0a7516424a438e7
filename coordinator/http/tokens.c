#include "coordinator/http/tokens.h"

#include "coordinator/http/limits.h"
#include "text/tokenizer/stream.h"

#include <stdlib.h>

/* How far ahead a token is looked for, where the tokenizer has changed or dropped a part of the text. */
enum { MOST_SKIPPED_BYTES = 8 };

static bool is_full(const Writer *out) {
    return out->buffer.size > HTTP_MAX_ANSWER_BYTES;
}

static bool begins_character(Span text, size_t at) {
    return at >= text.size || ((unsigned char)text.data[at] & 0xc0) != 0x80;
}

size_t tokens_count_characters(Span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += begins_character(text, at);
    return count;
}

/* ---- Ids to text ---- */

void tokens_decode(const Tokenizer *tokenizer, TokenIds ids, bool keep_special, void (*write)(Writer *, Span),
                   Writer *out) {
    Error err;
    TextPiece piece;
    TextStream *stream = text_stream_create(tokenizer, &(StreamOptions){.keep_special = keep_special}, &err);
    bool ok = stream != NULL;
    for (size_t i = 0; ok && i <= ids.count && !is_full(out); i++) {
        ok = i < ids.count ? text_stream_push(stream, ids.ids[i], &piece, &err)
                           : text_stream_flush(stream, &piece, &err);
        if (ok)
            write(out, (Span){piece.text.data, piece.text.size});
    }
    out->failed |= !ok;
    text_stream_free(stream);
}

static bool detokenize(const Query *query, const Tokenizer *tokenizer, int vocabulary, Writer *out,
                       Problem *problem) {
    const ByteBuffer *content = &query->prompts[0].content;
    TokenIds ids = {(int32_t *)content->data, content->size / sizeof(int32_t)};
    if (tokenizer_size(tokenizer) == 0)
        return problem_invalid(problem, NULL, "the model has no tokenizer; add its tokenizer.json");
    for (size_t i = 0; i < ids.count; i++)
        if (ids.ids[i] >= MAX(vocabulary, tokenizer_size(tokenizer)))
            return problem_invalid(problem, "tokens",
                                   "tokens has the id %d, but the model's vocabulary is 0 to %d", ids.ids[i],
                                   vocabulary - 1);
    writer_text(out, "{\"prompt\":\"");
    tokens_decode(tokenizer, ids, query->keep_special, writer_escaped, out);
    writer_text(out, "\"}");
    return true;
}

/* ---- Text to ids ---- */

static void write_ids(TokenIds ids, int max_context, Writer *out) {
    writer_format(out, "{\"count\":%zu,\"max_model_len\":%d,\"token_strs\":null,\"tokens\":[", ids.count,
                  max_context);
    for (size_t i = 0; i < ids.count && !is_full(out); i++)
        writer_format(out, "%s%d", i ? "," : "", ids.ids[i]);
    writer_text(out, "]}");
}

/* The bytes at the start of `rest` that a token stands for. The tokenizer keeps no places, but its tokens
 * spell the text, apart from a space that it puts first and what it normalizes. */
static size_t measure_token(Span token, Span rest) {
    if (span_starts_with(rest, token))
        return token.size;
    if (token.data[0] == ' ' && span_starts_with(rest, span_slice(token, 1, token.size)))
        return token.size - 1;
    const char *found =
        memmem(rest.data, MIN(rest.size, token.size + MOST_SKIPPED_BYTES), token.data, token.size);
    return found ? (size_t)(found - rest.data) + token.size : MIN(token.size, rest.size);
}

/* `frame` is what the model puts around every text, and has no place in it. A token that has a part of a
 * character gets the place of the whole. */
static void write_places(const Tokenizer *tokenizer, Span text, TokenIds ids, TokenIds frame, Writer *out) {
    size_t opening = 0, at = 0;
    while (opening < MIN(frame.count, ids.count) && ids.ids[opening] == frame.ids[opening])
        opening++;
    writer_text(out, "[");
    for (size_t i = 0; i < ids.count && !is_full(out); i++) {
        size_t begin = 0, end = 0;
        if (i >= opening && ids.count - i > frame.count - opening) {
            size_t size =
                measure_token(text_stream_token(tokenizer, ids.ids[i]), span_slice(text, at, text.size));
            for (begin = at; begin > 0 && !begins_character(text, begin);)
                begin--;
            /* A space that the tokenizer put first counts as a part of the character after it. */
            for (end = MIN(at + MAX(size, 1), text.size); !begins_character(text, end);)
                end++;
            at += size;
        }
        writer_format(out, "%s{\"id\":%d,\"text\":", i ? "," : "", ids.ids[i]);
        writer_string(out, span_slice(text, begin, end));
        writer_format(out, ",\"start\":%zu,\"stop\":%zu}", begin, end);
    }
    writer_text(out, "]");
}

static bool tokenize(const Query *query, const TextModel *model, int max_context, Writer *out,
                     Problem *problem) {
    Span text = buffer_span(&query->prompts[0].content);
    EncodeMode mode = query->is_bare ? ENCODE_BARE : ENCODE_PROMPT;
    TurnWishes wishes = {.conversation = text,
                         .mode = (CallMode)query->calling,
                         .may_adapt = query->kind == QUERY_COUNT_TOKENS};
    TokenIds ids = {0}, frame = {0};
    Error *err = &problem->error;
    bool ok = query->prompts[0].kind == CONTENT_MESSAGES
                  ? dialect_encode(model->dialect, &wishes, &ids, err)
                  : tokenizer_encode(model->tokenizer, text.data, text.size, mode, &ids, err) &&
                        tokenizer_encode(model->tokenizer, "", 0, mode, &frame, err);
    if (!ok)
        problem->kind = err->kind == ERROR_INPUT ? PROBLEM_INVALID : PROBLEM_GENERATION;
    else if (query->kind == QUERY_TOKENIZE_INPUTS)
        write_places(model->tokenizer, text, ids, frame, out);
    else if (query->kind == QUERY_COUNT_TOKENS)
        writer_format(out, "{\"input_tokens\":%zu}", ids.count);
    else
        write_ids(ids, max_context, out);
    free(frame.ids);
    free(ids.ids);
    return ok;
}

bool tokens_answer(const Query *query, const TextModel *model, const Wire__Limits *limits, Writer *out,
                   Problem *problem) {
    if (!(query->kind == QUERY_DETOKENIZE
              ? detokenize(query, model->tokenizer, limits->vocabulary, out, problem)
              : tokenize(query, model, limits->max_context, out, problem)))
        return false;
    if (is_full(out))
        return problem_invalid(problem, NULL,
                               "the answer would be larger than the limit of %zu MiB; send less",
                               HTTP_MAX_ANSWER_BYTES / MIB);
    return !out->failed || problem_no_memory(problem);
}
