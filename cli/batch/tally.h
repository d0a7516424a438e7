/* What a batch says on stderr: its failures, its progress and its summary. */
#pragma once

#include "cli/batch/item.h"

/* The caller sets the first five, and the rest starts as 0. */
typedef struct {
    const char *input;  /* its name */
    bool is_shown;      /* the progress and the summary. Failures always are */
    size_t total, kept; /* requests, and those that an earlier run answered */
    double start;       /* on clock_seconds */

    size_t answered, failed;
    uint64_t tokens;
    ErrorKind outcome;
    Error last_failure;
    size_t repeats; /* failures since then that were the same, and were not logged */
} BatchTally;

/* For one that has ended. */
void tally_add(BatchTally *tally, const BatchItem *item);

void tally_show_progress(const BatchTally *tally);

/* `output` is the file to resume from, or NULL. */
void tally_end(BatchTally *tally, const char *output);
