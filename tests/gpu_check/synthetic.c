#include "tests/gpu_check/synthetic.h"

#include "common/host/host.h"
#include "common/random.h"
#include "common/tensor/minifloat.h"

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

/* What a code has less than its bits say. */
static int code_bias(const MatrixShape *shape) {
    return shape->fine.type ? fine_code_bias(shape->dtype, shape->fine) : shape->dtype == DTYPE_INT4 ? 8 : 0;
}

static void fill_codes(const MatrixShape *shape, uint64_t key, int8_t *codes) {
    uint64_t kept = ((1u << dtype_bits(shape->dtype)) - 1) * 0x0101010101010101u;
    fill_bits(key, kept, 0, (char *)codes, (size_t)shape->columns);
    int bias = code_bias(shape);
    for (int column = 0; bias && column < shape->columns; column++)
        codes[column] = (int8_t)((uint8_t)codes[column] - bias);
    for (int column = 0; shape->dtype == DTYPE_FP8 && column < shape->columns; column++)
        codes[column] = (int8_t)(codes[column] - e4m3_is_nan((uint8_t)codes[column]));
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
        fill_codes(shape, key, out);
}

/* About the largest, counting from the middle one. */
static float largest_level(Dtype dtype) {
    switch (dtype) {
    case DTYPE_NF4:
    case DTYPE_FP4: return 1;
    case DTYPE_MXFP4:
    case DTYPE_NVFP4: return 6;
    case DTYPE_IQ4: return 128;
    case DTYPE_FP8: return E4M3_LARGEST;
    default: return (float)(1 << (dtype_bits(dtype) - 1));
    }
}

static float nearest_fine(FineType type, float value) {
    uint16_t bits;
    fine_store(type, value, &bits);
    return fine_load(type, &bits);
}

/* For weights of about `size`, in the whole matrix's group that begins at `column`. Scales have both signs
 * where their type does, and one group in 16 has the least that it can: 0, or an E8M0's 2^-127. */
static FineScale make_fine_scale(const MatrixShape *shape, uint64_t key, int column, float size) {
    FineType type = shape->fine.type;
    float step = size / largest_level(shape->dtype), share = noise(key, 3, column);
    float coarse = 1.5f + noise(key, 4, column / COARSE_COLUMNS),
          minimum = size * (share + noise(key, 5, column) / 4);
    if (random_mix(key, (uint64_t)column) % 16 == 0)
        share = minimum = 0;
    FineScale made = {.scale = 1, .minimum_scale = shape->fine.minimums};
    if (type == FINE_INT8) {
        made.scale = nearest_fine(FINE_FP16, step * coarse / 128);
        made.fine = 128 * share;
        made.minimum_scale *= nearest_fine(FINE_FP16, size * coarse / 100);
        made.fine_minimum = shape->fine.minimums ? roundf(100 * minimum / size) : 0;
    } else if (type == FINE_E4M3) {
        made.scale = step * coarse / E4M3_LARGEST;
        made.fine = nearest_fine(type, E4M3_LARGEST * share * share * share);
    } else {
        made.fine = nearest_fine(type, 2 * step * (type == FINE_E8M0 ? fabsf(share) : share));
        made.fine_minimum = shape->fine.minimums ? nearest_fine(type, 2 * minimum) : 0;
    }
    return made;
}

static void fill_fine_scales(const MatrixShape *shape, uint64_t key, float size, FineScale *out) {
    int width = fine_columns(shape->dtype), first = shape->first_column / width;
    for (int group = 0, groups = matrix_fine_groups(shape); group < groups; group++)
        out[group] = make_fine_scale(shape, key, (first + group) * width, size);
}

static bool read_rows(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                      WeightBlock *out, Error *err) {
    (void)context, (void)err;
    float size = 1 / sqrtf((float)shape->columns);
    float largest_code = dtype_is_quantized(shape->dtype) ? largest_level(shape->dtype) : 1;
    int groups = matrix_groups(shape);
    size_t row_bytes = (size_t)shape->columns * dtype_size(shape->dtype);
    for (int row = 0, at = 0; row < rect.rows.count; row++) {
        uint64_t key = random_mix(tensor_key(tensor), (uint64_t)rect.rows.begin + (uint64_t)row);
        fill_values(shape, key, size, (char *)out->values + (size_t)row * row_bytes);
        if (shape->fine.type)
            fill_fine_scales(shape, key, size, out->fine + (size_t)row * (size_t)matrix_fine_groups(shape));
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
    dtype_fixed_levels(shape->dtype, shape->levels);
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

void adapt_to_qwen3_moe(Model *model) {
    const int head_size = 128, experts = 128;
    Layer dense = model->layers[0];
    model->parts |= HEAD_NORMS | PART_BIT(PART_ROUTER) | PARTS_EXPERT;
    model->ropes[0].channels = head_size;
    model->routing = (Routing){8, SCORE_SOFTMAX, 1, 1, 1, true, 1};
    model_set_layers(model, model->layer_count, layer_dense(dense.heads, dense.kv_heads, head_size, 0));
    for (int layer = 0; layer < model->layer_count; layer++)
        model_set_experts(model, layer, experts, dense.mlp);
}

SyntheticModel *synthetic_plan(const ModelSizes *sizes) {
    return synthetic_plan_adapted(sizes, NULL);
}

SyntheticModel *synthetic_plan_adapted(const ModelSizes *sizes, void (*adapt)(Model *)) {
    SyntheticModel *made = must_allocate(1, sizeof *made);
    int head_size = sizes->hidden / sizes->heads;
    Model *model = &made->model;
    *model = model_like(sizes->maths, head_size);
    model->hidden = sizes->hidden;
    model->vocabulary = sizes->vocabulary;
    model_set_layers(model, sizes->layers, layer_dense(sizes->heads, sizes->kv_heads, head_size, sizes->mlp));
    if (adapt)
        adapt(model);
    int *hosts = must_allocate((size_t)sizes->ranks, sizeof *hosts);
    PlanInput input = {.ranks = sizes->ranks, .hosts = hosts, .dtype = DTYPE_FP16};
    MUST(plan_make(&made->model, &input, &made->plan, &failure));
    free(hosts);
    return made;
}

/* A router's logits are spread so that the last expert to be chosen has little weight, and a near tie that
 * rounding tips changes little. Wider still, they would magnify the rounding itself. */
static bool read_model_rows(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                            WeightBlock *out, Error *err) {
    read_rows(context, tensor, rect, shape, out, err);
    bool is_router = PARTS[tensor.part].role == ROLE_ROUTER && !tensor.bias;
    float factor = (tensor.part == PART_ROUTER ? 12.0f : 1.0f) / sqrtf((float)shape->columns);
    for (int i = 0; is_router && i < rect.rows.count * shape->columns; i++)
        ((float *)out->values)[i] *= factor;
    return true;
}

void synthetic_load(SyntheticModel *model, Rig *rig) {
    Placement placement = {
        .model = &model->model, .shard = model->plan.shards, .dtype = rig->dtype, .backend = rig->backend};
    Limits limits = {.max_context = rig->limits.context,
                     .max_batch_tokens = rig->limits.batch.rows,
                     .max_requests = rig->limits.batch.sequences,
                     .kv_pages = rig_pages(rig),
                     .state_slots = rig->limits.batch.sequences};
    Stream stream = make_stream();
    stream.source.read = read_model_rows;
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
