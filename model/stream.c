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

/* A transfer under way. */
typedef struct {
    const Transfer *transfer;
    size_t value_bytes, scale_bytes, zero_bytes, fine_bytes, scratch_bytes; /* of one row */
    uint64_t held_bytes;                                                    /* of one row in a backend */
    uint64_t bytes_before; /* that the convoy's earlier moves hold */
    int block_rows, most_lanes;
    atomic_int next_row;
} Move;

/* Moves that run together. A lane is a part of the buffer, through which one thread moves block after block.
 */
typedef struct {
    const Stream *stream;
    Move moves[STREAM_MOST_TRANSFERS];
    int count;
    size_t lane_bytes;
    atomic_bool failed;
    Error *err;
} Convoy;

static void divide_buffer(const Stream *stream, Move *move) {
    Rect rect = move->transfer->rect;
    int threads = pool_threads(stream->pool);
    size_t row_bytes =
        move->value_bytes + move->scale_bytes + move->zero_bytes + move->fine_bytes + move->scratch_bytes;
    int room = (int)MAX(stream->buffer_bytes / row_bytes, 1);
    int rows = stream->source.transposed ? TRANSPOSED_ROWS : BLOCK_ELEMENTS / rect.columns.count;
    rows = MIN(rows, MIN(room / threads, ROUND_UP(CEIL_DIV(rect.rows.count, threads), PANEL_ROWS)));
    rows = MAX(rows / PANEL_ROWS, 1) * PANEL_ROWS;
    move->block_rows = move->transfer->whole_panels ? rows : MIN(rows, room);
    move->most_lanes = MIN(threads, MAX(room / move->block_rows, 1));
}

/* Where a block's arrays begin in its lane. The values come first. */
typedef struct {
    size_t scales, zeros, fine, scratch, groups, end;
} LaneOffsets;

static LaneOffsets lay_out_lane(const Move *move) {
    size_t rows = (size_t)move->block_rows;
    LaneOffsets at = {.scales = ROUND_UP(rows * move->value_bytes, ALIGNMENT)};
    at.zeros = at.scales + ROUND_UP(rows * move->scale_bytes, ALIGNMENT);
    at.fine = at.zeros + ROUND_UP(rows * move->zero_bytes, ALIGNMENT);
    at.scratch = at.fine + ROUND_UP(rows * move->fine_bytes, ALIGNMENT);
    at.groups = at.scratch + ROUND_UP(rows * move->scratch_bytes, ALIGNMENT);
    at.end =
        at.groups + (move->transfer->shape.scattered_groups ? ROUND_UP(move->scratch_bytes, ALIGNMENT) : 0);
    return at;
}

static WeightBlock lane_block(const Convoy *convoy, const Move *move, int lane) {
    LaneOffsets at = lay_out_lane(move);
    char *start = convoy->stream->buffer + (size_t)lane * convoy->lane_bytes;
    return (WeightBlock){.values = start,
                         .scales = (float *)(start + at.scales),
                         .zeros = (int8_t *)(start + at.zeros),
                         .fine = (FineScale *)(start + at.fine),
                         .scratch = (float *)(start + at.scratch),
                         .column_groups = (int32_t *)(start + at.groups)};
}

static bool report(const Stream *stream, uint64_t more_bytes, Error *err) {
    double share = (double)(stream->moved_bytes + more_bytes) / (double)stream->total_bytes;
    return !stream->progress.hear || stream->progress.hear(stream->progress.context, MIN(share, 1), err);
}

/* Takes blocks until the move has none left to start. */
static void help_move(Convoy *convoy, Move *move, int lane, bool reports) {
    const Transfer *transfer = move->transfer;
    const WeightSource *source = &convoy->stream->source;
    Range rows = transfer->rect.rows;
    WeightBlock block = lane_block(convoy, move, lane);
    while (!atomic_load(&convoy->failed)) {
        int first = atomic_fetch_add(&move->next_row, move->block_rows);
        if (first >= rows.count)
            return;
        block.rows = (Range){first, MIN(move->block_rows, rows.count - first)};
        Rect rect = {{rows.begin + first, block.rows.count}, transfer->rect.columns};
        Error err;
        bool ok = source->read(source->context, transfer->tensor, rect, &transfer->shape, &block, &err) &&
                  (!transfer->write || transfer->write(transfer->context, &block, &err)) &&
                  (!reports ||
                   report(convoy->stream, move->bytes_before + (uint64_t)first * move->held_bytes, &err));
        if (!ok && !atomic_exchange(&convoy->failed, true))
            *convoy->err = err;
    }
}

static void run_lane(void *context, int lane, int thread) {
    Convoy *convoy = context;
    for (int i = 0; i < convoy->count; i++)
        help_move(convoy, &convoy->moves[i], lane, thread == 0);
}

static Move describe_move(const Stream *stream, const Transfer *transfer, uint64_t bytes_before) {
    const MatrixShape *shape = &transfer->shape;
    size_t columns = (size_t)transfer->rect.columns.count;
    Move move = {.transfer = transfer,
                 .value_bytes = columns * dtype_size(shape->dtype),
                 .scale_bytes = (size_t)matrix_groups(shape) * sizeof(float),
                 .zero_bytes = shape->zero_points ? (size_t)matrix_groups(shape) : 0,
                 .fine_bytes = (size_t)matrix_fine_groups(shape) * sizeof(FineScale),
                 .scratch_bytes = columns * sizeof(float),
                 .held_bytes = matrix_bytes(shape) / (uint64_t)ROUND_UP(shape->rows, PANEL_ROWS),
                 .bytes_before = bytes_before};
    divide_buffer(stream, &move);
    return move;
}

bool stream_move_together(Stream *stream, const Transfer *const *transfers, int count, Error *err) {
    Convoy convoy = {.stream = stream, .err = err};
    int lanes = pool_threads(stream->pool), blocks = 0;
    uint64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        Rect rect = transfers[i]->rect;
        if (rect.rows.count == 0 || rect.columns.count == 0)
            continue;
        Move *move = &convoy.moves[convoy.count++];
        *move = describe_move(stream, transfers[i], bytes);
        convoy.lane_bytes = MAX(convoy.lane_bytes, lay_out_lane(move).end);
        lanes = MIN(lanes, move->most_lanes);
        blocks += CEIL_DIV(rect.rows.count, move->block_rows);
        bytes += (uint64_t)rect.rows.count * move->held_bytes;
    }
    if (convoy.count == 0)
        return true;
    pool_run(stream->pool, MIN(lanes, blocks), run_lane, &convoy);
    stream->moved_bytes += bytes;
    return !atomic_load(&convoy.failed) && report(stream, 0, err);
}

bool stream_move(Stream *stream, const Transfer *transfer, Error *err) {
    return stream_move_together(stream, &transfer, 1, err);
}
