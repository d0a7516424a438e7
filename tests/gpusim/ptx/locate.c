#include "tests/gpusim/ptx/locate.h"

#include "tests/gpusim/ptx/tally.h"

#include <inttypes.h>
#include <string.h>

/* An allocation or a variable. The lanes of an instruction are nearly always in one. */
typedef struct {
    uint64_t address, size; /* as the kernel sees it */
    Space space;
    Allocation *allocation; /* NULL for a variable */
    uint8_t *storage;
    uint32_t offset; /* in the storage */
} Region;

static Region allocation_at(Block *block, uint64_t address, uint32_t size) {
    Allocation **recent = block->recent;
    size_t known = 0;
    while (known < RECENT_ALLOCATIONS && !(recent[known] && memory_holds(recent[known], address, size)))
        known++;
    if (known == RECENT_ALLOCATIONS) {
        known = block->misses++ % RECENT_ALLOCATIONS;
        recent[known] = memory_locate(block->gpu, address, size);
    }
    Allocation *allocation = recent[known];
    return (Region){
        (uintptr_t)allocation->start, allocation->usable, SPACE_GLOBAL, allocation, allocation->bytes, 0};
}

static const Variable *variable_near(const Kernel *kernel, uint64_t address, Space space) {
    uint64_t index = ((address + (1 << (VARIABLE_SHIFT - 1))) >> VARIABLE_SHIFT) - 1;
    if (index >= kernel->variable_count || (space && kernel->variables[index].declared.space != space))
        report(FAULT_BOUNDS, "address %#" PRIx64 " is not in %s memory", address, SPACE_NAMES[space]);
    return &kernel->variables[index];
}

/* `window` is what the access's space adds to a variable's address. */
static Region variable_at(const Block *block, uint64_t address, uint64_t window, const Access *access) {
    const Variable *variable = variable_near(block->launch->kernel, address - window, access->space);
    const Declaration *declared = &variable->declared;
    Region region = {.address = variable->address + window,
                     .size = declared->dynamic ? block->launch->dynamic_shared : declared->size,
                     .space = declared->space,
                     .offset = declared->dynamic    ? block->static_shared
                               : declared->contents ? 0
                                                    : variable->offset};
    uint64_t offset = address - region.address;
    if (offset >= region.size || access->size > region.size - offset)
        report(FAULT_BOUNDS, "%u bytes at offset %" PRId64 " of the %" PRIu64 " bytes of %s %.*s",
               access->size, (int64_t)offset, region.size, SPACE_NAMES[declared->space],
               declared->name.length, declared->name.text);
    if (region.space == SPACE_SHARED || region.space == SPACE_LOCAL) {
        region.storage = region.space == SPACE_SHARED ? block->shared : block->local;
        return region;
    }
    report_unless(access->use < USE_UPDATE, FAULT_UNMODELLED, "a write to the %s variable %.*s",
                  SPACE_NAMES[declared->space], declared->name.length, declared->name.text);
    region.storage = declared->contents ? declared->contents : block->launch->parameters;
    return region;
}

static Region region_at(Block *block, uint64_t address, const Access *access) {
    if (address & (access->alignment - 1))
        report(FAULT_ALIGNMENT, "%u bytes at address %#" PRIx64, access->alignment, address);
    uint64_t window = access->space == SPACE_GENERIC || access->space == SPACE_GLOBAL ? VARIABLE_WINDOW : 0;
    return window && (address - window) >> 32 ? allocation_at(block, address, access->size)
                                              : variable_at(block, address, window, access);
}

static void follow_writes(Warp *warp, Mask mask, const Allocation *allocation, const uint64_t offsets[LANES],
                          const Access *access) {
    EACH_LANE_OF(mask, lane) {
        warp->lane = (int)lane;
        if (access->use == USE_WRITE)
            memset(allocation->state + offsets[lane], BYTE_WRITTEN, access->size);
        else
            memory_check_written(allocation, offsets[lane], access->size);
    }
}

static void follow(Warp *warp, Mask mask, const Region *region, const uint64_t offsets[LANES],
                   const Access *access) {
    const Block *block = warp->block;
    if (region->allocation) {
        if (block->seeks_races)
            races_access_global(warp, mask, region->allocation, offsets, access->size, access->use);
        if (region->allocation->state)
            follow_writes(warp, mask, region->allocation, offsets, access);
        if (block->tally)
            tally_global(warp, mask, region->allocation, offsets, access->size, access->use);
    } else if (region->space == SPACE_SHARED) {
        if (block->seeks_races)
            races_access_shared(warp, mask, offsets, access->size, access->use);
        if (block->tally)
            tally_shared(warp, mask, offsets, access->size, access->use);
    }
}

/* The first lane finds a region, and takes with it all that are rightly within that. A lane at fault is
 * therefore left over, and is reported when it comes first. */
void locate_lanes(Warp *warp, Mask mask, const Access *access, uint8_t *at[LANES]) {
    Block *block = warp->block;
    const Row *base = warp->rows + access->address.row;
    uint64_t addresses[LANES], offsets[LANES], misalignment = access->alignment - 1;
    int32_t displacement = access->address.offset;
    if (access->address.wide)
        EVERY_LANE(lane) addresses[lane] = row_wide(base, lane) + (uint64_t)displacement;
    else
        EVERY_LANE(lane) addresses[lane] = base->of[lane] + (uint32_t)displacement;

    for (Mask inside; mask; mask &= ~inside) {
        warp->lane = __builtin_ctz(mask);
        Region region = region_at(block, addresses[warp->lane], access);
        Row is_inside;
        uint64_t last = region.size - access->size;
        EVERY_LANE(lane) {
            uint64_t offset = addresses[lane] - region.address;
            is_inside.of[lane] = (offset <= last) & !(addresses[lane] & misalignment);
            offsets[lane] = region.offset + offset;
        }
        inside = mask & row_truth(&is_inside);
        if (region.space == SPACE_LOCAL)
            EVERY_LANE(lane)
        offsets[lane] +=
            (uint64_t)(warp->first_thread + (unsigned)lane) * block->launch->kernel->storage[SPACE_LOCAL];
        if (inside == ALL_LANES)
            EVERY_LANE(lane) at[lane] = region.storage + offsets[lane];
        else
            EACH_LANE_OF(inside, lane) at[lane] = region.storage + offsets[lane];
        follow(warp, inside, &region, offsets, access);
    }
}
