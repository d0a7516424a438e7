/* The host's part in packing a matrix with fine scales. It cuts rows into runs, which a kernel then places.
 */
#include "common/tensor/minifloat.h"
#include "kernels/cuda/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STAGED_RUNS = STAGING_BYTES / sizeof(StagedRun) };

static int groups_in_run(Dtype dtype) {
    return FINE_RUN_COLUMNS / fine_columns(dtype);
}

static RunSizes run_sizes(Dtype dtype, FineForm form) {
    int copies = fine_copies(form);
    return (RunSizes){.bits = dtype_bits(dtype),
                      .levels = dtype_has_levels(dtype),
                      .fines = copies * groups_in_run(dtype),
                      .fine_size = (int)fine_size(form.type),
                      .coarse = copies,
                      .coarse_size = (int)fine_scale_size(form.type)};
}

/* For fp16, makes a scale about as large as its weights, as code_divisor does for a PackedScale. The
 * kernels' levels are as much smaller. */
static float fine_divisor(const PackedMatrix *packed) {
    Dtype dtype = packed->dtype;
    if (packed->product == DTYPE_BF16)
        return 1;
    return dtype == DTYPE_IQ4 ? 256 : dtype_has_levels(dtype) ? 8 : (float)(1 << dtype_bits(dtype));
}

/* ---- Creating ---- */

void cuda_describe_fine(const MatrixShape *shape, PackedMatrix *packed) {
    int lead = shape->columns ? shape->first_column % FINE_RUN_COLUMNS : 0;
    int before = shape->first_column % COARSE_COLUMNS;
    packed->fine = (PackedFine){.form = shape->fine, .lead = lead, .first_run = before / FINE_RUN_COLUMNS};
    packed->stride = ROUND_UP(lead + shape->columns, FINE_RUN_COLUMNS);
    packed->groups = shape->columns ? CEIL_DIV(before + shape->columns, COARSE_COLUMNS) : 0;
    if (shape->dtype == DTYPE_IQ4)
        for (int code = 0; code < LEVELS; code++)
            packed->level_bytes[0][code / 4] |= (uint32_t)(shape->levels[code] + 128) << code % 4 * 8;
    else if (dtype_has_levels(shape->dtype))
        cuda_pack_levels(packed, shape->levels, fine_divisor(packed));
}

/* From the start of the matrix's memory, which has the codes first. */
typedef struct {
    size_t fines, coarse, end;
} FineOffsets;

static FineOffsets lay_out(const PackedMatrix *packed) {
    enum { LINE_BYTES = 128 };
    RunSizes sizes = run_sizes(packed->dtype, packed->fine.form);
    size_t rows = (size_t)packed->rows, runs = rows * (size_t)packed->stride / FINE_RUN_COLUMNS;
    size_t coarse_bytes = rows * (size_t)packed->groups * (size_t)(sizes.coarse * sizes.coarse_size);
    FineOffsets offsets = {.fines = ROUND_UP(runs * (size_t)sizes.bits * sizeof(uint32_t), LINE_BYTES)};
    offsets.coarse = offsets.fines + ROUND_UP(runs * (size_t)(sizes.fines * sizes.fine_size), LINE_BYTES);
    offsets.end = offsets.coarse + ROUND_UP(coarse_bytes, LINE_BYTES);
    return offsets;
}

size_t cuda_fine_bytes(const PackedMatrix *packed) {
    return lay_out(packed).end;
}

void cuda_set_fine_arrays(PackedMatrix *packed) {
    FineOffsets offsets = lay_out(packed);
    packed->fine.fines = (char *)packed->values + offsets.fines;
    packed->fine.coarse = (char *)packed->values + offsets.coarse;
}

/* ---- Writing ---- */

/* Stages the scales of one of a run's groups. False if a weight or a scale is too large. */
static bool stage_scale(const Matrix *matrix, FineScale scale, int group, StagedRun *out) {
    const MatrixShape *shape = &matrix->shape;
    FineType type = shape->fine.type;
    float outer = scale.scale * fine_divisor(&matrix->packed),
          minimum = scale.minimum_scale * scale.fine_minimum;
    bool two_levels = fine_scale_size(type) > 0;
    size_t size = fine_size(type);
    fine_store(type, two_levels ? scale.fine : outer * scale.fine, out->fines + (size_t)group * size);
    if (shape->fine.minimums)
        fine_store(type, two_levels ? scale.fine_minimum : minimum,
                   out->fines + (size_t)(groups_in_run(shape->dtype) + group) * size);
    if (type == FINE_INT8)
        memcpy(out->coarse, (uint16_t[]){fp16_from_float(outer), fp16_from_float(scale.minimum_scale)},
               sizeof out->coarse);
    else if (type == FINE_E4M3)
        memcpy(out->coarse, &(float){outer * E4M3_OVER_FP16}, sizeof out->coarse);
    float largest = cuda_largest_weight(matrix->packed.product);
    return fabsf(outer * scale.fine) + fabsf(minimum) <= largest &&
           (type != FINE_INT8 || fabsf(outer) <= largest);
}

/* Stages `count` of the block's runs from `first`, counting as in [rows][runs]. `out` starts as zeros. */
static bool stage_runs(const Matrix *matrix, const WeightBlock *block, size_t first, size_t count,
                       StagedRun *out) {
    const MatrixShape *shape = &matrix->shape;
    size_t runs = (size_t)matrix->packed.stride / FINE_RUN_COLUMNS;
    int size = fine_columns(shape->dtype), bias = fine_code_bias(shape->dtype, shape->fine);
    int groups = matrix_fine_groups(shape);
    bool fits = true;
    for (size_t i = first; i < first + count; i++, out++) {
        const int8_t *codes = (const int8_t *)block->values + i / runs * (size_t)shape->columns;
        const FineScale *scales = block->fine + i / runs * (size_t)groups;
        int start = (int)(i % runs) * FINE_RUN_COLUMNS - matrix->packed.fine.lead;
        for (int group = 0; group < groups_in_run(shape->dtype); group++) {
            int begin = MAX(start + group * size, 0), end = MIN(start + (group + 1) * size, shape->columns);
            for (int column = begin; column < end; column++)
                out->codes[column - start] = (uint8_t)(codes[column] + bias);
            if (begin < end)
                fits &= stage_scale(matrix, scales[matrix_fine_group(shape, begin)], group, out);
        }
    }
    return fits;
}

static bool place_runs(Cuda *cuda, const PackedMatrix *packed, size_t first, size_t count,
                       const StagedRun *runs, Error *err) {
    Upload upload = {cuda->staging, count * sizeof *runs, 1, cuda_fill_bytes, runs};
    RunSizes sizes = run_sizes(packed->dtype, packed->fine.form);
    pthread_mutex_lock(&cuda->upload_lock);
    bool ok = cuda_upload(cuda, &upload, err) &&
              cuda_ok(cuda, launch_place_runs(&cuda->queue, *packed, sizes, first, (int)count, cuda->staging),
                      "packing weights", err);
    pthread_mutex_unlock(&cuda->upload_lock);
    return ok;
}

/* Runs are staged outside the lock, so that the loader's threads share that work. */
bool cuda_write_fine(Cuda *cuda, const Matrix *matrix, const WeightBlock *block, Error *err) {
    size_t runs = (size_t)matrix->packed.stride / FINE_RUN_COLUMNS;
    size_t all = (size_t)block->rows.count * runs, above = (size_t)block->rows.begin * runs;
    bool ok = true;
    for (size_t first = 0; ok && first < all; first += STAGED_RUNS) {
        size_t count = MIN(all - first, STAGED_RUNS);
        StagedRun *staged = calloc(count, sizeof *staged);
        if (!staged)
            return error_no_memory(err);
        ok = (stage_runs(matrix, block, first, count, staged) ||
              cuda_refuse_range(matrix->packed.product, err)) &&
             place_runs(cuda, &matrix->packed, above + first, count, staged, err);
        free(staged);
    }
    return ok;
}
