#include "tests/unit/speaker.h"

#include "common/file.h"
#include "common/random.h"
#include "text/template/characters.h"
#include "text/tokenizer/fields.h"

#include <stdio.h>
#include <stdlib.h>

static Error err;

static void must(bool ok) {
    if (ok)
        return;
    fprintf(stderr, "the speaker failed: %s\n", err.message);
    abort();
}

static char *write_tokenizer(const char *marks, MarkSpelling spelling) {
    json_t *json = json_read_object(FIXTURES "/tokenizers/gpt2/tokenizer.json", MIB, &err);
    must(json);
    json_int_t id = (json_int_t)json_object_size(json_member(json_member(json, "model"), "vocab"));
    for (size_t size; spelling != MARKS_PLAIN && *marks; marks += size + (marks[size] == ' ')) {
        size = strcspn(marks, " ");
        json_array_append_new(json_member(json, "added_tokens"),
                              json_pack("{sI ss% sb sb}", "id", id++, "content", marks, size, "special",
                                        spelling == MARKS_SPECIAL, "normalized", false));
    }
    char *text = json_dumps(json, 0);
    json_decref(json);
    must(text);
    return text;
}

Speaker speaker_open(const char *template, const char *marks, MarkSpelling spelling, const char *format) {
    Speaker speaker = {0};
    TextFiles files = {0};
    char *tokenizer = write_tokenizer(marks, spelling);
    must(text_files_add(&files, "tokenizer.json", tokenizer, strlen(tokenizer), &err) &&
         (!template || text_files_add(&files, "chat_template.jinja", template, strlen(template), &err)));
    must((speaker.tokenizer = tokenizer_create(&files, &err)));
    must((speaker.chat = chat_create(speaker.tokenizer, &files, &err)));
    must((speaker.dialect = dialect_create(speaker.tokenizer, speaker.chat, format, &err)));
    free(tokenizer);
    text_files_free(&files);
    return speaker;
}

/* The family at `index`, or else the first with that name. */
static Speaker open_family(size_t index, const char *name, MarkSpelling spelling) {
    Bytes table, frame;
    must(file_read(FIXTURES "/calls/formats.txt", MIB, &table, &err) &&
         file_read(FIXTURES "/calls/frame.jinja", MIB, &frame, &err));
    Span rest = {table.data, table.size}, family, marks, calls;
    do {
        must(rest.size > 0);
        family = characters_take_line(&rest);
        marks = characters_take_line(&rest);
        calls = characters_take_line(&rest);
    } while (index-- > 0 && !span_is(family, name));
    ByteBuffer template = {0}, all_marks = {0};
    must(buffer_append(&template, span_of("{# <think> #}"), &err) &&
         buffer_append_replacing(&template, (Span){frame.data, frame.size}, span_of("CALLS"), calls, &err) &&
         buffer_append(&all_marks, span_of("<think> </think> "), &err) &&
         buffer_append(&all_marks, marks, &err));
    Speaker speaker = speaker_open(template.data, all_marks.data, spelling, NULL);
    snprintf(speaker.family, sizeof speaker.family, "%.*s", (int)family.size, family.data);
    free(template.data);
    free(all_marks.data);
    free(table.data);
    free(frame.data);
    return speaker;
}

Speaker speaker_open_family(size_t index, MarkSpelling spelling) {
    return open_family(index, "", spelling);
}

Speaker speaker_open_named(const char *family, MarkSpelling spelling) {
    return open_family(SIZE_MAX, family, spelling);
}

void speaker_close(Speaker *speaker) {
    dialect_free(speaker->dialect);
    chat_free(speaker->chat);
    tokenizer_free(speaker->tokenizer);
}

TokenIds speaker_encode(const Speaker *speaker, Span text) {
    TokenIds ids;
    must(tokenizer_encode(speaker->tokenizer, text.data, text.size, ENCODE_BARE, &ids, &err));
    return ids;
}

Turn *speaker_turn(const Speaker *speaker, const TurnWishes *wishes) {
    TokenIds prompt;
    must(dialect_encode(speaker->dialect, wishes, &prompt, &err));
    Turn *turn = turn_create(speaker->dialect, wishes, prompt, &err);
    must(turn);
    free(prompt.ids);
    return turn;
}

static void take_piece(void *context, const AnswerPiece *piece) {
    static const char *const LABELS[] = {"«text»", "«thought»", "«call»", "«arguments»"};
    Heard *heard = context;
    error_set(&err, ERROR_RUNTIME, "a piece is empty, or is not whole UTF-8");
    must(piece->text.size > 0 && utf8_valid_size(piece->text) == piece->text.size);
    if (heard->pieces.size == 0 || piece->kind != heard->kind || piece->kind == PIECE_CALL)
        must(buffer_append(&heard->pieces, span_of(LABELS[piece->kind]), &err));
    must(buffer_append(&heard->pieces, piece->text, &err));
    if (piece->kind == PIECE_CALL)
        must(buffer_append(&heard->ids, piece->id, &err) && buffer_append(&heard->ids, span_of(" "), &err));
    heard->kind = piece->kind;
}

/* How much of the text that is waiting to hand over: all, none, or some whole characters. */
static size_t choose_size(Span waiting, Delivery delivery, size_t step) {
    uint64_t number = random_mix(delivery.seed, step);
    if (delivery.seed == 0)
        return waiting.size;
    if (number % (delivery.seed % 16 + 1) > 0)
        return 0;
    return utf8_valid_size(span_slice(waiting, 0, (number >> 32) % (waiting.size + 1)));
}

Heard speaker_hear(const Speaker *speaker, const Turn *turn, TokenIds answer, Delivery delivery) {
    Heard heard = {0};
    Bytes stop = {(char *)delivery.stop, delivery.stop ? strlen(delivery.stop) : 0};
    StreamOptions options = {
        .stops = &stop, .stop_count = stop.size > 0, .keep_special = delivery.keeps_special};
    TextStream *stream = text_stream_create(speaker->tokenizer, &options, &err);
    TurnParser *parser = turn_parser_create(turn, 7, (PieceSink){take_piece, &heard}, &err);
    must(stream && parser && buffer_append(&heard.pieces, span_of(""), &err));
    ByteBuffer text = {0};
    TextPiece piece = {0};
    size_t given = 0;
    for (size_t i = 0; i < answer.count && !piece.stopped; i++) {
        must(text_stream_push(stream, answer.ids[i], &piece, &err) &&
             buffer_append(&text, (Span){piece.text.data, piece.text.size}, &err));
        Span waiting = span_from(buffer_span(&text), given);
        waiting.size = choose_size(waiting, delivery, i);
        must(turn_parser_push(parser, answer.ids[i], waiting, &err));
        given += waiting.size;
    }
    heard.size_before_end = heard.pieces.size;
    must(text_stream_flush(stream, &piece, &err) &&
         buffer_append(&text, (Span){piece.text.data, piece.text.size}, &err) &&
         turn_parser_finish(parser, span_from(buffer_span(&text), given), !delivery.is_cut, &heard.summary,
                            &err));
    free(text.data);
    turn_parser_free(parser);
    text_stream_free(stream);
    return heard;
}

Span heard_arguments(const Heard *heard, int index) {
    Span rest = buffer_span(&heard->pieces), label = span_of("«arguments»");
    for (int i = 0; i <= index; i++) {
        size_t at = characters_find(rest, label, 0);
        rest = span_from(rest, at == SIZE_MAX ? rest.size : at + label.size);
    }
    return span_slice(
        rest, 0,
        MIN(MIN(characters_find(rest, span_of("«call»"), 0), characters_find(rest, span_of("«text»"), 0)),
            MIN(characters_find(rest, span_of("«thought»"), 0), rest.size)));
}

void heard_free(Heard *heard) {
    free(heard->pieces.data);
    free(heard->ids.data);
}
