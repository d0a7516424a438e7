#include "tests/gpu_check/synthetic.h"

#include "common/host/host.h"
#include "common/random.h"
#include "common/tensor/half.h"

#include <math.h>
#include <stdlib.h>

Pool *synthetic_pool(void) {
    static Pool *pool;
    if (!pool)
        pool = pool_create(host_usable_cores(""), &failure);
    MUST(pool);
    return pool;
}

/* Random bytes, of which only the `kept` bits are, and the `set` bits are 1. */
static void fill_bits(uint64_t key, uint64_t kept, uint64_t set, char *out, size_t bytes) {
    size_t whole = bytes / 8;
    for (size_t i = 0; i < whole; i++)
        memcpy(out + 8 * i, &(uint64_t){(random_mix(key, i) & kept) | set}, 8);
    memcpy(out + 8 * whole, &(uint64_t){(random_mix(key, whole) & kept) | set}, bytes % 8);
}

/* A float is a random sign and fraction, with the exponent of `size`. */
static void fill_values(const MatrixShape *shape, uint64_t key, float size, void *out) {
    const uint64_t each_half = 0x0001000100010001;
    size_t columns = (size_t)shape->columns;
    if (shape->dtype == DTYPE_FP32)
        for (int column = 0; column < shape->columns; column++)
            ((float *)out)[column] = noise(key, 0, column);
    else if (shape->dtype == DTYPE_FP16)
        fill_bits(key, 0x83ff * each_half, (fp16_from_float(size) & 0x7c00u) * each_half, out, 2 * columns);
    else if (shape->dtype == DTYPE_BF16)
        fill_bits(key, 0x807f * each_half, (bf16_from_float(size) & 0x7f80u) * each_half, out, 2 * columns);
    else
        fill_bits(key, (shape->dtype == DTYPE_INT8 ? 0xffff : 0x0f0f) * each_half, 0, out, columns);
    int8_t *codes = out;
    for (size_t column = 0; shape->dtype == DTYPE_INT4 && column < columns; column++)
        codes[column] = (int8_t)(codes[column] - 8);
}

static bool read_rows(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                      WeightBlock *out, Error *err) {
    (void)context, (void)err;
    float size = 1 / sqrtf((float)shape->columns);
    float largest_code = shape->dtype == DTYPE_INT8 ? 128.0f : shape->dtype == DTYPE_INT4 ? 8.0f : 1.0f;
    int groups = matrix_groups(shape);
    size_t row_bytes = (size_t)shape->columns * dtype_size(shape->dtype);
    for (int row = 0, at = 0; row < rect.rows.count; row++) {
        uint64_t key = random_mix(tensor_key(tensor), (uint64_t)rect.rows.begin + (uint64_t)row);
        fill_values(shape, key, size, (char *)out->values + (size_t)row * row_bytes);
        for (int group = 0; group < groups; group++, at++) {
            out->scales[at] = size * (1.5f + noise(key, 1, group)) / largest_code;
            if (shape->zero_points)
                out->zeros[at] = (int8_t)floorf(noise(key, 2, group) * largest_code);
        }
    }
    for (int column = 0; shape->scattered_groups && column < shape->columns; column++)
        out->column_groups[column] = (int32_t)(random_mix(0, (uint64_t)column) % (uint64_t)groups);
    return true;
}

static Stream make_stream(void) {
    return (Stream){
        .source = {.read = read_rows}, .pool = synthetic_pool(), .buffer_bytes = STREAM_MAX_BYTES};
}

typedef struct {
    Backend *backend;
    Matrix *matrix;
} Target;

static bool write_rows(void *context, const WeightBlock *block, Error *err) {
    const Target *target = context;
    return target->backend->matrix_write(target->backend, target->matrix, block, err);
}

static void set_levels(MatrixShape *shape) {
    for (int code = 0; dtype_has_levels(shape->dtype) && code < LEVELS; code++)
        shape->levels[code] = sinf(0.19f * (float)code - 1.4f);
}

/* The weights depend on `tensor`. */
static void fill_matrix(Rig *rig, Matrix *matrix, MatrixShape shape, TensorId tensor) {
    Target target = {rig->backend, matrix};
    Transfer transfer = {.tensor = tensor,
                         .rect = {{0, shape.rows}, {0, shape.columns}},
                         .shape = shape,
                         .context = &target,
                         .write = write_rows};
    Stream stream = make_stream();
    if (shape.rows < 64) /* blocks of a few rows, which straddle panels */
        stream.buffer_bytes = 40 * (uint64_t)shape.columns;
    MUST(stream_open(&stream, 0, &failure) && stream_move(&stream, &transfer, &failure));
    stream_close(&stream);
}

Matrix *synthetic_matrix(Rig *rig, MatrixShape shape) {
    set_levels(&shape);
    Matrix *matrix = rig->backend->matrix_create(rig->backend, &shape, &failure);
    MUST(matrix);
    fill_matrix(rig, matrix, shape, (TensorId){0});
    return matrix;
}

MatrixGroup *synthetic_group(Rig *rig, Part part, MatrixShape *shapes, int count) {
    for (int i = 0; i < count; i++)
        set_levels(&shapes[i]);
    MatrixGroup *group = rig->backend->group_create(rig->backend, shapes, count, &failure);
    MUST(group);
    for (int i = 0; i < count; i++)
        fill_matrix(rig, group->members[i], shapes[i], (TensorId){.part = part, .expert = i});
    return group;
}

SyntheticModel *synthetic_plan(const ModelSizes *sizes) {
    SyntheticModel *made = must_allocate(1, sizeof *made);
    int head_size = sizes->hidden / sizes->heads;
    Model *model = &made->model;
    *model = model_like(sizes->maths, head_size);
    model->hidden = sizes->hidden;
    model->vocabulary = sizes->vocabulary;
    model_set_layers(model, sizes->layers, layer_dense(sizes->heads, sizes->kv_heads, head_size, sizes->mlp));
    int *hosts = must_allocate((size_t)sizes->ranks, sizeof *hosts);
    PlanInput input = {.ranks = sizes->ranks, .hosts = hosts, .dtype = DTYPE_FP16};
    MUST(plan_make(&made->model, &input, &made->plan, &failure));
    free(hosts);
    return made;
}

void synthetic_load(SyntheticModel *model, Rig *rig) {
    Placement placement = {
        .model = &model->model, .shard = model->plan.shards, .dtype = rig->dtype, .backend = rig->backend};
    Limits limits = {.max_context = rig->limits.context,
                     .max_batch_tokens = rig->limits.batch.rows,
                     .max_requests = rig->limits.batch.sequences,
                     .kv_pages = rig_pages(rig)};
    Stream stream = make_stream();
    MUST(weights_load(&placement, &stream, &model->weights, &failure));
    model->forward = forward_create(&placement, &model->weights, &limits, collectives_alone(), &failure);
    MUST(model->forward);
}

void synthetic_free(SyntheticModel *model) {
    forward_free(model->forward);
    weights_free(&model->weights);
    plan_free(&model->plan);
    free(model);
}
