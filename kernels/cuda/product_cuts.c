#include "kernels/cuda/product_cuts.h"

#include <math.h>

enum {
    WARP_THREADS = 32,
    SCHEDULERS = 4,                            /* in a multiprocessor, each with a tensor core */
    SPARE_SHARED = STATIC_SHARED_BYTES + 1024, /* of a block, for the system takes some too */
    MOST_ROW_BLOCKS = 65535,                   /* which lie along a grid's y */
    MOST_SPLITS = 32,
    SPLIT_SUMS = 128 * 64, /* that the scratch has room for, in each block that is wanted */
};

/* Estimates for an H100, from its published rates, in cycles of one multiprocessor. They only rank cuts. */
static const double MEMORY_BYTES_A_CYCLE = 13; /* its share, when all read at once */
static const double CACHE_BYTES_A_CYCLE = 32;
static const double MEMORY_LATENCY = 1400, CACHE_LATENCY = 600;
static const double MULTIPLIES_A_CYCLE = 320; /* of one tensor core */
static const double BLOCK_CYCLES = 2500;      /* to fill its stages, and to write its output */

size_t product_scratch_bytes(const Queue *queue) {
    return sizeof(float) * SPLIT_SUMS * BLOCKS_WANTED * (size_t)queue->multiprocessors;
}

static int sides_of(const Product *op) {
    return op->activating.gated ? 2 : 1;
}

static int blocks_of(const ProductCut *cut) {
    return cut->token_blocks * cut->row_blocks * cut->splits;
}

static ProductCut cut_whole_rows(const Product *op, TurnSizes turn, int panels, int warps, int turns) {
    int block_rows = warps / turns * panels * PANEL_ROWS;
    return (ProductCut){.warps = warps,
                        .turns = turns,
                        .steps = CEIL_DIV(op->matrix.stride, turns * turn.columns),
                        .splits = 1,
                        .block_rows = block_rows,
                        .row_blocks = CEIL_DIV(op->width, block_rows / sides_of(op)),
                        .token_blocks = MAX(op->tile_count, 1) * CEIL_DIV(op->rows, turn.tokens)};
}

/* Splits need room for their sums, and a counter. A group has none: only the GPU knows how many of its blocks
 * have work. */
static int most_splits(const Queue *queue, const Product *op, TurnSizes turn, const ProductCut *whole) {
    int wanted = BLOCKS_WANTED * queue->multiprocessors;
    int room = MIN(wanted, wanted * SPLIT_SUMS / (turn.tokens * whole->block_rows));
    int most = MIN(MIN(room / blocks_of(whole), whole->steps), MOST_SPLITS);
    return op->members[0] ? 1 : MAX(most, 1);
}

/* As many warps share a panel as its length can keep busy. */
ProductCut cut_narrow_product(const Queue *queue, const Product *op, TurnSizes turn) {
    int turns = PRODUCT_WARPS / sides_of(op);
    while (turns > 1 && turns * turn.columns > op->matrix.stride)
        turns /= 2;
    ProductCut cut = cut_whole_rows(op, turn, 1, PRODUCT_WARPS, turns);
    while (cut.turns > 1 && cut.row_blocks > MOST_ROW_BLOCKS)
        cut = cut_whole_rows(op, turn, 1, PRODUCT_WARPS, cut.turns / 2);
    if (blocks_of(&cut) < queue->multiprocessors)
        cut.splits =
            MIN(CEIL_DIV(2 * queue->multiprocessors, blocks_of(&cut)), most_splits(queue, op, turn, &cut));
    return cut;
}

static int stage_bytes(const ProductCut *cut, TurnSizes turn) {
    return cut->warps * turn.weight_bytes + cut->turns * turn.tokens * turn.columns * (int)sizeof(uint16_t);
}

/* The sums take the place of the stages at the end. */
static int shared_bytes(const ProductCut *cut, TurnSizes turn) {
    int sums = cut->turns * turn.tokens * (cut->block_rows + SUMS_PADDING) * (int)sizeof(float);
    return MAX(cut->stages * stage_bytes(cut, turn), sums);
}

/* On a multiprocessor at once. A warp's registers are mostly its sums. */
static int resident_blocks(const Queue *queue, const ProductCut *cut, TurnSizes turn) {
    int warps = turn.tokens <= 16 ? 16 : turn.tokens <= 32 ? 12 : 8;
    return MIN(warps / cut->warps, queue->shared_bytes / (cut->shared_bytes + SPARE_SHARED));
}

static double cycles_to_add_splits(const ProductCut *cut, TurnSizes turn) {
    int tokens_a_trip = TOKENS_AT_ONCE * cut->warps * WARP_THREADS / (cut->block_rows / 4);
    int trips = CEIL_DIV(turn.tokens, tokens_a_trip) * CEIL_DIV(cut->splits, SPLITS_AT_ONCE);
    double bytes = (double)cut->splits * turn.tokens * cut->block_rows * sizeof(float);
    return cut->splits == 1 ? 0
                            : 2 * CACHE_LATENCY + fmax(trips * CACHE_LATENCY, bytes / CACHE_BYTES_A_CYCLE);
}

/* The time of the fullest multiprocessor. The slowest of four things bounds it, and the others overlap with
 * that nearly whole. */
static double cycles_of(const Queue *queue, const Product *op, const ProductCut *cut, TurnSizes turn) {
    int blocks = CEIL_DIV(blocks_of(cut), queue->multiprocessors);
    int waves = CEIL_DIV(blocks, resident_blocks(queue, cut, turn));
    double steps = ceil((double)cut->steps / cut->splits);
    double warp_multiplies = (double)TILED_PANELS * PANEL_ROWS * turn.tokens * turn.columns;
    double matrix_bytes = (double)cut->row_blocks * cut->steps * cut->warps * turn.weight_bytes;
    double bounds[] = {
        matrix_bytes * MAX(op->tile_count, 1) / queue->multiprocessors / MEMORY_BYTES_A_CYCLE,
        blocks * steps * stage_bytes(cut, turn) / CACHE_BYTES_A_CYCLE,
        blocks * steps * cut->warps * warp_multiplies / SCHEDULERS / MULTIPLIES_A_CYCLE,
        waves * steps * MEMORY_LATENCY / (cut->stages - 1),
    };
    double slowest = 0, all = 0;
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        slowest = fmax(slowest, bounds[i]), all += bounds[i];
    return slowest + (all - slowest) / 8 + waves * BLOCK_CYCLES + cycles_to_add_splits(cut, turn);
}

typedef struct {
    ProductCut cut;
    bool fills; /* it has a block for each multiprocessor, which counts for more than an estimate */
    double cycles;
} Candidate;

static void try_splits(const Queue *queue, const Product *op, TurnSizes turn, ProductCut cut,
                       Candidate *best) {
    for (int most = most_splits(queue, op, turn, &cut); cut.splits <= most; cut.splits++) {
        Candidate own = {cut, blocks_of(&cut) >= queue->multiprocessors, cycles_of(queue, op, &cut, turn)};
        if (own.fills != best->fills ? own.fills : own.cycles < best->cycles)
            *best = own;
    }
}

ProductCut cut_tiled_product(const Queue *queue, const Product *op, TurnSizes turn) {
    Candidate best = {.cycles = INFINITY};
    for (int warps = PRODUCT_WARPS; warps >= SCHEDULERS; warps /= 2) {
        for (int turns = 1; turns <= warps / sides_of(op); turns *= 2) {
            ProductCut cut = cut_whole_rows(op, turn, TILED_PANELS, warps, turns);
            for (cut.stages = MOST_STAGES; cut.stages >= 2; cut.stages--) {
                cut.shared_bytes = shared_bytes(&cut, turn);
                if (cut.row_blocks <= MOST_ROW_BLOCKS && resident_blocks(queue, &cut, turn) > 0)
                    try_splits(queue, op, turn, cut, &best);
            }
        }
    }
    return best.cut;
}
