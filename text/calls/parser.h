/* Sorts an answer, as it arrives, into text, thoughts and tool calls. A whole answer is the same pieces
 * joined, and what they join to does not depend on where the text was cut into tokens.
 *
 * It reads what a text stream gives out (text/tokenizer/stream.h), so stop strings have had their turn. Text
 * that may yet become a mark is held back. */
#pragma once

#include "text/calls/calls.h"
#include "text/calls/piece.h"

typedef struct {
    int calls;
    bool is_cut_short;  /* inside a call */
    int thought_tokens; /* with their marks, whether or not thoughts are separated */
} TurnSummary;

typedef struct TurnParser TurnParser;

/* `turn` must outlive the result. Calls' ids follow from `id_key` and their place, so that a request with a
 * seed can be repeated whole. */
TurnParser *turn_parser_create(const Turn *turn, uint64_t id_key, PieceSink sink, Error *err);

/* Accepts NULL. */
void turn_parser_free(TurnParser *parser);

/* Takes a token, and the text that the stream gave out on taking it. A special token that is a mark acts
 * after that text. These two fail only when memory runs out. */
bool turn_parser_push(TurnParser *parser, int32_t token, Span text, Error *err);

/* Takes the stream's last text, and gives out all that was held back. `is_natural` says that the model ended
 * the answer itself. */
bool turn_parser_finish(TurnParser *parser, Span text, bool is_natural, TurnSummary *out, Error *err);
