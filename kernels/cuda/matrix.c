/* Packs matrices as kernels.h describes them, on their way through the pinned buffer. */
#include "common/tensor/half.h"
#include "kernels/cuda/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STAGED_SCALES = STAGING_BYTES / sizeof(PackedScale) };

/* ---- Creating ---- */

static bool segments_have_width(const MatrixShape *shape, int width) {
    for (int begin = 0; begin < shape->columns; begin += width)
        if (matrix_segment_end(shape, begin) != MIN(begin + width, shape->columns))
            return false;
    return true;
}

static int lane_columns(Dtype dtype) {
    return LANE_BITS / dtype_bits(dtype);
}

static size_t row_bytes(const PackedMatrix *packed) {
    return (size_t)packed->stride * (size_t)dtype_bits(packed->dtype) / 8;
}

/* Sets the shift that gives a column's group. It stays 0 where only a table can. */
static void describe_groups(const MatrixShape *shape, PackedMatrix *packed) {
    packed->groups = matrix_groups(shape);
    packed->mixed = shape->scattered_groups > 0;
    for (int width = SEGMENT_COLUMNS; !packed->mixed && width >= lane_columns(shape->dtype); width /= 2) {
        if (segments_have_width(shape, width)) {
            packed->group_shift = __builtin_ctz((unsigned)width);
            return;
        }
    }
    for (int column = 0; column < shape->columns; column = matrix_segment_end(shape, column))
        packed->mixed |= column % lane_columns(shape->dtype) != 0;
}

/* All of a matrix but its memory. Tensor cores need both operands in one type, so the 16-bit floats of a
 * quantized model are held in that of its activations. */
static Matrix *describe_matrix(Cuda *cuda, const MatrixShape *shape, Error *err) {
    Dtype activations = cuda->options.activations;
    Matrix *matrix = cuda_allocate(cuda, MEMORY_HOST, sizeof *matrix, err);
    if (!matrix)
        return NULL;
    bool quantized = dtype_is_quantized(shape->dtype);
    PackedMatrix packed = {.dtype = quantized || shape->dtype == DTYPE_FP32 ? shape->dtype : activations,
                           .product = shape->dtype == DTYPE_FP32 ? DTYPE_FP32 : activations,
                           .rows = ROUND_UP(shape->rows, PANEL_ROWS),
                           .columns = shape->columns};
    if (shape->fine.type) {
        cuda_describe_fine(shape, &packed);
    } else {
        packed.stride = ROUND_UP(shape->columns, MAX(PANEL_ROWS, lane_columns(shape->dtype)));
        if (quantized)
            describe_groups(shape, &packed);
        cuda_pack_levels(&packed, shape->levels, 1);
    }
    *matrix = (Matrix){*shape, packed};
    return matrix;
}

typedef enum { ARRAY_VALUES, ARRAY_SCALES, ARRAY_GROUPS, ARRAY_KINDS } ArrayKind;

static bool has_array(const PackedMatrix *packed, ArrayKind kind) {
    bool has_groups = dtype_is_quantized(packed->dtype) && !packed->fine.form.type;
    return kind == ARRAY_GROUPS ? has_groups && (packed->mixed || packed->group_shift == 0)
                                : kind == ARRAY_VALUES || has_groups;
}

/* Each is a multiple of 64, so arrays that follow one another stay aligned. */
static size_t array_bytes(const PackedMatrix *packed, ArrayKind kind) {
    if (packed->fine.form.type)
        return cuda_fine_bytes(packed);
    size_t rows = (size_t)packed->rows;
    return kind == ARRAY_VALUES   ? ROUND_UP(rows * row_bytes(packed), 64)
           : kind == ARRAY_SCALES ? rows * (size_t)packed->groups * sizeof(PackedScale)
                                  : (size_t)packed->stride * sizeof(int32_t);
}

/* The driver rounds a large allocation up to 2 MiB, which would waste much of each expert. So they share one.
 */
static bool allocate_arrays(Cuda *cuda, Matrix *const *matrices, int count, ArrayKind kind, Error *err) {
    size_t bytes = 0;
    bool wanted = false;
    for (int i = 0; i < count; i++) {
        wanted |= has_array(&matrices[i]->packed, kind);
        bytes += array_bytes(&matrices[i]->packed, kind);
    }
    if (!wanted)
        return true;
    char *next = cuda_allocate(cuda, MEMORY_DEVICE, bytes, err);
    if (!next)
        return false;
    for (int i = 0; i < count; next += array_bytes(&matrices[i++]->packed, kind)) {
        PackedMatrix *packed = &matrices[i]->packed;
        if (kind == ARRAY_VALUES)
            packed->values = next;
        else if (kind == ARRAY_SCALES)
            packed->scales = (PackedScale *)next;
        else
            packed->column_groups = (int32_t *)next;
    }
    return true;
}

/* Scattered groups get their table with their weights instead. */
static bool tabulate_segments(Cuda *cuda, const Matrix *matrix, Error *err) {
    const MatrixShape *shape = &matrix->shape;
    if (!matrix->packed.column_groups || shape->scattered_groups || shape->columns == 0)
        return true;
    int32_t *groups = malloc((size_t)shape->columns * sizeof *groups);
    if (!groups)
        return error_no_memory(err);
    for (int group = 0, column = 0; column < shape->columns; group++)
        for (int end = matrix_segment_end(shape, column); column < end; column++)
            groups[column] = group;
    bool ok = cuda_upload_bytes(cuda, matrix->packed.column_groups, groups,
                                (size_t)shape->columns * sizeof *groups, err);
    free(groups);
    return ok;
}

static bool allocate_matrices(Cuda *cuda, Matrix *const *matrices, int count, Error *err) {
    bool ok = true;
    for (ArrayKind kind = 0; ok && kind < ARRAY_KINDS; kind++)
        ok = allocate_arrays(cuda, matrices, count, kind, err);
    for (int i = 0; ok && i < count; i++) {
        if (matrices[i]->shape.fine.type)
            cuda_set_fine_arrays(&matrices[i]->packed);
        else
            ok = tabulate_segments(cuda, matrices[i], err);
    }
    return ok;
}

Matrix *cuda_matrix_create(Backend *backend, const MatrixShape *shape, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Matrix *matrix = describe_matrix(cuda, shape, err);
    if (!matrix || !allocate_matrices(cuda, &matrix, 1, err))
        return NULL;
    if (matrix->packed.fine.lead)
        cuda->shifted_columns = MAX(cuda->shifted_columns, matrix->packed.stride);
    return matrix;
}

/* One kernel serves all the members, so if the groups of any are mixed, all count as mixed. */
static bool make_table(Cuda *cuda, const MatrixGroup *group, GroupTable *table, Error *err) {
    size_t bytes = (size_t)group->count * sizeof *table->members;
    PackedExpert *members = cuda_allocate(cuda, MEMORY_HOST, bytes, err);
    table->members = members ? cuda_allocate(cuda, MEMORY_DEVICE, bytes, err) : NULL;
    if (!table->members)
        return false;
    for (int i = 0; i < group->count; i++) {
        const Matrix *matrix = group->members[i];
        members[i] = (PackedExpert){matrix->packed, matrix->shape.first_column == 0};
        table->form.dtype = matrix->packed.dtype;
        table->form.product = matrix->packed.product;
        table->form.fine.form = matrix->packed.fine.form;
        table->form.mixed |= matrix->packed.mixed;
        table->form.stride = MAX(table->form.stride, matrix->packed.stride);
    }
    return cuda_upload_bytes(cuda, table->members, members, bytes, err);
}

MatrixGroup *cuda_group_create(Backend *backend, const MatrixShape *shapes, int count, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    MatrixGroup *group = cuda_allocate(cuda, MEMORY_HOST, sizeof *group, err);
    Matrix **members = group ? cuda_allocate(cuda, MEMORY_HOST, (size_t)count * sizeof(Matrix *), err) : NULL;
    GroupTable *table = members ? cuda_allocate(cuda, MEMORY_HOST, sizeof *table, err) : NULL;
    if (!table)
        return NULL;
    *group = (MatrixGroup){count, members, table};
    for (int i = 0; i < count; i++) {
        members[i] = describe_matrix(cuda, &shapes[i], err);
        if (!members[i])
            return NULL;
        if (members[i]->packed.fine.lead) {
            error_runtime(err, "a GPU cannot cut an expert at column %d, which is inside a run of %d",
                          shapes[i].first_column, FINE_RUN_COLUMNS);
            return NULL;
        }
    }
    return allocate_matrices(cuda, members, count, err) && make_table(cuda, group, table, err) ? group : NULL;
}

/* ---- Writing ---- */

typedef struct {
    const Matrix *matrix;
    const WeightBlock *block;
    size_t first_scale; /* of those on their way */
} Writing;

/* Eight int4 codes as a word: those of even columns in its low half, and the others in its high half. */
static uint32_t interleave_nibbles(const int8_t *codes) {
    uint64_t bytes;
    memcpy(&bytes, codes, sizeof bytes);
    bytes = (bytes ^ 0x0808080808080808) & 0x0f0f0f0f0f0f0f0f;
    /* Bytes 0, 1, 4 and 5 each take the code that is two bytes further on. */
    bytes |= bytes >> 12;
    return (uint32_t)((bytes & 0xff) | (bytes >> 24 & 0xff00) | (bytes << 8 & 0xff0000) |
                      (bytes >> 16 & 0xff000000));
}

static void pack_int4(const int8_t *restrict codes, size_t count, uint32_t *restrict out) {
    for (size_t i = 0; i < count / 8; i++)
        out[i] = interleave_nibbles(codes + 8 * i);
    if (count % 8) {
        int8_t last[8] = {0};
        memcpy(last, codes + count / 8 * 8, count % 8);
        out[count / 8] = interleave_nibbles(last);
    }
}

static void pack_codes(Dtype dtype, const int8_t *restrict codes, size_t count, uint8_t *restrict out) {
    if (dtype_bits(dtype) == 8) {
        int offset = cuda_code_offset(dtype);
        for (size_t i = 0; i < count; i++)
            out[i] = (uint8_t)(codes[i] + offset);
        return;
    }
    for (size_t i = 0; i < count / 2; i++)
        out[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    if (count % 2)
        out[count / 2] = (uint8_t)codes[count - 1];
}

/* From one 16-bit float to the other. False if one is too large. */
static bool convert_floats(const uint16_t *restrict from, size_t count, Dtype to, uint16_t *restrict out) {
    if (to == DTYPE_BF16) {
        for (size_t i = 0; i < count; i++)
            out[i] = bf16_from_float(fp16_to_float(from[i]));
        return true;
    }
    float largest = cuda_largest_weight(to);
    int too_large = 0;
    for (size_t i = 0; i < count; i++) {
        float value = bf16_to_float(from[i]);
        too_large |= fabsf(value) > largest;
        out[i] = fp16_from_float(value);
    }
    return !too_large;
}

static bool fill_rows(const void *context, size_t first, size_t count, void *out, Error *err) {
    const Writing *writing = context;
    const PackedMatrix *packed = &writing->matrix->packed;
    Dtype dtype = writing->matrix->shape.dtype;
    size_t columns = (size_t)packed->columns, pitch = row_bytes(packed);
    size_t whole_bytes = columns * (size_t)dtype_bits(dtype) / 8;
    for (size_t row = 0; row < count; row++) {
        const void *from = (const char *)writing->block->values + (first + row) * columns * dtype_size(dtype);
        void *to = (char *)out + row * pitch;
        memset((char *)to + whole_bytes, 0, pitch - whole_bytes);
        if (dtype == DTYPE_INT4)
            pack_int4(from, columns, to);
        else if (packed->scales)
            pack_codes(dtype, from, columns, to);
        else if (dtype == packed->dtype)
            memcpy(to, from, whole_bytes);
        else if (!convert_floats(from, columns, packed->dtype, to))
            return cuda_refuse_range(packed->product, err);
    }
    return true;
}

static bool fill_scales(const void *context, size_t first, size_t count, void *out, Error *err) {
    const Writing *writing = context;
    const Matrix *matrix = writing->matrix;
    PackedScale *scales = out;
    for (size_t i = 0, at = writing->first_scale + first; i < count; i++, at++) {
        int zero_point = matrix->shape.zero_points ? writing->block->zeros[at] : 0;
        if (!cuda_pack_scale(&matrix->packed, writing->block->scales[at], zero_point, &scales[i]))
            return cuda_refuse_range(matrix->packed.product, err);
    }
    return true;
}

/* A block may end inside a panel, so a kernel deals its scales out. */
static bool write_scales(Cuda *cuda, Writing *writing, Error *err) {
    const PackedMatrix *packed = &writing->matrix->packed;
    Range rows = writing->block->rows;
    size_t all = (size_t)rows.count * (size_t)packed->groups,
           above = (size_t)rows.begin * (size_t)packed->groups;
    for (size_t count; writing->first_scale < all; writing->first_scale += count) {
        count = MIN(all - writing->first_scale, STAGED_SCALES);
        Upload upload = {cuda->staging, count, sizeof(PackedScale), fill_scales, writing};
        if (!cuda_upload(cuda, &upload, err) ||
            !cuda_ok(cuda,
                     launch_place_scales(&cuda->queue, *packed, above + writing->first_scale, (int)count,
                                         cuda->staging),
                     "packing weights", err))
            return false;
    }
    return true;
}

bool cuda_matrix_write(Backend *backend, Matrix *matrix, const WeightBlock *block, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const PackedMatrix *packed = &matrix->packed;
    if (packed->columns == 0)
        return true;
    if (matrix->shape.fine.type)
        return cuda_write_fine(cuda, matrix, block, err);
    if (matrix->shape.scattered_groups && block->rows.begin == 0 &&
        !cuda_upload_bytes(cuda, packed->column_groups, block->column_groups,
                           (size_t)packed->columns * sizeof(int32_t), err))
        return false;
    Writing writing = {matrix, block, 0};
    Upload upload = {(char *)packed->values + (size_t)block->rows.begin * row_bytes(packed),
                     (size_t)block->rows.count, row_bytes(packed), fill_rows, &writing};
    pthread_mutex_lock(&cuda->upload_lock);
    bool ok = cuda_upload(cuda, &upload, err) && write_scales(cuda, &writing, err);
    pthread_mutex_unlock(&cuda->upload_lock);
    return ok;
}
