/* The parser's state machine, which reads text with codes (text/calls/pattern.h). It moves only on a match
 * that more text cannot change, so the cuts in the text decide when a piece is given, and never what it
 * holds. */
#pragma once

#include "text/calls/arguments.h"
#include "text/calls/piece.h"
#include "text/calls/settled.h"

typedef enum {
    SORTING_START, /* before any text of the answer, or of one of its messages */
    SORTING_THOUGHT,
    SORTING_TEXT,
    SORTING_ARGUMENTS,
    SORTING_LATE_NAME,
    SORTING_TAIL,
    SORTING_AFTER_CALL,
} SorterState;

/* Ends with sorter_free. */
typedef struct {
    const Turn *turn;
    PieceSink sink;
    uint64_t id_key;
    SorterState state;
    int calls, thoughts; /* that have begun */
    bool is_cut_short;

    Tape input; /* not yet decided */
    MatchCursor cursor;
    bool is_last, is_natural; /* no more input will come, and the model has ended it */
    bool is_at_line;

    Tape piece; /* not yet given */
    PieceKind kind;
    Tape blanks;      /* white space that a mark may yet claim */
    bool is_trimming; /* nothing but white space has come since a mark */

    const CallShape *shape;
    ArgumentReader arguments;
    Tape early, source; /* while a call's name is still to come: its arguments, and all its text */
} Sorter;

void sorter_begin(Sorter *sorter, const Turn *turn, uint64_t id_key, PieceSink sink);

void sorter_free(Sorter *sorter);

/* `text` is whole characters and codes. These fail only when memory runs out. */
bool sorter_take(Sorter *sorter, Span text, Error *err);
bool sorter_finish(Sorter *sorter, bool is_natural, Error *err);
