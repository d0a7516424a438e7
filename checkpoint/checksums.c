#include "checkpoint/checksums.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum { RUN_BLOCKS = 64 }; /* checked at a time, while they are in the cache */

uint64_t checksum_of(const void *data, size_t size, uint64_t seed) {
    return XXH3_64bits_withSeed(data, size, seed);
}

void checksum_blocks(const char *data, size_t size, uint64_t *out) {
    for (size_t done = 0; done < size; done += CHECKSUM_BLOCK)
        *out++ = XXH3_64bits(data + done, MIN(size - done, CHECKSUM_BLOCK));
}

/* `begin` counts from the tensor's start, and the bytes are whole blocks. */
static bool read_blocks(const StoredTensor *stored, const OpenFile *file, uint64_t begin, size_t size,
                        char *out, Error *err) {
    uint64_t expected[RUN_BLOCKS], found[RUN_BLOCKS] = {0}, first = begin / CHECKSUM_BLOCK;
    size_t count = CEIL_DIV(size, CHECKSUM_BLOCK);
    if (!volume_read(file, stored->checksums + first * sizeof *expected, count * sizeof *expected, expected,
                     err) ||
        !volume_read(file, stored->offset + begin, size, out, err))
        return false;
    checksum_blocks(out, size, found);
    for (size_t i = 0; i < count; i++)
        if (found[i] != expected[i])
            return error_input(err,
                               "%s is damaged: %s fails its checksum in the block at byte %" PRIu64
                               ". Copy the file again",
                               stored->path, stored->name, stored->offset + (first + i) * CHECKSUM_BLOCK);
    return true;
}

bool checked_read(const StoredTensor *stored, const OpenFile *file, uint64_t offset, size_t size, void *out,
                  Error *err) {
    if (!stored->checksums)
        return volume_read(file, offset, size, out, err);
    char spare[4 * CHECKSUM_BLOCK]; /* for blocks that are wanted in part */
    uint64_t begin = offset - stored->offset, end = begin + size;
    uint64_t blocks_end = MIN(ROUND_UP(end, CHECKSUM_BLOCK), stored->bytes);
    if (end > stored->bytes)
        return error_input(err, "%s is damaged: %s is too short. Copy the file again", stored->path,
                           stored->name);
    for (uint64_t at = begin; at < end;) {
        char *place = (char *)out + (at - begin);
        size_t skipped = at % CHECKSUM_BLOCK, length;
        if (skipped == 0 && end - at >= sizeof spare) {
            length = MIN((end - at) / CHECKSUM_BLOCK, RUN_BLOCKS) * CHECKSUM_BLOCK;
            if (!read_blocks(stored, file, at, length, place, err))
                return false;
        } else {
            size_t whole = MIN(blocks_end - (at - skipped), sizeof spare);
            if (!read_blocks(stored, file, at - skipped, whole, spare, err))
                return false;
            length = MIN(whole - skipped, end - at);
            memcpy(place, spare + skipped, length);
        }
        at += length;
    }
    return true;
}

void checked_expect(const StoredTensor *stored, const OpenFile *file, Stripes stripes) {
    if (stored->checksums) {
        uint64_t begin = stripes.offset - stored->offset;
        uint64_t end = begin + (stripes.count - 1) * stripes.stride + stripes.length;
        uint64_t first = begin / CHECKSUM_BLOCK,
                 bytes = (CEIL_DIV(end, CHECKSUM_BLOCK) - first) * sizeof first;
        volume_expect(file, TRACK_CHECKSUMS,
                      (Stripes){stored->checksums + first * sizeof first, bytes, bytes, 1});
        /* Whole blocks are read. Unless all stripes lie alike in theirs, any may reach a block to each side.
         */
        bool alike = stripes.count == 1 || stripes.stride % CHECKSUM_BLOCK == 0;
        uint64_t before = alike ? begin % CHECKSUM_BLOCK : MIN(stripes.offset, CHECKSUM_BLOCK);
        stripes.offset -= before;
        stripes.length = alike ? ROUND_UP(before + stripes.length, CHECKSUM_BLOCK)
                               : before + stripes.length + CHECKSUM_BLOCK;
    }
    volume_expect(file, TRACK_VALUES, stripes);
}
