/* Moves weights from a source to wherever they go, on many threads, through one buffer of a fixed size. */
#pragma once

#include "common/pool.h"
#include "common/tensor/weights.h"
#include "model/tensor.h"

#define STREAM_MAX_BYTES (128 * MIB)

typedef struct {
    const void *context;
    /* Fills `out` with `rect` of a tensor, as rows of a matrix of `shape`. Called from several threads. */
    bool (*read)(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape, WeightBlock *out,
                 Error *);
    bool transposed; /* it keeps matrices by columns, so it is quick only for many rows at a time */
} WeightSource;

typedef struct {
    void *context;
    /* Hears the share that is done, on the caller's thread. Returning false ends the work. May be NULL. */
    bool (*hear)(void *context, double share, Error *);
} Progress;

/* Set those before the blank line; the rest start as 0. */
typedef struct {
    WeightSource source;
    Progress progress;
    Pool *pool;
    uint64_t buffer_bytes; /* at most STREAM_MAX_BYTES. If it holds too few rows, fewer threads work */
    bool is_remote;        /* each read waits long, so tensors are best moved together */

    char *buffer;
    uint64_t moved_bytes, total_bytes;
} Stream;

/* A rectangle of a tensor, and where it goes. */
typedef struct {
    TensorId tensor;
    Rect rect;
    MatrixShape shape;
    void *context;
    /* Called from several threads. A block's rows count from the rectangle's first, and begin at a multiple
     * of PANEL_ROWS if `whole_panels` is set or the buffer has the room. May be NULL. */
    bool (*write)(void *context, const WeightBlock *, Error *);
    bool whole_panels;
} Transfer;

/* `total_bytes` is about what all its transfers will come to. */
bool stream_open(Stream *stream, uint64_t total_bytes, Error *err);

bool stream_move(Stream *stream, const Transfer *transfer, Error *err);

enum { STREAM_MOST_TRANSFERS = 64 };

/* The same for several, whose blocks must not share a panel. No thread waits for the end of one to start on
 * the next. */
bool stream_move_together(Stream *stream, const Transfer *const *transfers, int count, Error *err);

/* Gives the buffer back to the system. Accepts a stream that is not open. */
void stream_close(Stream *stream);
