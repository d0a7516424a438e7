#include "coordinator/pieces.h"

#include "text/calls/parser.h"

#include <stdlib.h>

_Static_assert((int)PIECE_TEXT == WIRE__PIECE__KIND__TEXT &&
                   (int)PIECE_THOUGHT == WIRE__PIECE__KIND__THOUGHT &&
                   (int)PIECE_CALL == WIRE__PIECE__KIND__CALL &&
                   (int)PIECE_ARGUMENTS == WIRE__PIECE__KIND__ARGUMENTS,
               "same values");

/* The buffers hold one event. They move as they grow, so its pieces have only sizes until it is whole. */
struct PieceMaker {
    TurnParser *parser;
    ByteBuffer pieces, pointers; /* arrays of Wire__Piece, and of pointers to them */
    ByteBuffer bytes;            /* each piece's text, and then its id */
    ByteBuffer text;
    bool failed;
};

static void append(PieceMaker *maker, ByteBuffer *buffer, const void *data, size_t size) {
    Error err;
    maker->failed |= size > 0 && !buffer_append(buffer, (Span){data, size}, &err);
}

static void take(void *context, const AnswerPiece *given) {
    PieceMaker *maker = context;
    Wire__Piece piece = WIRE__PIECE__INIT;
    piece.kind = (Wire__Piece__Kind)given->kind;
    piece.text.len = given->text.size;
    piece.has_id = given->kind == PIECE_CALL;
    piece.id.len = piece.has_id ? given->id.size : 0;
    append(maker, &maker->pieces, &piece, sizeof piece);
    append(maker, &maker->bytes, given->text.data, piece.text.len);
    append(maker, &maker->bytes, given->id.data, piece.id.len);
    if (given->kind == PIECE_TEXT)
        append(maker, &maker->text, given->text.data, given->text.size);
}

PieceMaker *pieces_create(const Turn *turn, uint64_t id_key, Error *err) {
    PieceMaker *maker = calloc(1, sizeof *maker);
    if (!maker) {
        error_no_memory(err);
        return NULL;
    }
    maker->parser = turn_parser_create(turn, id_key, (PieceSink){take, maker}, err);
    if (maker->parser)
        return maker;
    free(maker);
    return NULL;
}

void pieces_free(PieceMaker *maker) {
    if (!maker)
        return;
    turn_parser_free(maker->parser);
    free(maker->pieces.data);
    free(maker->pointers.data);
    free(maker->bytes.data);
    free(maker->text.data);
    free(maker);
}

static bool finish(PieceMaker *maker, Span text, Wire__Done *done, Error *err) {
    TurnSummary summary;
    if (!turn_parser_finish(maker->parser, text, done->finish == WIRE__FINISH__EOS_TOKEN, &summary, err))
        return false;
    done->has_calls = done->has_is_cut_short = done->has_thought_tokens = true;
    done->calls = summary.calls;
    done->is_cut_short = summary.is_cut_short;
    done->thought_tokens = summary.thought_tokens;
    return true;
}

static void hand_over(PieceMaker *maker, Wire__Event *event) {
    event->n_pieces = maker->pieces.size / sizeof(Wire__Piece);
    uint8_t *next = (uint8_t *)maker->bytes.data;
    for (size_t i = 0; i < event->n_pieces; i++) {
        Wire__Piece *piece = (Wire__Piece *)maker->pieces.data + i;
        piece->text.data = next;
        piece->id.data = next + piece->text.len;
        next = piece->id.data + piece->id.len;
        append(maker, &maker->pointers, &piece, sizeof(Wire__Piece *));
    }
    event->pieces = (Wire__Piece **)maker->pointers.data;
    event->has_text = maker->text.size > 0;
    event->text = (ProtobufCBinaryData){maker->text.size, (uint8_t *)maker->text.data};
}

bool pieces_sort(PieceMaker *maker, Wire__Event *event, Error *err) {
    maker->pieces.size = maker->pointers.size = maker->bytes.size = maker->text.size = 0;
    Span text = event->text.len ? (Span){(const char *)event->text.data, event->text.len} : span_of("");
    if (!(event->kind_case == WIRE__EVENT__KIND_DONE
              ? finish(maker, text, event->done, err)
              : turn_parser_push(maker->parser, event->token->id, text, err)))
        return false;
    if (!maker->failed)
        hand_over(maker, event);
    return !maker->failed || error_no_memory(err);
}
