#include "tests/gpusim/ptx/tally.h"

#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BANKS = 32, BANK_BYTES = 4 };

typedef struct {
    uint64_t uncoalesced, conflicts, main_loop_conflicts;
} Waste;

struct Tally {
    const Launch *launch;
    Waste *waste; /* of each place, after that of instructions which have none */
    uint64_t instructions, products, sectors, shared_passes;
    uint64_t most_instructions, most_sectors;
    uint64_t blocks, storing_blocks, multiplying_blocks; /* the last have stored too */
    uint64_t block_sectors;
    bool block_stores;
};

Tally *tally_begin(const Launch *launch) {
    if (!journal_line())
        return NULL;
    Tally *tally = heap_allocate(sizeof *tally);
    tally->launch = launch;
    tally->waste = heap_allocate((launch->kernel->place_count + 1) * sizeof *tally->waste);
    return tally;
}

/* ---- Shared memory ---- */

/* A bank gives one word in a pass, to all the lanes that want it. Atomics on one word take turns. */
static unsigned passes_of(const uint64_t addresses[LANES], Mask mask, bool take_turns, uint32_t size) {
    /* A wide access is aligned, so two of them share either all their banks or none. */
    uint32_t width = MAX(size, BANK_BYTES), groups = BANKS * BANK_BYTES / width;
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
static void count_shared(const Warp *warp, Mask mask, const Access *access, const uint64_t addresses[LANES]) {
    Tally *tally = warp->block->tally;
    Waste *waste = &tally->waste[warp->current->place + 1];
    unsigned together = BANKS * BANK_BYTES / MAX(access->size, BANK_BYTES);
    for (unsigned first = 0; first < LANES; first += together) {
        Mask served = mask & ALL_LANES >> (LANES - together) << first;
        if (!served)
            continue;
        unsigned passes = passes_of(addresses, served, access->use == USE_UPDATE, access->size);
        tally->shared_passes += passes;
        waste->conflicts += passes - 1;
        waste->main_loop_conflicts += warp->current->in_main_loop ? passes - 1 : 0;
    }
}

/* ---- Global memory ---- */

static void count_global(const Warp *warp, Mask mask, const Access *access, const Row *sizes,
                         const uint64_t addresses[LANES]) {
    uint64_t sectors[LANES], highest = 0;
    uint32_t wanted[LANES];
    unsigned count = 0, bytes = 0;
    EACH_LANE_OF(mask, lane) {
        uint64_t sector = addresses[lane] / SECTOR_BYTES;
        unsigned after = sector > highest ? 0 : count; /* the index of its entry, plus 1 */
        while (after && sectors[after - 1] != sector)
            after--;
        if (!after) {
            sectors[count] = sector, wanted[count] = 0;
            after = ++count;
        }
        highest = MAX(highest, sector);
        wanted[after - 1] |= ((1u << (sizes ? sizes->of[lane] : access->size)) - 1)
                             << addresses[lane] % SECTOR_BYTES;
    }
    for (unsigned i = 0; i < count; i++)
        bytes += (unsigned)__builtin_popcount(wanted[i]);

    Tally *tally = warp->block->tally;
    unsigned excess = count - CEIL_DIV(bytes, SECTOR_BYTES);
    tally->waste[warp->current->place + 1].uncoalesced += excess;
    tally->block_sectors += count;
    tally->block_stores |= access->use == USE_WRITE;
    const Allocation *allocation = warp->block->recent;
    for (unsigned i = 0; i < count; i++) {
        uint64_t address = sectors[i] * SECTOR_BYTES;
        if (!memory_holds(allocation, address, 1))
            allocation = memory_near(address);
        journal_sector(allocation, memory_offset(allocation, address) / SECTOR_BYTES, wanted[i],
                       access->use >= USE_UPDATE, i ? 0 : excess);
    }
}

void tally_request(const Warp *warp, Mask mask, const Access *access, const Row *sizes) {
    uint64_t addresses[LANES];
    Mask shared = 0, global = 0;
    EACH_LANE_OF(mask, lane) {
        addresses[lane] = address_of(warp, access->address, lane);
        Space space = locate_space(warp, access->space, addresses[lane]);
        shared |= (Mask)(space == SPACE_SHARED) << lane;
        global |= (Mask)(space == SPACE_GLOBAL && (!sizes || sizes->of[lane])) << lane;
    }
    if (shared)
        count_shared(warp, shared, access, addresses);
    if (global)
        count_global(warp, global, access, sizes, addresses);
}

/* ---- Totals ---- */

void tally_end_block(const Block *block) {
    Tally *tally = block->tally;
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
static void print_waste(FILE *out, const Tally *tally) {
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

void tally_end(Tally *tally) {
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
