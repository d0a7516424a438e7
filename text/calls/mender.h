/* Copies one object or array as it arrives, and makes valid JSON of it. What is JSON already stays as it is,
 * byte for byte. It also reads bare keys, raw strings, and Python's quotes and words. */
#pragma once

#include "text/calls/tape.h"

typedef enum { EXPECT_VALUE, EXPECT_KEY, EXPECT_COLON, EXPECT_COMMA } MenderExpects;

/* Starts as {0}, and ends with mender_free. */
typedef struct {
    Tape closers; /* the bracket that ends each open value */
    Tape gap;     /* white space and a comma, which are written only if a value follows */
    Tape word;    /* an unfinished bare word, or an unfinished escape in a string */
    MenderExpects expects;
    char quote; /* that which ends the string that is open, or 0 */
    bool has_comma, is_done, has_mended;
} Mender;

/* Readies it for another value. */
void mender_reset(Mender *mender);

void mender_free(Mender *mender);

/* The first byte must be a bracket. */
void mender_push(Mender *mender, char byte, Tape *out);

/* Begins or ends a string in which no byte has a meaning. */
void mender_push_raw_quote(Mender *mender, Tape *out);

/* Closes whatever is open. */
void mender_finish(Mender *mender, Tape *out);

/* JSON's spelling of a number, a boolean or a null, and its bit of text/calls/tools.h in `*type`. Empty for
 * any other word. */
Span mender_read_word(Span word, unsigned *type);

/* Appends `text` as the inside of a JSON string. */
void mender_escape(Span text, Tape *out);
