/* The file of --output. Results are added as they end, each with one write, and put in the input's order when
 * all are there. At any moment the file holds whole lines, but for a torn last one. */
#pragma once

#include "cli/batch/stamp.h"

/* Where a request's newest line is. */
typedef struct {
    uint64_t offset;
    uint32_t size; /* with its newline; 0 if there is none */
    bool is_answer;
} ResultPlace;

/* The caller sets the first three, and the rest starts as 0. */
typedef struct {
    const char *path;
    const RequestFile *requests;
    uint32_t options; /* as in a ResultStamp */

    FILE *stream;        /* locked. It is read as a stream, and written through its descriptor */
    ResultPlace *places; /* one for each request */
    uint64_t size;       /* of its whole lines */
    size_t answers;      /* that it had when it was opened */
    uint32_t model;      /* of those, as in a ResultStamp; 0 if there were none */
    double next_sync;
} ResultFile;

/* Makes the file, or takes up one that is this batch's own. Any other is refused and left as it is. Call
 * results_close even on failure. */
bool results_open(ResultFile *file, Error *err);

/* Adds the result of the request at `index`. `line` ends with its newline. */
bool results_add(ResultFile *file, size_t index, Span line, bool is_answer, Error *err);

/* For when every request has a result. A failure leaves the file as it was. */
bool results_sort(ResultFile *file, Error *err);

void results_close(ResultFile *file);

/* The part of results_open that reads `stream`, and fills in the members after it. It writes nothing. */
bool results_scan(ResultFile *file, Error *err);
