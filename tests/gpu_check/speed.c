/* The tables of times. */
#include "tests/gpu_check/synthetic.h"
#include "tests/gpu_check/timing.h"

#include <stdio.h>
#include <stdlib.h>

static const ModelSizes LARGE[] = {
    {"Llama-2-7B", LLAMA_LIKE, 32, 4096, 11008, 32000, 32, 32, 1},
    {"BLOOM-176B, on one of 8 ranks", BLOOM_LIKE, 70, 14336, 57344, 250880, 112, 112, 8},
};

static const ModelSizes SMALL[] = {
    {"A toy Llama", LLAMA_LIKE, 1, 32, 64, 64, 1, 1, 1},
    {"A toy BLOOM, on one of 2 ranks", BLOOM_LIKE, 1, 32, 256, 64, 2, 2, 2},
};

static const Dtype DTYPES[] = {DTYPE_FP16, DTYPE_BF16, DTYPE_INT8, DTYPE_INT4, DTYPE_NF4};

/* Forms that checkpoints bring, which are timed in the largest of a layer's products. */
static const struct {
    const char *name;
    MatrixShape shape;
} STORED[] = {{"fp8", {.dtype = DTYPE_FP8}},
              {"Q8_0", {FORM_Q8_0}},
              {"Q6_K", {FORM_Q6_K}},
              {"Q4_K", {FORM_Q4_K}},
              {"MXFP4", {FORM_MXFP4}}};

enum { BATCHES = 4, DECODE_BATCHES = 2 }; /* whole steps are timed for the first few */
static const int LARGE_BATCHES[BATCHES] = {1, 16, 64, 512}, SMALL_BATCHES[BATCHES] = {1, 2, 9, 66};

static const double TARGET_SHARE = 0.8, TARGET_INT8_GAIN = 1.7;

typedef struct {
    bool small;
    double bandwidth;
    const int *batches;
    int context;
    const ModelSizes *sizes;
    const Model *model;
    const Shard *shard;
    double cublas_layer[BATCHES], cublas_head[BATCHES]; /* seconds for their products */
} Bench;

static void print_cell(const Bench *bench, double seconds, double bytes, double cublas_seconds) {
    printf(" | %9.1f %4.0f%%", seconds * 1e6, 100 * bytes / seconds / bench->bandwidth);
    if (cublas_seconds > 0)
        printf(" %5.2fx", cublas_seconds / seconds);
    else
        printf("%7s", "");
}

static void print_heading(const Bench *bench, const char *title, int batches) {
    printf("\n%-28s", title);
    for (int i = 0; i < batches; i++)
        printf(" | %15d token%s", bench->batches[i], bench->batches[i] == 1 ? " " : "s");
    putchar('\n');
}

/* ---- Products ---- */

typedef struct {
    const char *name;
    Part first, last; /* the parts that are stacked in it */
} Product;

static const Product PRODUCTS[] = {{"qkv", PART_QUERY, PART_VALUE},
                                   {"output", PART_OUTPUT, PART_OUTPUT},
                                   {"up", PART_GATE, PART_UP},
                                   {"down", PART_DOWN, PART_DOWN},
                                   {"head", PART_HEAD, PART_HEAD}};

static MatrixShape shape_of(const Bench *bench, const Product *product, Dtype dtype) {
    MatrixShape shape = shard_shape(bench->model, bench->shard, (TensorId){.part = product->last}, dtype);
    for (Part part = product->first; part < product->last; part++)
        if (model_has(bench->model, (TensorId){.part = part}))
            shape.rows += shard_rect(bench->model, bench->shard, (TensorId){.part = part}).rows.count;
    return shape;
}

typedef struct {
    MatmulOp op;
    int copies;
    Matrix **matrices;
} Multiplying;

static void multiply(Rig *rig, const void *context, int repeat) {
    const Multiplying *work = context;
    MatmulOp op = work->op;
    op.rows = rig->batch.count.rows;
    op.matrix = work->matrices[repeat % work->copies];
    CALL(rig, matmul, &op);
}

static void time_product(const Bench *bench, const char *name, const char *form, const MatrixShape *shape,
                         const double *cublas) {
    Rig rig = rig_open_gpu(0, shape->dtype, true);
    int most = bench->batches[BATCHES - 1];
    Multiplying work = {.op = {.input = rig_noise(&rig, BUFFER_ACTIVATION, most, shape->columns, 1),
                               .output = rig_buffer(&rig, shape->unit ? BUFFER_PARTIAL : BUFFER_ACTIVATION,
                                                    most, shape->rows)},
                        .copies = copies_to_pass_cache(matrix_bytes(shape), bench->small)};
    work.matrices = must_allocate((size_t)work.copies, sizeof(Matrix *));
    for (int i = 0; i < work.copies; i++)
        work.matrices[i] = synthetic_matrix(&rig, *shape);
    rig_prepare(&rig, most, most, 1, 0);
    printf("%-6s %6d x %-6d %-5s", name, shape->rows, shape->columns, form);
    for (int i = 0; i < BATCHES; i++) {
        rig_describe_decode(&rig, bench->batches[i], 0);
        double seconds = time_operation(&rig, multiply, &work, bench->small);
        print_cell(bench, seconds, (double)matrix_bytes(shape), cublas[i]);
    }
    putchar('\n');
    free(work.matrices);
    rig_close(&rig);
}

static void time_products(Bench *bench) {
    print_heading(bench, "Products", BATCHES);
    for (const Product *product = PRODUCTS; product < PRODUCTS + COUNT_OF(PRODUCTS); product++) {
        MatrixShape shape = shape_of(bench, product, DTYPE_FP16);
        double cublas[BATCHES];
        time_cublas(shape.rows, shape.columns, bench->batches, BATCHES, cublas, bench->small);
        for (int i = 0; i < BATCHES; i++)
            (product->last == PART_HEAD ? bench->cublas_head : bench->cublas_layer)[i] += cublas[i];
        for (size_t d = 0; d < COUNT_OF(DTYPES); d++) {
            shape = shape_of(bench, product, DTYPES[d]);
            if (shape.dtype == DTYPES[d]) /* a head never has 4 bits */
                time_product(bench, product->name, dtype_name(shape.dtype), &shape, cublas);
        }
        for (size_t i = 0; product->last == PART_UP && i < COUNT_OF(STORED); i++) {
            MatrixShape stored = STORED[i].shape;
            stored.rows = shape.rows, stored.columns = shape.columns;
            time_product(bench, product->name, STORED[i].name, &stored, cublas);
        }
    }
}

/* ---- The other kernels ---- */

typedef enum { KERNEL_NORM, KERNEL_STORE, KERNEL_ATTEND, KERNEL_ACTIVATE, KERNEL_SAMPLE, KERNELS } Kernel;

static const char *const KERNEL_NAMES[KERNELS] = {"add and norm", "rotate and store", "attend", "activate",
                                                  "sample"};

typedef struct {
    Kernel kernel;
    const Bench *bench;
    Buffer *residual, *partial, *weight, *normed, *qkv, *angles, *attended, *expanded, *activated, *logits;
    int copies;
    KvCache **caches;
} Workpiece;

static LayerShare share_of(const Bench *bench) {
    return shard_share(bench->shard, &bench->model->layers[0]);
}

static bool is_gated(const Model *model) {
    return model_has(model, (TensorId){.part = PART_GATE});
}

static void queue_kernel(Rig *rig, const void *context, int repeat) {
    const Workpiece *layer = context;
    const Model *model = layer->bench->model;
    int rows = rig->batch.count.rows, heads = share_of(layer->bench).heads.count;
    KvCache *cache = layer->caches[repeat % layer->copies];
    switch (layer->kernel) {
    case KERNEL_NORM:
        CALL(rig, add, &(AddOp){.rows = rows, .residual = layer->residual, .partial = layer->partial});
        CALL(rig, norm,
             &(NormOp){rows, model->norm, 1e-5f, layer->residual, layer->weight, NULL, layer->normed});
        break;
    case KERNEL_STORE:
        CALL(rig, store,
             &(StoreOp){.qkv = layer->qkv, .heads = heads, .angles = layer->angles, .cache = cache});
        break;
    case KERNEL_ATTEND:
        CALL(rig, attend,
             &(AttendOp){layer->qkv, heads, model->layers[0].heads / model->layers[0].kv_heads,
                         .cache = cache, .scale = 1, .output = layer->attended});
        break;
    case KERNEL_ACTIVATE:
        CALL(rig, activate,
             &(ActivateOp){rows, model->activation, is_gated(model), layer->expanded, layer->activated,
                           .limit = 0});
        break;
    default: CALL(rig, sample, &(SampleOp){{0, rig->batch.count.outputs}, layer->logits});
    }
}

static double kv_bytes(const Bench *bench, int positions) {
    return 2.0 * sizeof(uint16_t) * positions * share_of(bench).kv_heads.count *
           bench->model->layers[0].head_size;
}

static double bytes_in(const Buffer *buffer, int rows) {
    return (double)rows * buffer->columns * (double)buffer->element_size;
}

/* The least that it must read and write. */
static double kernel_bytes(const Workpiece *layer, BatchCounts count) {
    int rows = count.rows;
    switch (layer->kernel) {
    case KERNEL_NORM: return 3 * bytes_in(layer->residual, rows) + bytes_in(layer->normed, rows);
    case KERNEL_STORE: return 2 * bytes_in(layer->qkv, rows);
    case KERNEL_ATTEND:
        return kv_bytes(layer->bench, count.sequences * layer->bench->context) +
               2 * bytes_in(layer->attended, rows);
    case KERNEL_ACTIVATE: return bytes_in(layer->expanded, rows) + bytes_in(layer->activated, rows);
    default: return bytes_in(layer->logits, count.outputs);
    }
}

static Workpiece make_layer(Rig *rig, const Bench *bench, Kernel kernel) {
    const Model *model = bench->model;
    int rows = rig->limits.batch.rows, sequences = rig->limits.batch.sequences,
        size = model->layers[0].head_size;
    int queries = share_of(bench).heads.count * size, mlp = share_of(bench).mlp.count;
    uint64_t cache_bytes = (uint64_t)kv_bytes(bench, sequences * bench->context);
    Workpiece layer = {
        .kernel = kernel,
        .bench = bench,
        .residual = rig_buffer(rig, BUFFER_FLOAT, rows, model->hidden),
        .partial = rig_noise(rig, BUFFER_PARTIAL, rows, model->hidden, 1),
        .weight = rig_noise(rig, BUFFER_FLOAT, 1, model->hidden, 2),
        .normed = rig_buffer(rig, BUFFER_ACTIVATION, rows, model->hidden),
        .qkv =
            rig_noise(rig, BUFFER_ACTIVATION, rows, queries + 2 * share_of(bench).kv_heads.count * size, 3),
        .angles = model->ropes[0].channels ? rig_noise(rig, BUFFER_FLOAT, rows, size, 4) : NULL,
        .attended = rig_buffer(rig, BUFFER_ACTIVATION, rows, queries),
        .expanded = rig_noise(rig, BUFFER_ACTIVATION, rows, mlp * (1 + is_gated(model)), 5),
        .activated = rig_buffer(rig, BUFFER_ACTIVATION, rows, mlp),
        .logits = rig_noise(rig, BUFFER_FLOAT, sequences, model->vocabulary, 6),
        .copies = copies_to_pass_cache(cache_bytes, bench->small)};
    layer.caches = must_allocate((size_t)layer.copies, sizeof(KvCache *));
    for (int i = 0; i < layer.copies; i++)
        layer.caches[i] = rig_cache(rig, share_of(bench).kv_heads.count, size);
    return layer;
}

/* The last batch is one prompt, and the others decode. */
static void time_kernel(const Bench *bench, Kernel kernel, int batch) {
    int rows = bench->batches[batch], sequences = batch == BATCHES - 1 ? 1 : rows;
    Rig rig = rig_open_gpu(0, DTYPE_FP16, true);
    rig_prepare(&rig, rows, sequences, bench->context, bench->model->vocabulary);
    Workpiece layer = make_layer(&rig, bench, kernel);
    if (sequences == rows)
        rig_describe_decode(&rig, rows, bench->context - 1);
    else
        rig_describe(&rig, &(Range){bench->context - rows, rows}, 1);
    double seconds = time_operation(&rig, queue_kernel, &layer, bench->small);
    print_cell(bench, seconds, kernel_bytes(&layer, rig.batch.count), 0);
    free(layer.caches);
    rig_close(&rig);
}

static void time_kernels(const Bench *bench) {
    print_heading(bench, "Other kernels, in fp16", BATCHES);
    for (Kernel kernel = 0; kernel < KERNELS; kernel++) {
        printf("%-28s", KERNEL_NAMES[kernel]);
        for (int batch = 0; batch < BATCHES; batch++)
            time_kernel(bench, kernel, batch);
        putchar('\n');
    }
}

/* ---- Whole steps ---- */

typedef struct {
    Rig rig;
    SyntheticModel *model;
    TokenLogprob *results;
} Decoding;

static void decode(void *context) {
    Decoding *work = context;
    MUST(forward_step(work->model->forward, &work->rig.batch, work->results, &failure));
    if (work->results[0].token == TOKEN_NOT_FINITE)
        fail("a decode step gave logits that are not finite");
}

/* That a step multiplies by. */
static double weight_bytes(const Bench *bench, int layers, Dtype dtype) {
    double bytes = 0;
    for (const Product *product = PRODUCTS; product < PRODUCTS + COUNT_OF(PRODUCTS); product++) {
        MatrixShape shape = shape_of(bench, product, dtype);
        bytes += (double)matrix_bytes(&shape) * (product->last == PART_HEAD ? 1 : layers);
    }
    return bytes;
}

static double step_bytes(const Bench *bench, int layers, Dtype dtype, int batch) {
    return weight_bytes(bench, layers, dtype) +
           layers * kv_bytes(bench, bench->batches[batch] * bench->context);
}

/* Returns the seconds for one token. */
static double time_steps(const Bench *bench, const ModelSizes *sizes, Dtype dtype) {
    int most = bench->batches[DECODE_BATCHES - 1];
    Decoding work = {rig_open_gpu(0, dtype, true), synthetic_plan(sizes),
                     must_allocate((size_t)most, sizeof(TokenLogprob))};
    rig_reserve(&work.rig, most, most, bench->context, sizes->vocabulary);
    synthetic_load(work.model, &work.rig);
    double seconds[DECODE_BATCHES];
    printf("%-28s", dtype_name(dtype));
    for (int i = 0; i < DECODE_BATCHES; i++) {
        rig_describe_decode(&work.rig, bench->batches[i], bench->context - 1);
        seconds[i] = time_best(decode, &work, bench->small);
        print_cell(bench, seconds[i], step_bytes(bench, sizes->layers, dtype, i),
                   sizes->layers * bench->cublas_layer[i] + bench->cublas_head[i]);
    }
    putchar('\n');
    free(work.results);
    synthetic_free(work.model);
    rig_close(&work.rig);
    return seconds[0];
}

/* With as many layers as fit, and are quick to load. */
static void time_decoding(const Bench *bench) {
    size_t free_bytes, total_bytes;
    MUST_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    double room = (double)MIN(free_bytes / 4 * 3, 18 * GIB);
    ModelSizes sizes = *bench->sizes;
    while (sizes.layers > 1 && step_bytes(bench, sizes.layers, DTYPE_FP16, DECODE_BATCHES - 1) > room)
        sizes.layers--;
    char title[64];
    snprintf(title, sizeof title, "Decode steps, %d of %d layers", sizes.layers, bench->sizes->layers);
    print_heading(bench, title, DECODE_BATCHES);
    double seconds[DTYPE_FP4 + 1];
    for (size_t d = 0; d < COUNT_OF(DTYPES); d++)
        seconds[DTYPES[d]] = time_steps(bench, &sizes, DTYPES[d]);

    double share = step_bytes(bench, sizes.layers, DTYPE_FP16, 0) / seconds[DTYPE_FP16] / bench->bandwidth;
    double gain = seconds[DTYPE_FP16] / seconds[DTYPE_INT8];
    printf("\ntarget %s: one token in fp16 reaches %.0f%% of the bandwidth, against %.0f%%\n",
           share >= TARGET_SHARE ? "met" : "missed", 100 * share, 100 * TARGET_SHARE);
    printf("target %s: int8 is %.2f times as fast as fp16, against %.1f\n",
           gain >= TARGET_INT8_GAIN ? "met" : "missed", gain, TARGET_INT8_GAIN);
}

void report_speed(bool small) {
    Bench common = {.small = small,
                    .bandwidth = measure_bandwidth(small),
                    .batches = small ? SMALL_BATCHES : LARGE_BATCHES,
                    .context = small ? 66 : 512};
    if (small)
        puts("At these sizes the times mean nothing.");
    printf("A copy moves %.0f GB/s, reads and writes together. Sequences have %d positions.\n"
           "Each cell: microseconds, the share of that bandwidth, and the speed over that of cuBLAS's\n"
           "products in fp16.\n",
           common.bandwidth / 1e9, common.context);
    for (size_t i = 0; i < COUNT_OF(LARGE); i++) {
        Bench bench = common;
        bench.sizes = small ? &SMALL[i] : &LARGE[i];
        SyntheticModel *planned = synthetic_plan(bench.sizes);
        bench.model = &planned->model;
        bench.shard = planned->plan.shards;
        printf("\n== %s\n", bench.sizes->name);
        time_products(&bench);
        time_kernels(&bench);
        time_decoding(&bench);
        synthetic_free(planned);
    }
}
