/* Checksums of a stored tensor: XXH3's 64 bits for each block of its bytes, counted from its first. A block
 * is the size of a page, so a rank that reads a strip of columns checks little more than the disk gave it. */
#pragma once

#include "checkpoint/store.h"

#define CHECKSUM_BLOCK ((size_t)4096)

uint64_t checksum_of(const void *data, size_t size, uint64_t seed);

/* Fills in one checksum for each block of `data`. The last block may be short. */
void checksum_blocks(const char *data, size_t size, uint64_t *out);

/* Reads bytes of the tensor, at an offset in its open file. If it has checksums, every block that is touched
 * is checked, and a mismatch is an input error. */
bool checked_read(const StoredTensor *stored, const OpenFile *file, uint64_t offset, size_t size, void *out,
                  Error *err);

/* volume_expect, for all that checked_read will need to give these bytes. */
void checked_expect(const StoredTensor *stored, const OpenFile *file, Stripes stripes);
