/* What an answer is sorted into. */
#pragma once

#include "text/buffer.h"

typedef enum {
    PIECE_TEXT,
    PIECE_THOUGHT,
    PIECE_CALL,      /* a call begins, and the one before it is over. `text` is the tool's whole name */
    PIECE_ARGUMENTS, /* more of the newest call's. Those of a finished call join to a JSON object */
} PieceKind;

typedef struct {
    PieceKind kind;
    Span text; /* whole UTF-8, and not empty */
    Span id;   /* PIECE_CALL: in a form that the model's template takes back */
} AnswerPiece;

typedef struct {
    void (*take)(void *context, const AnswerPiece *piece); /* the piece lasts only for the call */
    void *context;
} PieceSink;
