#include "tests/gpusim/ptx/locate.h"

#include "tests/gpusim/ptx/tally.h"

#include <inttypes.h>
#include <string.h>

static ALWAYS_INLINE void check_alignment(uint64_t address, uint32_t size) {
    if (address & (size - 1))
        report(FAULT_ALIGNMENT, "%u bytes at address %#" PRIx64, size, address);
}

static ALWAYS_INLINE uint8_t *in_allocation(Warp *warp, uint64_t address, uint32_t size, Use use) {
    Block *block = warp->block;
    Allocation *allocation = block->recent;
    if (!allocation || !memory_holds(allocation, address, size))
        allocation = block->recent = memory_locate(block->gpu, address, size);
    size_t offset = memory_offset(allocation, address);
    races_access_global(warp, allocation, offset, size, use);
    if (allocation->state && use == USE_WRITE)
        memset(allocation->state + offset, BYTE_WRITTEN, size);
    else if (allocation->state)
        memory_check_written(allocation, offset, size);
    return allocation->bytes + offset;
}

static const Variable *variable_near(const Kernel *kernel, uint64_t address, Space space) {
    uint64_t index = ((address + (1 << (VARIABLE_SHIFT - 1))) >> VARIABLE_SHIFT) - 1;
    if (index >= kernel->variable_count || (space && kernel->variables[index].declared.space != space))
        report(FAULT_BOUNDS, "address %#" PRIx64 " is not in %s memory", address, SPACE_NAMES[space]);
    return &kernel->variables[index];
}

/* The offset in the storage of the variable's space. */
static ALWAYS_INLINE uint32_t offset_in(const Block *block, const Variable *variable, uint64_t address,
                                        uint32_t size) {
    const Declaration *declared = &variable->declared;
    uint64_t offset = address - variable->address;
    uint32_t extent = declared->dynamic ? block->launch->dynamic_shared : declared->size;
    if (offset >= extent || size > extent - offset)
        report(FAULT_BOUNDS, "%u bytes at offset %" PRId64 " of the %u bytes of %s %.*s", size,
               (int64_t)offset, extent, SPACE_NAMES[declared->space], declared->name.length,
               declared->name.text);
    return (declared->dynamic ? block->static_shared : variable->offset) + (uint32_t)offset;
}

static uint8_t *in_unshared(const Warp *warp, const Variable *variable, uint32_t offset, Use use) {
    const Block *block = warp->block;
    const Declaration *declared = &variable->declared;
    size_t thread = warp->first_thread + (unsigned)warp->lane;
    if (declared->space == SPACE_LOCAL)
        return block->local + thread * block->launch->kernel->storage[SPACE_LOCAL] + offset;
    report_unless(use < USE_UPDATE, FAULT_UNMODELLED, "a write to the %s variable %.*s",
                  SPACE_NAMES[declared->space], declared->name.length, declared->name.text);
    return declared->contents ? declared->contents + (offset - variable->offset)
                              : block->launch->parameters + offset;
}

Space locate_space(const Warp *warp, Space named, uint64_t address) {
    if (named != SPACE_GENERIC && named != SPACE_GLOBAL)
        return named;
    if ((address - VARIABLE_WINDOW) >> 32)
        return SPACE_GLOBAL;
    Space space =
        variable_near(warp->block->launch->kernel, address - VARIABLE_WINDOW, named)->declared.space;
    return space == SPACE_GLOBAL ? SPACE_CONST : space;
}

void locate_lanes(Warp *warp, Mask mask, const Access *access, uint8_t *at[LANES]) {
    Block *block = warp->block;
    const Access own = *access;
    uint64_t window = own.space == SPACE_GENERIC || own.space == SPACE_GLOBAL ? VARIABLE_WINDOW : 0;

    EACH_LANE_OF(mask, lane) {
        warp->lane = (int)lane;
        uint64_t address = address_of(warp, own.address, lane);
        check_alignment(address, own.size);
        if (window && (address - window) >> 32) {
            at[lane] = in_allocation(warp, address, own.size, own.use);
            continue;
        }
        const Variable *variable = variable_near(block->launch->kernel, address - window, own.space);
        uint32_t offset = offset_in(block, variable, address - window, own.size);
        if (variable->declared.space == SPACE_SHARED) {
            races_access_shared(warp, offset, own.size, own.use);
            at[lane] = block->shared + offset;
        } else {
            at[lane] = in_unshared(warp, variable, offset, own.use);
        }
    }
    if (block->tally)
        tally_request(warp, mask, access, NULL);
}

const uint8_t *locate_part(Warp *warp, unsigned lane, const Access *access, uint32_t size) {
    warp->lane = (int)lane;
    uint64_t address = address_of(warp, access->address, lane);
    check_alignment(address, access->size);
    return in_allocation(warp, address, size, USE_READ);
}
