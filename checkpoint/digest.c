#include "checkpoint/digest.h"

#include "checkpoint/checksums.h"
#include "checkpoint/piece.h"
#include "common/random.h"

/* A rank holds whole units, so one row of one unit is the largest thing that every cut keeps together. */
typedef struct {
    Range columns, groups; /* counted from the block's first */
} Unit;

static Unit unit_after(const MatrixShape *shape, Unit before) {
    int begin = before.columns.begin + before.columns.count, end = matrix_unit_end(shape, begin);
    Unit unit = {{begin, end - begin}, {before.groups.begin + before.groups.count, 0}};
    if (shape->scattered_groups) /* every rank has all of a row's groups, and the first unit counts them */
        unit.groups.count = shape->first_column + begin == 0 ? shape->scattered_groups : 0;
    else if (dtype_is_quantized(shape->dtype) && !shape->fine.type)
        for (int column = begin; column < end; column = matrix_segment_end(shape, column))
            unit.groups.count++;
    return unit;
}

/* Adds the scales of the fine groups that the unit has columns of. */
static uint64_t add_fine_scales(const MatrixShape *shape, const FineScale *row, Unit unit, uint64_t hash) {
    int first = matrix_fine_group(shape, unit.columns.begin),
        last = matrix_fine_group(shape, unit.columns.begin + unit.columns.count - 1);
    return checksum_of(row + first, (size_t)(last + 1 - first) * sizeof *row, hash);
}

static uint64_t sum_unit(const MatrixShape *shape, const WeightBlock *block, Range rows, int first_row,
                         Unit unit, size_t row_groups, uint64_t key) {
    size_t size = dtype_size(shape->dtype), groups = (size_t)unit.groups.count;
    if (shape->scattered_groups)
        key = checksum_of(block->column_groups + unit.columns.begin,
                          (size_t)unit.columns.count * sizeof *block->column_groups, key);
    uint64_t sum = 0;
    for (int row = rows.begin; row < rows.begin + rows.count; row++) {
        size_t place = (size_t)(row - first_row);
        size_t value = place * (size_t)shape->columns + (size_t)unit.columns.begin;
        size_t group = place * row_groups + (size_t)unit.groups.begin;
        uint64_t hash =
            checksum_of((char *)block->values + value * size, (size_t)unit.columns.count * size, 0);
        if (groups)
            hash = checksum_of(block->scales + group, groups * sizeof *block->scales, hash);
        if (groups && shape->zero_points)
            hash = checksum_of(block->zeros + group, groups, hash);
        if (shape->fine.type)
            hash =
                add_fine_scales(shape, block->fine + place * (size_t)matrix_fine_groups(shape), unit, hash);
        sum += random_mix(key + hash, (uint64_t)row);
    }
    return sum;
}

static bool read_and_add(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                         WeightBlock *out, Error *err) {
    WeightDigest *digest = (WeightDigest *)context;
    if (!digest->source.read(digest->source.context, tensor, rect, shape, out, err))
        return false;
    Rect counted = rect_overlap(rect, plan_own_rect(digest->model, digest->plan, digest->rank, tensor));
    size_t row_groups = (size_t)matrix_groups(shape);
    uint64_t sum = 0, identity = tensor_key(tensor);
    for (Unit unit = {0}; unit.columns.begin + unit.columns.count < counted.columns.count;) {
        unit = unit_after(shape, unit);
        uint64_t key =
            random_mix(random_mix(0, identity), (uint64_t)rect.columns.begin + (uint64_t)unit.columns.begin);
        sum += sum_unit(shape, out, counted.rows, rect.rows.begin, unit, row_groups, key);
    }
    atomic_fetch_add(&digest->sum, sum);
    return true;
}

WeightSource digest_source(WeightDigest *digest) {
    return (WeightSource){digest, read_and_add, digest->source.transposed};
}
