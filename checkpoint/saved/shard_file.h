/* One safetensors file while it is written. Its pieces are listed, it is created at its full size, they are
 * written in the order of the list, and it is finished. */
#pragma once

#include "checkpoint/saved/destination.h"
#include "checkpoint/saved/format.h"
#include "model/stream.h"

typedef struct {
    TensorId tensor;
    Rect rect;
    MatrixShape shape;
    uint64_t offsets[ARRAY_KINDS];      /* from the end of the header */
    uint64_t first_blocks[ARRAY_KINDS]; /* among the file's checksums */
} FilePiece;

/* Set `number`; the rest starts as 0. */
typedef struct {
    int number;
    FilePiece *pieces;
    size_t count, capacity, written;
    uint64_t blocks, header_bytes, bytes;
    _Atomic uint64_t contents; /* a checksum of its checksums */
} ShardFile;

bool shard_file_add(ShardFile *file, TensorId tensor, Rect rect, const MatrixShape *shape, Error *err);

/* Claims its room on the disk, where the file system can do so. */
bool shard_file_create(ShardFile *file, const Destination *destination, Error *err);

/* Writes the next piece, if it is of `tensor`. */
bool shard_file_write(ShardFile *file, const Destination *destination, TensorId tensor, Stream *stream,
                      Error *err);

/* Writes the header and flushes the file. Gives its entry in the manifest, or NULL. */
json_t *shard_file_finish(const ShardFile *file, const Destination *destination, Error *err);

void shard_file_free(ShardFile *file);
