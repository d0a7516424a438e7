/* What --counts writes: a line of JSON for each piece of work, in the order in which they ran, with the
 * memory that each touched. A line belongs to the thread that runs the work. */
#pragma once

#include "tests/gpusim/device/memory.h"

#include <stdio.h>

enum { SECTOR_BYTES = 32, MOST_SECTORS = 32 };

/* Without this call, the others do nothing. */
void journal_open(FILE *file);

/* A step begins with the first of a row of copies from pinned memory. */
void journal_begin(Call call, bool copies_from_pinned);
void journal_end(void);

/* Where the work may write members of its own, each after a comma. NULL unless a line has begun. */
FILE *journal_line(void);
void journal_add_text(const char *key, const char *text);

/* What a warp asks of an allocation at once. */
typedef struct {
    unsigned count;
    uint64_t sectors[MOST_SECTORS]; /* all different */
    uint32_t wanted[MOST_SECTORS];  /* a bit for each byte */
} SectorRequest;

/* Returns how many of the sectors are beyond the least that their bytes need. */
unsigned journal_request(const Allocation *allocation, const SectorRequest *request, bool writes);

/* For a library's work, whose requests are not known. Each byte counts once. */
void journal_range(const Allocation *allocation, size_t offset, size_t size, bool writes);
