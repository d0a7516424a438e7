/* The directory of a zip or zip64 archive. Weights are read in place, a rectangle at a time, which takes the
 * offset of a member's bytes; zip libraries keep that to themselves. */
#pragma once

#include "checkpoint/containers/file.h"

#define ZIP_MAX_DIRECTORY (16 * MIB)

typedef struct {
    const char *name; /* after the top folder; the archive's own, with no NUL after it */
    size_t name_size;
    uint64_t header_offset, size;
    uint32_t checksum;
} ZipMember;

typedef struct {
    const WeightFile *file;
    char *directory;
    ZipMember *members; /* sorted by name */
    size_t count;
    char folder[128]; /* that holds the first member */
} Zip;

bool zip_detect(const WeightFile *file);

/* Refuses compressed members. Call zip_close after a failure too. */
bool zip_open(const WeightFile *file, Zip *out, Error *err);

void zip_close(Zip *zip);

/* NULL where absent. */
const ZipMember *zip_find(const Zip *zip, const char *name);

/* Where the member's bytes begin, all of which the file holds. */
bool zip_locate(const Zip *zip, const ZipMember *member, uint64_t *offset, Error *err);

/* Reads a member and compares its checksum, unless the writer left that 0. `what` names it in messages. */
bool zip_verify_member(const Zip *zip, const ZipMember *member, const char *what, Error *err);

/* The same for every member. */
bool zip_verify(const Zip *zip, Error *err);
