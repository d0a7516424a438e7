/* Runs blocks one at a time, and each warp from barrier to barrier, in an order that the seed chooses. Of
 * lanes that have diverged, those at the earliest instruction go first, which brings them together again. */
#include "common/random.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"
#include "tests/gpusim/ptx/tally.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_JUMPS = 1 << 24 }; /* by one warp between barriers */

static Phrase locate(const void *context) {
    const Warp *warp = context;
    const unsigned *block = warp->block->index;
    Phrase phrase = kernel_describe(warp->block->launch->kernel, warp->current->place);
    phrase_add(&phrase, ", block (%u, %u, %u), ", block[0], block[1], block[2]);
    if (warp->lane < 0)
        phrase_add(&phrase, "warp %u", warp->first_thread / LANES);
    else
        phrase_add(&phrase, "thread %u", warp->first_thread + (unsigned)warp->lane);
    return phrase;
}

static void add_path(Warp *warp, const Instruction *at, Mask lanes, bool waits) {
    if (!lanes)
        return;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (path->at == at) {
            *path = (Path){at, path->lanes | lanes, false};
            return;
        }
    }
    warp->paths[warp->path_count++] = (Path){at, lanes, waits};
}

_Noreturn static void report_stuck(Warp *warp) {
    warp->current = warp->paths[0].at;
    warp->lane = -1;
    report(
        FAULT_DIVERGENCE, "lanes %#010x wait here for others, which wait at %s", warp->paths[0].lanes,
        kernel_describe_place(warp->block->launch->kernel, warp->paths[warp->path_count - 1].at->place).text);
}

/* `*stop` is where it will meet the next path, or NULL. */
static Path take_path(Warp *warp, const Instruction **stop) {
    Path *first = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!path->waits && (!first || path->at < first->at))
            first = path;
    if (!first)
        report_stuck(warp);
    Path taken = *first;
    *first = warp->paths[--warp->path_count];
    *stop = NULL;
    for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->at > taken.at && (!*stop || path->at < *stop))
            *stop = path->at;
    return taken;
}

/* The lanes that must be at the instruction before it runs. */
static Mask awaited_lanes(Warp *warp, const Instruction *in, Mask mask) {
    warp->lane = -1;
    if (in->flow == FLOW_WHOLE_WARP && warp->alive != ALL_LANES)
        report(FAULT_DIVERGENCE, "this needs the whole warp, but only lanes %#010x are left", warp->alive);
    if (in->flow != FLOW_MEMBERS)
        return warp->alive;
    const Row *members = operand(warp, in, in->operand_count - 1);
    Mask named = 0, strangers = 0;
    for (int lane = 0; lane < LANES; lane++) {
        named |= members->of[lane] & (0u - ((mask & LANE_BITS[lane]) != 0));
        strangers |= mask & LANE_BITS[lane] & ~members->of[lane];
    }
    report_unless(!strangers, FAULT_DIVERGENCE, "lanes %#010x are not in their own mask", strangers);
    return named & warp->alive;
}

static void end_lanes(Warp *warp, Mask mask) {
    warp->alive &= ~mask;
    for (int i = 0; i < warp->path_count; i++)
        warp->paths[i].waits = false;
}

/* Runs a path until it jumps, waits, ends or reaches `stop`. */
static void run_path(Warp *warp, Path path, const Instruction *stop) {
    const Instruction *in = path.at;
    for (; in != stop; in++) {
        Mask mask = in->guard ? path.lanes & (row_truth(warp->rows + in->guard) ^ in->inversion) : path.lanes;
        if (!mask)
            continue;
        warp->current = in;
        if (in->flow == FLOW_NEXT) {
            in->run(warp, in, mask);
            continue;
        }
        if (in->flow == FLOW_BRANCH) {
            add_path(warp, warp->block->launch->kernel->code + in->detail, mask, false);
        } else if (in->flow == FLOW_EXIT) {
            end_lanes(warp, mask);
        } else if (awaited_lanes(warp, in, mask) & ~mask) {
            add_path(warp, in, mask, true);
        } else {
            in->run(warp, in, mask);
            if (in->flow != FLOW_BARRIER)
                continue;
            warp->barrier = in;
            mask = 0;
        }
        add_path(warp, in + 1, path.lanes & ~mask, false);
        warp->block->instructions += (uint64_t)(in + 1 - path.at);
        return;
    }
    warp->block->instructions += (uint64_t)(in - path.at);
    add_path(warp, in, path.lanes, false);
}

static void run_warp(Warp *warp) {
    report_set_locator(locate, warp);
    warp->barrier = NULL;
    for (int jumps = 0; warp->alive && !warp->barrier; jumps++) {
        const Instruction *stop;
        Path path = take_path(warp, &stop);
        run_path(warp, path, stop);
        if (jumps == MAX_JUMPS) {
            warp->lane = -1;
            report(FAULT_UNMODELLED, "a loop that does not end, or that waits for another warp or block");
        }
    }
}

/* Visits `count` things from any one of them, up or down. */
typedef struct {
    uint64_t count, first;
    bool downward;
} Order;

static Order choose_order(uint64_t count) {
    static uint64_t choices;
    uint64_t bits = random_mix((uint64_t)machine_find()->settings.seed, choices++);
    return (Order){count, bits / 2 % MAX(count, 1), bits % 2};
}

static uint64_t order_at(Order order, uint64_t turn) {
    return (order.first + (order.downward ? order.count - turn : turn)) % order.count;
}

/* False once all warps have ended. Those that have need not come to the barrier. */
static bool run_to_barrier(Block *block, Warp *warps, unsigned count) {
    const Instruction *barrier = NULL;
    block->voters = block->ayes = 0;
    Order order = choose_order(count);
    for (unsigned turn = 0; turn < count; turn++) {
        Warp *warp = warps + order_at(order, turn);
        run_warp(warp);
        if (barrier && warp->barrier && warp->barrier != barrier)
            report(FAULT_DIVERGENCE, "it waits at this barrier, and another warp at %s",
                   kernel_describe_place(block->launch->kernel, barrier->place).text);
        barrier = barrier ? barrier : warp->barrier;
    }
    for (Warp *warp = warps; barrier && warp < warps + count; warp++)
        if (warp->barrier)
            barrier_finish(warp, barrier);
    return barrier;
}

static void run_block(Block *block, Warp *warps, unsigned threads) {
    const Kernel *kernel = block->launch->kernel;
    unsigned count = CEIL_DIV(threads, LANES);
    for (Warp *warp = warps; warp < warps + count; warp++) {
        for (int axis = 0; axis < 3; axis++)
            row_fill(warp->rows + ROW_BLOCK + axis, ALL_LANES, block->index[axis]);
        warp->alive = ALL_LANES >> (LANES - MIN(threads - warp->first_thread, LANES));
        warp->met = 0;
        add_path(warp, kernel->code, warp->alive, false);
    }
    memset(block->local, 0xff, (size_t)threads * kernel->storage[SPACE_LOCAL]);
    block->instructions = block->products = 0;
    races_begin_block();
    while (run_to_barrier(block, warps, count))
        races_pass_barrier();
    for (Warp *warp = warps; warp < warps + count; warp++)
        races_await_copies(warp, ALL_LANES, 0, true);
    if (block->tally)
        tally_end_block(block);
}

static Row *rows_of(Kernel *kernel, unsigned warp) {
    if (kernel->rows[warp])
        return kernel->rows[warp];
    Row *rows = heap_map(kernel->row_count * sizeof(Row), PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < kernel->constant_count; i++) {
        Constant constant = kernel->constants[i];
        row_fill(rows + constant.row, ALL_LANES, (uint32_t)constant.value);
        row_fill(rows + constant.row + 1, ALL_LANES, (uint32_t)(constant.value >> 32));
    }
    return kernel->rows[warp] = rows;
}

static void open_warp(Warp *warp, Block *block, unsigned index) {
    const Launch *launch = block->launch;
    *warp = (Warp){.rows = rows_of(launch->kernel, index), .block = block, .first_thread = index * LANES};
    for (unsigned lane = 0; lane < LANES; lane++) {
        warp->rows[ROW_LANE].of[lane] = lane;
        for (unsigned axis = 0, rest = warp->first_thread + lane; axis < 3; rest /= launch->block[axis++]) {
            warp->rows[ROW_THREAD + axis].of[lane] = rest % launch->block[axis];
            warp->rows[ROW_BLOCK_SIZE + axis].of[lane] = launch->block[axis];
            warp->rows[ROW_GRID_SIZE + axis].of[lane] = launch->grid[axis];
        }
    }
}

void kernel_run(const Launch *launch, int gpu) {
    const Kernel *kernel = launch->kernel;
    unsigned threads = launch->block[0] * launch->block[1] * launch->block[2],
             count = CEIL_DIV(threads, LANES);
    Block block = {.launch = launch,
                   .gpu = gpu,
                   .seeks_races = !machine_find()->settings.skip_races,
                   .tally = tally_begin(launch),
                   .static_shared = kernel->storage[SPACE_SHARED],
                   .shared = heap_allocate(kernel->storage[SPACE_SHARED] + launch->dynamic_shared),
                   .local = heap_allocate((size_t)threads * kernel->storage[SPACE_LOCAL])};
    Warp warps[MAX_THREADS / LANES];
    for (unsigned i = 0; i < count; i++)
        open_warp(&warps[i], &block, i);
    races_begin_launch();
    Order order = choose_order((uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2]);
    for (uint64_t turn = 0; turn < order.count; turn++) {
        for (uint64_t axis = 0, rest = order_at(order, turn); axis < 3; rest /= launch->grid[axis++])
            block.index[axis] = (unsigned)(rest % launch->grid[axis]);
        run_block(&block, warps, threads);
    }
    report_set_locator(NULL, NULL);
    if (block.tally)
        tally_end(block.tally);
    for (unsigned i = 0; i < count; i++)
        free(warps[i].copies);
    free(block.shared);
    free(block.local);
}
