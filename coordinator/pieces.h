/* Sorts the text of an answer's events into pieces: text, thoughts and tool calls. */
#pragma once

#include "proto/wire.h"
#include "text/calls/calls.h"

typedef struct PieceMaker PieceMaker;

/* As turn_parser_create. */
PieceMaker *pieces_create(const Turn *turn, uint64_t id_key, Error *err);

/* Accepts NULL. */
void pieces_free(PieceMaker *maker);

/* Takes an answer's next Token or its Done. Gives it its pieces, leaves in its text only what is neither
 * thought nor call, and completes a Done. What the event then points to lasts until the next call. Fails only
 * when memory runs out. */
bool pieces_sort(PieceMaker *maker, Wire__Event *event, Error *err);
