/* A conversation's outline has its shape, with a numbered mark in place of each text and of each call's
 * arguments. The marks that a template writes show what it would leave out of the real prompt, however it
 * trims, splits or escapes the real words. */
#pragma once

#include "text/chat/conversation.h"

/* What a mark stands for, the gravest loss first. */
typedef enum {
    MARK_ROLE,          /* a later developer message, or one whose role is not among OpenAI's */
    MARK_FUNCTION_CALL, /* OpenAI's older form of a call */
    MARK_SYSTEM,        /* a system message that is not the first message */
    MARK_CALL,
    MARK_RESULT,
    MARK_TEXT,
    MARK_TOOLS,
    MARK_KINDS,
} MarkKind;

/* Starts as {0}. */
typedef struct {
    json_t *variables, *messages; /* as in a Conversation */
    ByteBuffer marks;
} Outline;

typedef struct {
    size_t lost[MARK_KINDS];
    size_t first_message[MARK_KINDS]; /* the index of the first message with such a loss */
    size_t garbled_calls;             /* whose JSON is quoted once more, or has become Python's spelling */
    bool dumps_parts;                 /* a list of parts is written out as a list */
} Losses;

/* Whatever the result, end with outline_free. */
bool outline_make(const Conversation *conversation, Outline *out, Error *err);

void outline_free(Outline *outline);

/* Gives each part in `messages` a key that only a template that dumps whole parts would write. */
bool outline_mark_parts(const json_t *messages, Error *err);

size_t outline_mark_count(const Outline *outline);

/* `text` is what a template made of the outline. */
Losses outline_find_losses(Outline *outline, Span text);
