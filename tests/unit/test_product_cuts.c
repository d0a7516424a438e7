/* However a product is cut, it must fit the GPU. These shapes are too large to run in the simulator. */
#include "kernels/cuda/product_cuts.h"
#include "model/model.h"
#include "tests/unit/unit.h"

enum { MOST_GRID_Y = 65535 };

static void check_fit(const Queue *gpu, const Product *op, TurnSizes turn, ProductCut cut) {
    int sides = op->activating.gated ? 2 : 1;
    assert_in_range(cut.warps, 1, PRODUCT_WARPS);
    assert_in_range(cut.row_blocks * cut.splits, 1, MOST_GRID_Y);
    assert_in_range(cut.shared_bytes, 0, gpu->shared_bytes - STATIC_SHARED_BYTES);
    assert_true(cut.row_blocks * (cut.block_rows / sides) >= op->width);
    assert_true(cut.steps * cut.turns * turn.columns >= op->matrix.stride);
    assert_true(cut.token_blocks * turn.tokens >= op->rows);
    if (cut.splits == 1)
        return;
    size_t items = (size_t)cut.token_blocks * (size_t)cut.row_blocks;
    size_t item_sums = (size_t)cut.splits * (size_t)turn.tokens * (size_t)cut.block_rows;
    assert_in_range(items, 1, BLOCKS_WANTED * gpu->multiprocessors);
    assert_in_range(items * item_sums * sizeof(float), 1, product_scratch_bytes(gpu));
}

/* The sizes are those of the formats that take the least shared memory, and the most. */
static void check_kernels(const Queue *gpu, Product op) {
    static const TurnSizes NARROW[] = {{TILE_TOKENS, 128}, {2, 256}};
    static const TurnSizes TILED[] = {
        {16, 64, 4096}, {MOST_BLOCK_TOKENS, 64, 4096}, {16, 128, 5632}, {MOST_BLOCK_TOKENS, 128, 5632}};
    for (const TurnSizes *turn = NARROW; turn < NARROW + COUNT_OF(NARROW); turn++) {
        op.rows = turn->tokens;
        check_fit(gpu, &op, *turn, cut_narrow_product(gpu, &op, *turn));
    }
    for (const TurnSizes *turn = TILED; turn < TILED + COUNT_OF(TILED); turn++)
        for (op.rows = turn->tokens; op.rows <= 8192; op.rows *= 9)
            check_fit(gpu, &op, *turn, cut_tiled_product(gpu, &op, *turn));
}

static void a_cut_fits_the_grid_the_scratch_and_shared_memory(void **state) {
    (void)state;
    static const Queue GPUS[] = {{.multiprocessors = 1, .shared_bytes = 99 * KIB},
                                 {.multiprocessors = 16, .shared_bytes = 99 * KIB},
                                 {.multiprocessors = 108, .shared_bytes = 163 * KIB},
                                 {.multiprocessors = 132, .shared_bytes = 227 * KIB},
                                 {.multiprocessors = 200, .shared_bytes = 99 * KIB}};
    static const int STRIDES[] = {0, 16, 2880, 8192, MODEL_MAX_WIDTH};
    static const int WIDTHS[] = {1, 128, 1280, 7168, 262144, MODEL_MAX_WIDTH, MODEL_MAX_VOCABULARY};
    for (const Queue *gpu = GPUS; gpu < GPUS + COUNT_OF(GPUS); gpu++) {
        for (const int *stride = STRIDES; stride < STRIDES + COUNT_OF(STRIDES); stride++) {
            for (const int *width = WIDTHS; width < WIDTHS + COUNT_OF(WIDTHS); width++) {
                Product op = {.matrix.stride = *stride, .width = *width};
                check_kernels(gpu, op);
                op.activating.gated = *width <= MODEL_MAX_WIDTH;
                check_kernels(gpu, op);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_cut_fits_the_grid_the_scratch_and_shared_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
