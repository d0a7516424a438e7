/* Times the CPU's matmul alone, at a 1.1B model's MLP shapes, on weights that are too large for the cache.
 * Prints how fast one row reads them, how many times as long more rows take, and how fast a prompt
 * multiplies. Usage: bench-matmul [ISA [THREADS [DTYPE]]] */
#include "common/clock.h"
#include "common/log.h"
#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HIDDEN = 2048, MLP = 5632, COPIES = 24, MOST_ROWS = 512 };
static const double SECONDS_A_CASE = 0.1;
static const int FEW_ROWS[] = {2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 32, 64};

static Matrix *create_filled(Backend *backend, const MatrixShape *shape, Error *err) {
    static float values[MLP], scales[MLP];
    static int8_t zeros[MLP];
    static FineScale fine[MLP];
    for (int group = 0; group < matrix_fine_groups(shape); group++)
        fine[group] = (FineScale){1, 1, 1, 1};
    memset(values, dtype_is_quantized(shape->dtype) ? 3 : 0x3c, sizeof values); /* no denormal in any dtype */
    memset(scales, 0x3c, sizeof scales);
    Matrix *matrix = backend->matrix_create(backend, shape, err);
    for (int row = 0; matrix && row < shape->rows; row++)
        if (!backend->matrix_write(
                backend, matrix,
                &(WeightBlock){
                    .rows = {row, 1}, .values = values, .scales = scales, .zeros = zeros, .fine = fine},
                err))
            return NULL;
    return matrix;
}

/* Gives a matmul's seconds in the best pass over some copies, which is the one least disturbed. */
static bool time_rows(Backend *backend, MatmulOp op, int rows, Matrix **copies, double *best, Error *err) {
    int pass = rows < MOST_ROWS ? 4 : 1, next = 0;
    op.rows = rows;
    *best = 1e9;
    for (double start = clock_seconds(), now = start; now - start < SECONDS_A_CASE;) {
        double before = now;
        for (int i = 0; i < pass; i++) {
            op.matrix = copies[next++ % COPIES];
            if (!backend->matmul(backend, &op, err))
                return false;
        }
        now = clock_seconds();
        *best = MIN(*best, (now - before) / pass);
    }
    return true;
}

static void print_heading(void) {
    printf("%-14s %-7s %11s", "weights", "cut by", "1 row, GB/s");
    for (size_t i = 0; i < COUNT_OF(FEW_ROWS); i++)
        printf(" %5d", FEW_ROWS[i]);
    printf("  %d rows, Gop/s\n", MOST_ROWS);
}

static bool print_line(Backend *backend, MatmulOp op, Matrix **copies, const MatrixShape *shape, Error *err) {
    double one_row, seconds;
    if (!time_rows(backend, op, 1, copies, &one_row, err))
        return false;
    const char *scales = shape->fine.minimums ? "minimums" : shape->fine.type ? "fine" : "";
    printf("%-5s %-8s %-7s %11.1f", dtype_name(shape->dtype), scales, shape->unit ? "columns" : "rows",
           1e-9 * (double)matrix_bytes(shape) / one_row);
    for (size_t i = 0; i < COUNT_OF(FEW_ROWS); i++) {
        if (!time_rows(backend, op, FEW_ROWS[i], copies, &seconds, err))
            return false;
        printf(" %5.2f", seconds / one_row);
    }
    if (!time_rows(backend, op, MOST_ROWS, copies, &seconds, err))
        return false;
    printf(" %16.1f\n", 2e-9 * HIDDEN * MLP * MOST_ROWS / seconds);
    return true;
}

static bool time_shape(Backend *backend, const MatrixShape *shape, Error *err) {
    Matrix *copies[COPIES];
    for (int i = 0; i < COPIES; i++) {
        copies[i] = create_filled(backend, shape, err);
        if (!copies[i])
            return false;
    }
    BufferKind kind = shape->unit ? BUFFER_PARTIAL : BUFFER_ACTIVATION;
    MatmulOp op = {.input =
                       backend->buffer_create(backend, BUFFER_ACTIVATION, MOST_ROWS, shape->columns, err),
                   .output = backend->buffer_create(backend, kind, MOST_ROWS, shape->rows, err),
                   .total_units = MLP / SEGMENT_COLUMNS};
    bool ok = op.input && op.output && backend->prepare(backend, &(StepLimits){.batch.rows = MOST_ROWS}, err);
    if (ok)
        memset(op.input->data, 0x3c, (size_t)MOST_ROWS * (size_t)op.input->stride * op.input->element_size);
    return ok && print_line(backend, op, copies, shape, err);
}

int main(int argc, char **argv) {
    static const MatrixShape FORMS[] = {{.dtype = DTYPE_INT8},
                                        {.dtype = DTYPE_INT4, .zero_points = true},
                                        {.dtype = DTYPE_NF4},
                                        {.dtype = DTYPE_FP16},
                                        {.dtype = DTYPE_BF16},
                                        {.dtype = DTYPE_FP8},
                                        {.dtype = DTYPE_INT8, .fine = {FINE_FP16}},
                                        {.dtype = DTYPE_INT4, .fine = {FINE_INT8, true}},
                                        {.dtype = DTYPE_INT5, .fine = {FINE_INT8, true}},
                                        {.dtype = DTYPE_INT6, .fine = {FINE_INT8}},
                                        {.dtype = DTYPE_MXFP4, .fine = {FINE_E8M0}},
                                        {.dtype = DTYPE_NVFP4, .fine = {FINE_E4M3}}};
    log_set_program("bench-matmul");
    Error err;
    long threads = argc > 2 ? strtol(argv[2], NULL, 10) : 2;
    Pool *pool = pool_create((int)MIN(MAX(threads, 1), 1024), &err);
    bool ok = pool;
    print_heading();
    for (size_t i = 0; ok && i < 2 * COUNT_OF(FORMS); i++) {
        MatrixShape shape = FORMS[i / 2];
        if (argc > 3 && strcmp(argv[3], dtype_name(shape.dtype)) != 0)
            continue;
        bool is_down = i % 2;
        shape.rows = is_down ? HIDDEN : MLP;
        shape.columns = is_down ? MLP : HIDDEN;
        shape.unit = is_down ? SEGMENT_COLUMNS : 0;
        dtype_fixed_levels(shape.dtype, shape.levels);
        Backend *backend = cpu_backend_create(argc > 1 ? argv[1] : "auto", pool, &err);
        ok = backend && time_shape(backend, &shape, &err);
        if (backend)
            backend->destroy(backend);
    }
    pool_destroy(pool);
    return ok ? 0 : log_failure(&err);
}
