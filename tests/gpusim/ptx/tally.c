#include "tests/gpusim/ptx/tally.h"

#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BANKS = 32, BANK_BYTES = 4, QUARTER = LANES / 4 };

typedef struct {
    uint64_t uncoalesced, conflicts, main_loop_conflicts;
} Waste;

struct LaunchTally {
    const Launch *launch;
    Waste *waste; /* of each place, after that of instructions which have none */
    uint64_t instructions, products, sectors, shared_passes;
    uint64_t most_instructions, most_sectors;
    uint64_t blocks, storing_blocks, multiplying_blocks; /* the last have stored too */
    uint64_t block_sectors;
    bool block_stores;
};

LaunchTally *tally_begin(const Launch *launch) {
    if (!journal_line())
        return NULL;
    LaunchTally *tally = heap_allocate(sizeof *tally);
    tally->launch = launch;
    tally->waste = heap_allocate((launch->kernel->place_count + 1) * sizeof *tally->waste);
    return tally;
}

/* ---- Shared memory ---- */

/* A bank gives one word in a pass, to all the lanes that want it. Atomics on one word take turns. */
static unsigned passes_of(const uint64_t addresses[LANES], Mask mask, bool take_turns, uint32_t width) {
    /* A wide access is aligned, so two of them share either all their banks or none. */
    uint32_t groups = BANKS * BANK_BYTES / width;
    int shift = __builtin_ctz(width);
    Mask owners[BANKS] = {0};
    unsigned passes = 0;
    EACH_LANE_OF(mask, lane) {
        uint64_t word = addresses[lane] >> shift;
        Mask *rivals = &owners[word & (groups - 1)];
        bool is_new = true;
        EACH_LANE_OF(take_turns ? 0 : *rivals, other) is_new &= addresses[other] >> shift != word;
        *rivals |= (Mask)is_new << lane;
        passes = MAX(passes, (unsigned)__builtin_popcount(*rivals));
    }
    return passes;
}

/* Lanes are served 128 bytes at a time: all together, by halves or by quarters. */
void tally_shared(const Warp *warp, Mask mask, const uint64_t offsets[LANES], uint32_t size, Use use) {
    LaunchTally *tally = warp->block->tally;
    uint32_t width = MAX(size, BANK_BYTES);
    unsigned together = BANKS * BANK_BYTES / width, conflicts = 0;
    Row first_banks; /* of each lane, as a bit */
    EVERY_LANE(lane)
    first_banks.of[lane] = (mask >> lane & 1) << (uint32_t)offsets[lane] / BANK_BYTES % BANKS;
    uint32_t of_quarters[LANES / QUARTER] = {0};
    for (int quarter = 0; quarter < LANES / QUARTER; quarter++)
        for (int i = 0; i < QUARTER; i++)
            of_quarters[quarter] |= first_banks.of[quarter * QUARTER + i];
    for (unsigned first = 0; first < LANES; first += together) {
        Mask served = mask & ALL_LANES >> (LANES - together) << first;
        uint32_t banks = 0;
        for (unsigned quarter = 0; quarter < LANES / QUARTER; quarter++)
            banks |= (uint8_t)(served >> quarter * QUARTER) ? of_quarters[quarter] : 0;
        tally->shared_passes += served != 0;
        if (__builtin_popcount(banks) < __builtin_popcount(served))
            conflicts += passes_of(offsets, served, use == USE_UPDATE, width) - 1;
    }
    if (!conflicts)
        return;
    Waste *waste = &tally->waste[warp->current->place + 1];
    tally->shared_passes += conflicts;
    waste->conflicts += conflicts;
    waste->main_loop_conflicts += warp->current->in_main_loop ? conflicts : 0;
}

/* ---- Global memory ---- */

void tally_global(const Warp *warp, Mask mask, const Allocation *allocation, const uint64_t offsets[LANES],
                  uint32_t size, Use use) {
    SectorRequest request;
    request.count = 0;
    uint64_t beyond = 0; /* every sector so far */
    uint32_t bytes = ~0u >> (SECTOR_BYTES - size);
    EACH_LANE_OF(mask, lane) {
        uint64_t sector = offsets[lane] / SECTOR_BYTES;
        unsigned after = sector >= beyond ? 0 : request.count; /* the index of its entry, plus 1 */
        while (after && request.sectors[after - 1] != sector)
            after--;
        if (!after) {
            request.sectors[request.count] = sector, request.wanted[request.count] = 0;
            after = ++request.count;
        }
        beyond = MAX(beyond, sector + 1);
        request.wanted[after - 1] |= bytes << offsets[lane] % SECTOR_BYTES;
    }
    LaunchTally *tally = warp->block->tally;
    tally->waste[warp->current->place + 1].uncoalesced +=
        journal_request(allocation, &request, use >= USE_UPDATE);
    tally->block_sectors += request.count;
    tally->block_stores |= use == USE_WRITE;
}

/* ---- Totals ---- */

void tally_end_block(const Block *block) {
    LaunchTally *tally = block->tally;
    tally->blocks++;
    tally->storing_blocks += tally->block_stores;
    tally->multiplying_blocks += tally->block_stores && block->products;
    tally->instructions += block->instructions;
    tally->products += block->products;
    tally->sectors += tally->block_sectors;
    tally->most_instructions = MAX(tally->most_instructions, block->instructions);
    tally->most_sectors = MAX(tally->most_sectors, tally->block_sectors);
    tally->block_sectors = 0;
    tally->block_stores = false;
}

static void add_waste(Waste *total, Waste more) {
    total->uncoalesced += more.uncoalesced;
    total->conflicts += more.conflicts;
    total->main_loop_conflicts += more.main_loop_conflicts;
}

static void print_conflicts(FILE *out, Waste waste) {
    fprintf(out, ", \"conflicts\": %" PRIu64 ", \"main_loop_conflicts\": %" PRIu64, waste.conflicts,
            waste.main_loop_conflicts);
}

typedef struct {
    Phrase place;
    Waste waste;
} Culprit;

/* An unrolled line has many places, which are added up. */
static void print_waste(FILE *out, const LaunchTally *tally) {
    const Kernel *kernel = tally->launch->kernel;
    Culprit *culprits = NULL;
    size_t count = 0;
    Waste total = {0};
    for (size_t i = 0; i <= kernel->place_count; i++) {
        if (!tally->waste[i].uncoalesced && !tally->waste[i].conflicts)
            continue;
        Phrase place = kernel_describe_place(kernel, (int)i - 1);
        size_t known = 0;
        while (known < count && strcmp(culprits[known].place.text, place.text) != 0)
            known++;
        if (known == count)
            APPEND(culprits, count, (Culprit){.place = place});
        add_waste(&culprits[known].waste, tally->waste[i]);
        add_waste(&total, tally->waste[i]);
    }
    print_conflicts(out, total);
    fputs(", \"lines\": [", out);
    for (size_t i = 0; i < count; i++) {
        fprintf(out, "%s{\"uncoalesced\": %" PRIu64, i ? ", " : "", culprits[i].waste.uncoalesced);
        print_conflicts(out, culprits[i].waste);
        journal_add_text("at", culprits[i].place.text);
        fputc('}', out);
    }
    fputc(']', out);
    free(culprits);
}

/* In millionths, since the program's locale may write a fraction with a comma. */
static void print_share(FILE *out, const char *key, uint64_t part, uint64_t whole) {
    uint64_t millionths = (uint64_t)(1e6 * (double)part / (double)MAX(whole, 1) + 0.5);
    fprintf(out, ", \"%s\": %" PRIu64 ".%06" PRIu64, key, millionths / 1000000, millionths % 1000000);
}

void tally_end(LaunchTally *tally) {
    const Launch *launch = tally->launch;
    FILE *out = journal_line();
    journal_add_text("name", kernel_name(launch->kernel).text + strlen("kernel "));
    fprintf(out,
            ", \"blocks\": %" PRIu64 ", \"working_blocks\": %" PRIu64
            ", \"threads\": %u, \"shared_bytes\": %u"
            ", \"instructions\": %" PRIu64 ", \"mma\": %" PRIu64 ", \"shared_passes\": %" PRIu64,
            tally->blocks, tally->products ? tally->multiplying_blocks : tally->storing_blocks,
            launch->block[0] * launch->block[1] * launch->block[2],
            launch->kernel->storage[SPACE_SHARED] + launch->dynamic_shared, tally->instructions,
            tally->products, tally->shared_passes);
    print_share(out, "busiest_share", tally->most_instructions, tally->instructions);
    print_share(out, "busiest_share_of_bytes", tally->most_sectors, tally->sectors);
    print_waste(out, tally);
    free(tally->waste);
    free(tally);
}
