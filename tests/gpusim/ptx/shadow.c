#include "tests/gpusim/ptx/shadow.h"

#include "tests/gpusim/heap.h"

#include <string.h>
#include <sys/mman.h>

enum { CHUNK_RECORDS = 1 << 18 };

void shadow_begin(Shadow *shadow) {
    shadow->era = shadow->era % UINT32_MAX + 1;
    shadow->used = 0;
}

static ShadowRecord *take_records(Shadow *shadow, size_t count) {
    if (shadow->used % CHUNK_RECORDS + count > CHUNK_RECORDS)
        shadow->used = ROUND_UP(shadow->used, CHUNK_RECORDS);
    size_t first = shadow->used;
    if (first / CHUNK_RECORDS == shadow->chunk_count) {
        ShadowRecord *chunk = heap_map(CHUNK_RECORDS * sizeof *chunk, PROT_READ | PROT_WRITE);
        if (shadow->chunk_count > 0)
            heap_expect_dense(chunk, CHUNK_RECORDS * sizeof *chunk);
        APPEND(shadow->chunks, shadow->chunk_count, chunk);
    }
    shadow->used += count;
    return shadow->chunks[first / CHUNK_RECORDS] + first % CHUNK_RECORDS;
}

void shadow_refine(Shadow *shadow, ShadowPage *page, unsigned grain) {
    size_t count = SHADOW_PAGE_BYTES >> grain;
    ShadowRecord *records = take_records(shadow, count);
    if (page->era != shadow->era)
        memset(records, 0, count * sizeof *records);
    else
        for (size_t i = 0; i < count; i++)
            records[i] = page->records[i >> (page->grain - grain)];
    *page = (ShadowPage){records, shadow->era, grain};
}

ShadowPage *shadow_pages(Allocation *allocation) {
    if (!allocation->shadow) {
        allocation->shadow_size = CEIL_DIV(allocation->size, SHADOW_PAGE_BYTES) * sizeof(ShadowPage);
        allocation->shadow = heap_reserve(allocation->shadow_size);
    }
    return allocation->shadow;
}
