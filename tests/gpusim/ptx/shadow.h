/* Room for what races.c knows of some memory. Bytes that have only been touched together share one record,
 * and all records are forgotten at once, so the cost follows what one launch or one block touches. */
#pragma once

#include "tests/gpusim/ptx/warp.h"

enum { SHADOW_PAGE_BYTES = 256 };

typedef uint64_t Stamp;

typedef struct {
    Stamp written, read, updated; /* 0 if never */
} ShadowRecord;

typedef struct {
    ShadowRecord *records; /* one for every 1 << `grain` bytes */
    uint32_t era, grain;
} ShadowPage;

/* Where the records of any number of pages come from. Begin it before use. */
typedef struct {
    uint32_t era;          /* never 0, which is that of a page with no records */
    ShadowRecord **chunks; /* never freed */
    size_t chunk_count, used;
} Shadow;

/* Forgets every record. */
void shadow_begin(Shadow *shadow);

/* Gives the page records for `grain` or a finer one. Those that it had are no longer its own. */
void shadow_refine(Shadow *shadow, ShadowPage *page, unsigned grain);

/* The pages of an allocation, which it owns. */
ShadowPage *shadow_pages(Allocation *allocation);
