/* Errors e in a group change its share of an output by e·x for an input x. The squares of that, over all
 * inputs, sum to e·Ge, where G is the Gram matrix of the group's inputs. So a trial costs the same for any
 * number of them. */
#include "quantizer/clipping.h"

#include "quantizer/grid.h"
#include "quantizer/product.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    LIMITS = 10, /* from the group's largest magnitude down, in twentieths */
    BLOCK_ROWS = 12,
    TRIALS = LIMITS * BLOCK_ROWS,
    PARTIAL_SUMS = 16, /* which divides every group size, and lets a dot product use vectors */
};

typedef struct {
    const Clipping *clipping;
    int size; /* of a group */
    Grid *grids;
    atomic_bool failed;
    Error *err;
} Search;

static Product *create_gram(const Inputs *inputs, Range columns, Error *err) {
    size_t size = (size_t)columns.count, tokens = (size_t)inputs->rows;
    float *channels = calloc(size * tokens, sizeof *channels), *gram = calloc(size * size, sizeof *gram);
    Product *by_channels = NULL, *by_gram = NULL;
    if ((channels && gram) || error_no_memory(err)) {
        for (size_t token = 0; token < tokens; token++)
            for (size_t i = 0; i < size; i++)
                channels[i * tokens + token] =
                    inputs->sample[token * (size_t)inputs->columns + (size_t)columns.begin + i];
        by_channels =
            product_create(channels, (ProductShape){columns.count, inputs->rows, columns.count}, NULL, err);
    }
    if (by_channels && product_run(by_channels, channels, columns.count, gram, err))
        by_gram = product_create(gram, (ProductShape){columns.count, columns.count, TRIALS}, NULL, err);
    product_free(by_channels);
    free(channels);
    free(gram);
    return by_gram;
}

static float dot(const float *a, const float *b, int count) {
    float sums[PARTIAL_SUMS] = {0}, sum = 0;
    for (int begin = 0; begin < count; begin += PARTIAL_SUMS)
        for (int i = 0; i < PARTIAL_SUMS; i++)
            sums[i] += a[begin + i] * b[begin + i];
    for (int i = 0; i < PARTIAL_SUMS; i++)
        sum += sums[i];
    return sum;
}

static const float *group_weights(const Search *search, int group, int row) {
    const Clipping *clipping = search->clipping;
    return clipping->weights + (size_t)row * (size_t)clipping->inputs->columns + group * search->size;
}

/* `best` has the rows' widest grids. */
static bool narrow_block(const Search *search, int group, Range rows, Product *gram, Grid *best, Error *err) {
    int size = search->size;
    Grid grids[TRIALS];
    float errors[TRIALS * SEGMENT_COLUMNS] = {0}, weighted[TRIALS * SEGMENT_COLUMNS];
    for (int row = 0, trial = 0; row < rows.count; row++) {
        const float *weights = group_weights(search, group, rows.begin + row);
        Extent extent = rounding_extent(weights, (size_t)size);
        for (int step = 0; step < LIMITS; step++, trial++) {
            grids[trial] = grid_within(extent, MAX(extent.high, -extent.low) * (1 - (float)step / 20));
            grid_errors(grids[trial], weights, size, errors + trial * size);
        }
    }
    if (!product_run(gram, errors, rows.count * LIMITS, weighted, err))
        return false;
    for (int row = 0, trial = 0; row < rows.count; row++) {
        float least = INFINITY;
        for (int step = 0; step < LIMITS; step++, trial++) {
            float loss = dot(errors + trial * size, weighted + trial * size, size);
            if (loss < least) {
                least = loss;
                best[row] = grids[trial];
            }
        }
    }
    return true;
}

static void search_group(void *context, int group, int thread) {
    (void)thread;
    Search *search = context;
    int rows = search->clipping->rows, size = search->size;
    Grid *grids = search->grids + (size_t)group * (size_t)rows;
    for (int row = 0; row < rows; row++)
        grids[row] = grid_within(rounding_extent(group_weights(search, group, row), (size_t)size), INFINITY);
    if (!search->clipping->may_clip)
        return;
    Error err;
    Product *gram = create_gram(search->clipping->inputs, (Range){group * size, size}, &err);
    bool ok = gram;
    for (int row = 0; ok && row < rows; row += BLOCK_ROWS)
        ok = narrow_block(search, group, (Range){row, MIN(BLOCK_ROWS, rows - row)}, gram, grids + row, &err);
    product_free(gram);
    if (!ok && !atomic_exchange(&search->failed, true))
        *search->err = err;
}

bool clipping_search(const Quantizing *job, const Clipping *clipping, Grid *grids, Error *err) {
    Search search = {.clipping = clipping, .size = job->group_size, .grids = grids, .err = err};
    pool_run(job->pool, clipping->inputs->columns / job->group_size, search_group, &search);
    return !search.failed;
}
