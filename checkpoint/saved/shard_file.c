#include "checkpoint/saved/shard_file.h"

#include "checkpoint/checksums.h"
#include "checkpoint/containers/safetensors_header.h"
#include "checkpoint/saved/arrays.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RUN_BLOCKS = 32 };

bool shard_file_add(ShardFile *file, TensorId tensor, Rect rect, const MatrixShape *shape, Error *err) {
    if (file->count == file->capacity) {
        FilePiece *grown = realloc(file->pieces, (2 * file->capacity + 1) * sizeof *grown);
        if (!grown)
            return error_no_memory(err);
        file->pieces = grown;
        file->capacity = 2 * file->capacity + 1;
    }
    file->pieces[file->count++] = (FilePiece){.tensor = tensor, .rect = rect, .shape = *shape};
    return true;
}

void shard_file_free(ShardFile *file) {
    free(file->pieces);
}

static uint64_t array_bytes(ArrayShape array) {
    return array.type ? (uint64_t)array.rows * (uint64_t)array.columns * array.element_size : 0;
}

/* ---- The header ---- */

/* The checksums come first, and then larger elements before smaller, so that all are aligned with no gaps. */
static void place_arrays(ShardFile *file) {
    for (FilePiece *piece = file->pieces; piece < file->pieces + file->count; piece++) {
        for (ArrayKind kind = 0; kind < ARRAY_KINDS; kind++) {
            piece->first_blocks[kind] = file->blocks;
            file->blocks += CEIL_DIV(array_bytes(saved_array_shape(&piece->shape, kind)), CHECKSUM_BLOCK);
        }
    }
    file->bytes = file->blocks * sizeof(uint64_t);
    for (size_t size = sizeof(float); size > 0; size /= 2) {
        for (FilePiece *piece = file->pieces; piece < file->pieces + file->count; piece++) {
            for (ArrayKind kind = 0; kind < ARRAY_KINDS; kind++) {
                ArrayShape array = saved_array_shape(&piece->shape, kind);
                if (array.element_size != size)
                    continue;
                piece->offsets[kind] = file->bytes;
                file->bytes += array_bytes(array);
            }
        }
    }
}

/* The size does not depend on the contents. */
static bool make_header(const ShardFile *file, Bytes *out, Error *err) {
    FILE *text = safetensors_header_begin("contents", saved_hex(file->contents).text, out, err);
    if (!text)
        return false;
    SavedName name = saved_checksums_name(file->number);
    safetensors_header_add(
        text, &(SafetensorsEntry){
                  name.text, "I64", 2, {1, (int64_t)file->blocks}, 0, file->blocks * sizeof(uint64_t)});
    for (const FilePiece *piece = file->pieces; piece < file->pieces + file->count; piece++) {
        for (ArrayKind kind = 0; kind < ARRAY_KINDS; kind++) {
            ArrayShape array = saved_array_shape(&piece->shape, kind);
            if (!array.type)
                continue;
            name = saved_array_name((ArrayId){piece->tensor, kind, piece->rect});
            safetensors_header_add(text, &(SafetensorsEntry){name.text,
                                                             array.type,
                                                             2,
                                                             {array.rows, array.columns},
                                                             piece->offsets[kind],
                                                             array_bytes(array)});
        }
    }
    return safetensors_header_end(text, out, err);
}

bool shard_file_create(ShardFile *file, const Destination *destination, Error *err) {
    place_arrays(file);
    Bytes header = {0};
    bool ok = make_header(file, &header, err);
    free(header.data);
    file->header_bytes = header.size;
    file->bytes += header.size;

    Path path;
    int descriptor =
        ok ? destination_create(destination, saved_file_name(file->number).text, &path, err) : -1;
    if (descriptor < 0)
        return false;
    ok = fallocate(descriptor, 0, 0, (off_t)file->bytes) == 0 ||
         (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) || destination_failed(path.text, err);
    close(descriptor);
    return ok;
}

/* ---- Pieces ---- */

typedef struct {
    ShardFile *file;
    const FilePiece *piece;
    Path path;
    int descriptor;
    ArrayKind kind; /* that is being summed */
    atomic_bool failed;
    Error *err;
} Writer;

static bool open_again(const ShardFile *file, const Destination *destination, Writer *writer, Error *err) {
    if (!path_join(&writer->path, destination->path.text, saved_file_name(file->number).text, err))
        return false;
    writer->descriptor = open(writer->path.text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    return writer->descriptor >= 0 || destination_failed(writer->path.text, err);
}

/* Some file systems report a failed write only here. */
static bool close_writer(const Writer *writer, bool ok, Error *err) {
    bool closed = close(writer->descriptor) == 0;
    return ok && (closed || destination_failed(writer->path.text, err));
}

static bool write_block(void *context, const WeightBlock *block, Error *err) {
    const Writer *writer = context;
    const FilePiece *piece = writer->piece;
    for (ArrayKind kind = 0; kind < ARRAY_KINDS; kind++) {
        ArrayShape array = saved_array_shape(&piece->shape, kind);
        if (!array.type || block->rows.begin >= array.rows)
            continue;
        size_t row_bytes = (size_t)array.columns * array.element_size;
        uint64_t offset =
            writer->file->header_bytes + piece->offsets[kind] + (uint64_t)block->rows.begin * row_bytes;
        Bytes content = {saved_array_rows(&piece->shape, block, kind),
                         (size_t)MIN(block->rows.count, array.rows) * row_bytes};
        if (!destination_write(writer->descriptor, writer->path.text, offset, content, err))
            return false;
    }
    return true;
}

/* Rows end anywhere in a block, so an array is read back for its checksums, from the page cache. */
static void sum_run(void *context, int run, int thread) {
    (void)thread;
    Writer *writer = context;
    const FilePiece *piece = writer->piece;
    char data[RUN_BLOCKS * CHECKSUM_BLOCK];
    uint64_t sums[RUN_BLOCKS], begin = (uint64_t)run * sizeof data, header = writer->file->header_bytes;
    size_t size = MIN(array_bytes(saved_array_shape(&piece->shape, writer->kind)) - begin, sizeof data);
    uint64_t first = piece->first_blocks[writer->kind] + begin / CHECKSUM_BLOCK;
    Bytes content = {(char *)sums, CEIL_DIV(size, CHECKSUM_BLOCK) * sizeof *sums};
    Error err;
    bool ok = volume_read_descriptor(writer->descriptor, writer->path.text,
                                     header + piece->offsets[writer->kind] + begin, size, data, &err);
    if (ok) {
        checksum_blocks(data, size, sums);
        writer->file->contents += checksum_of(sums, content.size, first);
        ok = destination_write(writer->descriptor, writer->path.text, header + first * sizeof *sums, content,
                               &err);
    }
    if (!ok && !atomic_exchange(&writer->failed, true))
        *writer->err = err;
}

bool shard_file_write(ShardFile *file, const Destination *destination, TensorId tensor, Stream *stream,
                      Error *err) {
    if (file->written == file->count || tensor_key(file->pieces[file->written].tensor) != tensor_key(tensor))
        return true;
    const FilePiece *piece = &file->pieces[file->written++];
    Writer writer = {.file = file, .piece = piece, .err = err};
    if (!open_again(file, destination, &writer, err))
        return false;
    Transfer transfer = {.tensor = tensor,
                         .rect = piece->rect,
                         .shape = piece->shape,
                         .context = &writer,
                         .write = write_block};
    bool ok = stream_move(stream, &transfer, err);
    for (; ok && writer.kind < ARRAY_KINDS; writer.kind++) {
        uint64_t bytes = array_bytes(saved_array_shape(&piece->shape, writer.kind));
        pool_run(stream->pool, (int)CEIL_DIV(bytes, RUN_BLOCKS * CHECKSUM_BLOCK), sum_run, &writer);
        ok = !writer.failed;
    }
    return close_writer(&writer, ok, err);
}

json_t *shard_file_finish(const ShardFile *file, const Destination *destination, Error *err) {
    Writer writer = {0};
    if (!open_again(file, destination, &writer, err))
        return NULL;
    Bytes header = {0};
    bool ok = make_header(file, &header, err) &&
              destination_write(writer.descriptor, writer.path.text, 0, header, err) &&
              (fsync(writer.descriptor) == 0 || destination_failed(writer.path.text, err));
    json_t *entry = NULL;
    if (close_writer(&writer, ok, err)) {
        entry = json_pack("{s:s, s:I, s:I, s:s}", "name", saved_file_name(file->number).text, "bytes",
                          (json_int_t)file->bytes, "header_bytes", (json_int_t)header.size, "header_checksum",
                          saved_hex(checksum_of(header.data, header.size, 0)).text);
        if (!entry)
            error_no_memory(err);
    }
    free(header.data);
    return entry;
}
