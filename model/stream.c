#include "model/stream.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
    BLOCK_ELEMENTS = 1 << 17, /* small enough to stay in cache between reading and packing */
    TRANSPOSED_ROWS = 1024,   /* enough that a column's bytes are worth a system call */
    ALIGNMENT = 64,
};

/* Address space, of which only what is used takes memory. It holds a panel of the widest matrix. */
#define MAPPED_BYTES (2 * STREAM_MAX_BYTES)

bool stream_open(Stream *stream, uint64_t total_bytes, Error *err) {
    void *buffer =
        mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffer == MAP_FAILED)
        return error_no_memory(err);
    stream->buffer = buffer;
    stream->moved_bytes = 0;
    stream->total_bytes = MAX(total_bytes, 1);
    return true;
}

void stream_close(Stream *stream) {
    if (stream->buffer)
        munmap(stream->buffer, MAPPED_BYTES);
    stream->buffer = NULL;
}

/* A transfer under way. A lane is a part of the buffer, through which one thread moves block after block. */
typedef struct {
    const Stream *stream;
    const Transfer *transfer;
    size_t value_bytes, scale_bytes, zero_bytes, fine_bytes, scratch_bytes; /* of one row */
    uint64_t held_bytes;                                                    /* of one row in a backend */
    int lanes, block_rows;
    atomic_int next_row;
    atomic_bool failed;
    Error *err;
} Move;

static void divide_buffer(Move *move) {
    const Stream *stream = move->stream;
    Rect rect = move->transfer->rect;
    int threads = pool_threads(stream->pool);
    size_t row_bytes =
        move->value_bytes + move->scale_bytes + move->zero_bytes + move->fine_bytes + move->scratch_bytes;
    int room = (int)MAX(stream->buffer_bytes / row_bytes, 1);
    int rows = stream->source.transposed ? TRANSPOSED_ROWS : BLOCK_ELEMENTS / rect.columns.count;
    rows = MIN(rows, MIN(room / threads, ROUND_UP(CEIL_DIV(rect.rows.count, threads), PANEL_ROWS)));
    rows = MAX(rows / PANEL_ROWS, 1) * PANEL_ROWS;
    move->block_rows = move->transfer->whole_panels ? rows : MIN(rows, room);
    move->lanes =
        MIN(MIN(threads, MAX(room / move->block_rows, 1)), CEIL_DIV(rect.rows.count, move->block_rows));
}

static WeightBlock lane_block(const Move *move, int lane) {
    size_t rows = (size_t)move->block_rows;
    size_t values = ROUND_UP(rows * move->value_bytes, ALIGNMENT);
    size_t scales = ROUND_UP(rows * move->scale_bytes, ALIGNMENT);
    size_t zeros = ROUND_UP(rows * move->zero_bytes, ALIGNMENT);
    size_t fine = ROUND_UP(rows * move->fine_bytes, ALIGNMENT);
    size_t scratch = ROUND_UP(rows * move->scratch_bytes, ALIGNMENT);
    size_t groups = move->transfer->shape.scattered_groups ? ROUND_UP(move->scratch_bytes, ALIGNMENT) : 0;
    char *start = move->stream->buffer + (size_t)lane * (values + scales + zeros + fine + scratch + groups);
    return (WeightBlock){.values = start,
                         .scales = (float *)(start + values),
                         .zeros = (int8_t *)(start + values + scales),
                         .fine = (FineScale *)(start + values + scales + zeros),
                         .scratch = (float *)(start + values + scales + zeros + fine),
                         .column_groups = (int32_t *)(start + values + scales + zeros + fine + scratch)};
}

static bool report(const Stream *stream, uint64_t more_bytes, Error *err) {
    double share = (double)(stream->moved_bytes + more_bytes) / (double)stream->total_bytes;
    return !stream->progress.hear || stream->progress.hear(stream->progress.context, MIN(share, 1), err);
}

static void run_lane(void *context, int lane, int thread) {
    Move *move = context;
    const Transfer *transfer = move->transfer;
    const WeightSource *source = &move->stream->source;
    Range rows = transfer->rect.rows;
    WeightBlock block = lane_block(move, lane);
    while (!atomic_load(&move->failed)) {
        int first = atomic_fetch_add(&move->next_row, move->block_rows);
        if (first >= rows.count)
            return;
        block.rows = (Range){first, MIN(move->block_rows, rows.count - first)};
        Rect rect = {{rows.begin + first, block.rows.count}, transfer->rect.columns};
        Error err;
        bool ok = source->read(source->context, transfer->tensor, rect, &transfer->shape, &block, &err) &&
                  (!transfer->write || transfer->write(transfer->context, &block, &err)) &&
                  (thread > 0 || report(move->stream, (uint64_t)first * move->held_bytes, &err));
        if (!ok && !atomic_exchange(&move->failed, true))
            *move->err = err;
    }
}

bool stream_move(Stream *stream, const Transfer *transfer, Error *err) {
    const MatrixShape *shape = &transfer->shape;
    size_t rows = (size_t)transfer->rect.rows.count, columns = (size_t)transfer->rect.columns.count;
    if (rows == 0 || columns == 0)
        return true;
    Move move = {.stream = stream,
                 .transfer = transfer,
                 .value_bytes = columns * dtype_size(shape->dtype),
                 .scale_bytes = (size_t)matrix_groups(shape) * sizeof(float),
                 .zero_bytes = shape->zero_points ? (size_t)matrix_groups(shape) : 0,
                 .fine_bytes = (size_t)matrix_fine_groups(shape) * sizeof(FineScale),
                 .scratch_bytes = columns * sizeof(float),
                 .held_bytes = matrix_bytes(shape) / (uint64_t)ROUND_UP(shape->rows, PANEL_ROWS),
                 .err = err};
    divide_buffer(&move);
    pool_run(stream->pool, move.lanes, run_lane, &move);
    stream->moved_bytes += rows * move.held_bytes;
    return !atomic_load(&move.failed) && report(stream, 0, err);
}
