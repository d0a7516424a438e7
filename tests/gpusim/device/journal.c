#include "tests/gpusim/device/journal.h"

#include "tests/gpusim/heap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Reads, or writes. */
typedef struct {
    uint64_t requested, distinct; /* bytes */
    uint32_t *seen;               /* a bit for each byte; NULL until one is touched */
} Direction;

typedef struct {
    const Allocation *allocation;
    Direction ways[2];
    uint64_t uncoalesced;
} Traffic;

typedef struct {
    FILE *file;
    char *text;
    size_t length;
    bool is_plain; /* a copy or a fill, which touches no byte twice */
    Traffic *traffic;
    size_t traffic_count, recent;
} JournalLine;

static FILE *journal;
static _Thread_local JournalLine line;

void journal_open(FILE *file) {
    journal = file;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *kind_of(Call call) {
    return starts_with(call.name, "cublas")       ? "cublas"
           : starts_with(call.name, "nccl")       ? "nccl"
           : starts_with(call.name, "cudaMemcpy") ? "copy"
           : starts_with(call.name, "cudaMemset") ? "fill"
                                                  : "kernel";
}

static unsigned step_of(bool copies_from_pinned) {
    static unsigned step;
    static bool was_copying;
    flockfile(journal);
    unsigned own = step += copies_from_pinned && !was_copying;
    was_copying = copies_from_pinned;
    funlockfile(journal);
    return own;
}

void journal_begin(Call call, bool copies_from_pinned) {
    if (!journal)
        return;
    const char *kind = kind_of(call);
    line = (JournalLine){.is_plain = starts_with(call.name, "cudaMem")};
    line.file = open_memstream(&line.text, &line.length);
    report_unless(line.file, FAULT_SIMULATOR, "the host has no room for counts");
    fprintf(line.file, "{\"step\": %u", step_of(copies_from_pinned));
    journal_add_text("kind", kind);
    if (strcmp(kind, "kernel") != 0)
        journal_add_text("name", call.name);
}

FILE *journal_line(void) {
    return journal ? line.file : NULL;
}

void journal_add_text(const char *key, const char *text) {
    fprintf(line.file, ", \"%s\": \"", key);
    for (; *text; text++)
        fprintf(line.file, *text == '"' || *text == '\\' || (uint8_t)*text < ' ' ? "\\u%04x" : "%c", *text);
    fputc('"', line.file);
}

/* ---- Memory ---- */

static size_t seen_size(const Allocation *allocation) {
    return CEIL_DIV(allocation->size, SECTOR_BYTES) * sizeof(uint32_t);
}

static Traffic *traffic_of(const Allocation *allocation) {
    if (line.recent < line.traffic_count && line.traffic[line.recent].allocation == allocation)
        return &line.traffic[line.recent];
    for (line.recent = 0; line.recent < line.traffic_count; line.recent++)
        if (line.traffic[line.recent].allocation == allocation)
            return &line.traffic[line.recent];
    APPEND(line.traffic, line.traffic_count, (Traffic){.allocation = allocation});
    return &line.traffic[line.recent];
}

static inline void mark(Direction *way, const Allocation *allocation, size_t sector, uint32_t bytes) {
    if (!way->seen) {
        way->seen = heap_reserve(seen_size(allocation));
        if (allocation->is_dense)
            heap_expect_dense(way->seen, seen_size(allocation));
    }
    way->distinct += (unsigned)__builtin_popcount(bytes & ~way->seen[sector]);
    way->seen[sector] |= bytes;
}

unsigned journal_request(const Allocation *allocation, const SectorRequest *request, bool writes) {
    Traffic *traffic = traffic_of(allocation);
    unsigned bytes = 0;
    for (unsigned i = 0; i < request->count; i++) {
        bytes += (unsigned)__builtin_popcount(request->wanted[i]);
        mark(&traffic->ways[writes], allocation, request->sectors[i], request->wanted[i]);
    }
    unsigned excess = request->count - CEIL_DIV(bytes, SECTOR_BYTES);
    traffic->uncoalesced += excess;
    traffic->ways[writes].requested += (uint64_t)request->count * SECTOR_BYTES;
    return excess;
}

void journal_range(const Allocation *allocation, size_t offset, size_t size, bool writes) {
    if (!journal_line())
        return;
    Direction *way = &traffic_of(allocation)->ways[writes];
    way->distinct += line.is_plain ? size : 0;
    for (size_t end = offset + size, count; !line.is_plain && offset < end; offset += count) {
        count = MIN(end - offset, SECTOR_BYTES - offset % SECTOR_BYTES);
        mark(way, allocation, offset / SECTOR_BYTES, ~0u >> (SECTOR_BYTES - count) << offset % SECTOR_BYTES);
    }
    way->requested = way->distinct;
}

static void print_traffic(const Traffic *traffic) {
    const Direction *read = &traffic->ways[0], *written = &traffic->ways[1];
    fprintf(line.file,
            ", \"read\": %" PRIu64 ", \"read_distinct\": %" PRIu64 ", \"written\": %" PRIu64
            ", \"written_distinct\": %" PRIu64 ", \"uncoalesced\": %" PRIu64,
            read->requested, read->distinct, written->requested, written->distinct, traffic->uncoalesced);
}

/* Prints each allocation's traffic, adds it to `total`, and forgets it. */
static void close_traffic(Traffic *total) {
    fputs(", \"memory\": [", line.file);
    for (size_t i = 0; i < line.traffic_count; i++) {
        const Traffic *traffic = &line.traffic[i];
        const Allocation *allocation = traffic->allocation;
        fprintf(line.file, "%s{\"allocation\": %zu, \"address\": %" PRIuPTR ", \"size\": %zu", i ? ", " : "",
                allocation->number, (uintptr_t)allocation->start, allocation->size);
        print_traffic(traffic);
        fputc('}', line.file);
        total->uncoalesced += traffic->uncoalesced;
        for (int writes = 0; writes < 2; writes++) {
            total->ways[writes].requested += traffic->ways[writes].requested;
            total->ways[writes].distinct += traffic->ways[writes].distinct;
            heap_release(traffic->ways[writes].seen, seen_size(allocation));
        }
    }
    fputc(']', line.file);
    free(line.traffic);
}

void journal_end(void) {
    if (!journal)
        return;
    Traffic total = {0};
    close_traffic(&total);
    print_traffic(&total);
    bool made = fclose(line.file) == 0;
    report_unless(made && fprintf(journal, "%s}\n", line.text) > 0, FAULT_SIMULATOR,
                  "cannot write the counts");
    free(line.text);
    line = (JournalLine){0};
}
