/* Groups an answer's pieces into what Responses calls items and Messages calls blocks: a stretch of text, a
 * stretch of thought, or a call with its arguments. One is open at a time. */
#pragma once

#include "coordinator/http/writer.h"
#include "text/calls/parser.h"

/* Starts as {0}. */
typedef struct {
    uint64_t id; /* of the whole answer */
    long long created;
    int events;    /* sent so far */
    int count;     /* of those that are closed, and so the index of the open one */
    Writer closed; /* those, as the inside of a JSON list */

    bool is_open;
    PieceKind kind;       /* never PIECE_ARGUMENTS */
    Writer text;          /* so far, as the model wrote it; for a call, its arguments */
    Writer name, call_id; /* of a call */
} AnswerItems;

/* How an API words them. `close` is to add the item to `closed`, if the API needs it there. */
typedef struct {
    void (*open)(void *context);
    void (*extend)(void *context, Span text);
    void (*close)(void *context, bool is_whole);
} ItemWording;

void items_take(AnswerItems *items, const AnswerPiece *piece, const ItemWording *wording, void *context);

/* Closes the open one, if any. `is_whole` says that it was not cut short. */
void items_close(AnswerItems *items, bool is_whole, const ItemWording *wording, void *context);

/* Whether memory has run out. */
bool items_failed(const AnswerItems *items);

size_t items_bytes(const AnswerItems *items);
void items_free(AnswerItems *items);
