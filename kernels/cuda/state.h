/* What the host side of the CUDA backend keeps, and what its files ask of each other. */
#pragma once

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/plugin.h"
#include "kernels/cuda/product_kernels.h"
#include "kernels/graphs.h"

#include <cublas_v2.h>
#include <pthread.h>

enum {
    UPLOAD_MAX_ITEM = 4 << 20, /* bytes: twice the longest row of any model */
    STAGING_BYTES = 1 << 18,
};

struct Matrix {
    MatrixShape shape;
    PackedMatrix packed;
};

struct KvCache {
    PagedCache paged;
};

/* What becomes of a step's operations. */
typedef enum {
    MODE_DIRECT,     /* they go to the stream */
    MODE_TO_CAPTURE, /* the first will begin a graph */
    MODE_CAPTURING,
    MODE_REPLAYING, /* they are dropped, for a graph has them */
} Mode;

/* A MatrixGroup's table. */
typedef struct {
    PackedExpert *members; /* on the GPU */
    PackedMatrix form;     /* as in Product */
} GroupTable;

/* Between the kernels of an ExpertsOp. Each has a row for each pair. */
typedef struct {
    Routes routes;
    int32_t *counters, *tickets; /* as in RouteWork */
    Rows expanded, activated, products;
} ExpertRoom;

typedef struct {
    AttentionList decodes, prompts;
    const ListedSequence *prompts_on_host;
} AttentionLists;

typedef struct Allocation Allocation;
typedef struct Groups Groups;

typedef struct {
    Backend table; /* first, so that a Backend is a Cuda */
    CudaOptions options;
    int capability; /* its major number */
    Queue queue;
    cublasHandle_t blas;
    Allocation *allocations;
    size_t scratch_bytes;
    void *shifted;       /* the input of a matrix that has a lead, moved to meet its columns */
    int shifted_columns; /* the most that any needs */

    /* The pinned buffer through which weights pass. */
    pthread_mutex_t upload_lock;
    char *upload;
    size_t upload_used;
    void *staging; /* on the GPU, for what a kernel then puts in its place */

    /* Set by the plug-in's collectives once they have joined a group. */
    Groups *groups;
    bool (*check_groups)(const Groups *, Error *);
    bool (*close_groups)(Groups *); /* false while a call is stuck, and may still touch anything */

    StepLimits limits;
    char *host_step, *device_step;
    TokenLogprob *host_results, *device_results;
    ExpertRoom experts;
    cudaGraphExec_t graphs[MAX_GRAPH_ROWS + 1]; /* by rows */

    /* The step in hand: */
    const Batch *batch;
    StepView view;
    Range decode_runs, prefill_runs;
    AttentionLists attention[STATE_KINDS];
    int context; /* its longest sequence's; or for a graph, the longest that any step will have */
    Mode mode;
    int queued;   /* operations so far */
    AddNorm held; /* an add that waits to see whether a norm follows */
    int held_rows;
} Cuda;

/* ---- status.c ---- */

/* `doing` completes "GPU 0 failed while ...". */
bool cuda_ok(const Cuda *, cudaError_t status, const char *doing, Error *err);
bool cuda_blas_ok(const Cuda *, cublasStatus_t status, const char *doing, Error *err);

typedef enum { POLL_DONE, POLL_PENDING, POLL_FAILED } Poll;

/* Polls until the options' timeout. `what` completes "... did not finish". */
bool cuda_poll(const Cuda *, Poll (*poll)(const Cuda *, void *context, Error *), void *context,
               const char *what, Error *err);

/* Waits for the stream, and watches the groups meanwhile. */
bool cuda_wait(const Cuda *, const char *what, Error *err);

/* ---- memory.c ---- */

typedef enum { MEMORY_HOST, MEMORY_PINNED, MEMORY_DEVICE } MemoryKind;

/* Zeroed unless it is pinned, and freed with the backend. */
void *cuda_allocate(Cuda *, MemoryKind kind, size_t bytes, Error *err);

/* Fills in the table's functions that create and write. */
bool cuda_open_memory(Cuda *, Error *err);
void cuda_close_memory(Cuda *);

/* Adjacent items on their way to the GPU. `fill` writes some of them in the pinned buffer. */
typedef struct {
    void *to;
    size_t items, item_bytes;
    bool (*fill)(const void *context, size_t first, size_t count, void *out, Error *);
    const void *context;
} Upload;

/* For any thread. The first needs upload_lock to be held, and the second takes it. */
bool cuda_upload(Cuda *, const Upload *, Error *err);
bool cuda_upload_bytes(Cuda *, void *to, const void *from, size_t bytes, Error *err);

/* An Upload's `fill`, for items of one byte that its context points to. */
bool cuda_fill_bytes(const void *from, size_t first, size_t count, void *out, Error *err);

Dtype cuda_buffer_dtype(const Cuda *, BufferKind);
Rows cuda_rows(const Cuda *, const Buffer *buffer);

/* The same rows, less the first `rows` and the first `columns`. */
Rows rows_skip(Rows from, int rows, int columns);

/* ---- matrix.c ---- */

Matrix *cuda_matrix_create(Backend *, const MatrixShape *, Error *err);
MatrixGroup *cuda_group_create(Backend *, const MatrixShape *shapes, int count, Error *err);
bool cuda_matrix_write(Backend *, Matrix *, const WeightBlock *, Error *err);

/* ---- scales.c ---- */

/* The largest weight or scale that a product in this type takes. */
float cuda_largest_weight(Dtype product);

/* Says that a weight is too large for the type, and returns false. */
bool cuda_refuse_range(Dtype product, Error *err);

/* What makes a code unsigned, in a matrix without fine scales. */
int cuda_code_offset(Dtype);

/* False if the scale is too large. */
bool cuda_pack_scale(const PackedMatrix *, float scale, int zero_point, PackedScale *out);

/* Sets `level_bytes` to the levels over `divisor`. */
void cuda_pack_levels(PackedMatrix *, const float *levels, float divisor);

/* ---- fine_matrix.c ---- */

/* Sets the stride, the groups, the levels and `fine`, but for its arrays. */
void cuda_describe_fine(const MatrixShape *, PackedMatrix *packed);

/* Of all its arrays, which share the memory that `values` points to. */
size_t cuda_fine_bytes(const PackedMatrix *);
void cuda_set_fine_arrays(PackedMatrix *);

bool cuda_write_fine(Cuda *, const Matrix *, const WeightBlock *, Error *err);

/* ---- step.c ---- */

void cuda_set_step_functions(Backend *table);

/* Readies the stream for a step's next operation. */
bool cuda_begin_operation(Cuda *, Error *err);

/* Queues `work`, a boolean expression, unless a graph will do it. */
#define CUDA_QUEUE(cuda, work, err) \
    (cuda_begin_operation(cuda, err) && ((cuda)->mode == MODE_REPLAYING || (work)))

/* Queues `launch(queue, arguments...)`, with the caller's `cuda` and `err`. */
#define LAUNCH(doing, launch, ...) \
    CUDA_QUEUE(cuda, cuda_ok(cuda, launch(&cuda->queue, __VA_ARGS__), doing, err), err)

bool cuda_launch(Backend *, Error *err);

/* ---- products.c ---- */

void cuda_set_product_operations(Backend *table);

/* ---- attention.c ---- */

void cuda_set_attention_operations(Backend *table);

/* Once the step has its runs and its view: sets `attention`. The lists go at `offset` in the step's copy,
 * where there is room for a sequence for each row and each kind of pages. */
void cuda_list_for_attention(Cuda *, const Range *decode_runs, size_t offset);

/* ---- experts.c ---- */

bool cuda_prepare_experts(Cuda *, ExpertLimits limits, int rows, Error *err);
bool cuda_experts(Backend *, const ExpertsOp *, Error *err);

/* ---- mixers.c ---- */

/* Before the scratch is allocated. */
bool cuda_prepare_mixers(Cuda *, Error *err);
void cuda_set_mixer_operations(Backend *table);

/* ---- operations.c and collectives.c ---- */

void cuda_set_operations(Backend *table);

extern const CudaCollectives cuda_collectives;
