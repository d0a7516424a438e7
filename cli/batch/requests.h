/* The lines of --input, and which of the two formats they have. */
#pragma once

#include "text/buffer.h"

typedef struct {
    const char *text;
    int number; /* in the file, from 1 */
} RequestLine;

/* Starts as {0}. */
typedef struct {
    RequestLine *lines; /* those that are not blank */
    size_t count;
    bool is_openai; /* the format of OpenAI's batches, as the first line that is an object shows */
} RequestFile;

/* Cuts `text` up in place, and points into it. OpenAI's format is checked whole, but for the bodies. `name`
 * is for messages. The caller frees `out->lines`, on failure too. */
bool requests_read(Bytes text, const char *name, RequestFile *out, Error *err);
