#include "checkpoint/containers/zip.h"

#include "checkpoint/store.h"
#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* The fixed sizes of the records. */
enum { LOCAL_BYTES = 30, ENTRY_BYTES = 46, END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56 };
enum { SIGNATURE_BYTES = 4, EXTRA_ZIP64 = 1 };

static uint64_t field(const char *record, size_t offset, size_t size) {
    uint64_t value = 0;
    memcpy(&value, record + offset, size);
    return value;
}

static bool is_record(const char *record, const char *signature) {
    return memcmp(record, signature, SIGNATURE_BYTES) == 0;
}

bool zip_detect(const WeightFile *file) {
    return is_record(file->start, "PK\3\4");
}

typedef struct {
    uint64_t offset, size;
} Extent;

/* `end` is the end record, which follows `before` bytes of the same buffer. */
static bool read_end(const WeightFile *file, const char *end, size_t before, Extent *out, Error *err) {
    *out = (Extent){field(end, 16, 4), field(end, 12, 4)};
    if (before < LOCATOR_BYTES || !is_record(end - LOCATOR_BYTES, "PK\6\7"))
        return true;
    char record[END64_BYTES];
    if (!weight_file_read(file, field(end - LOCATOR_BYTES, 8, 8), sizeof record, record, err))
        return false;
    *out = (Extent){field(record, 48, 8), field(record, 40, 8)};
    return is_record(record, "PK\6\6") ||
           weight_file_damaged(file, err, "its zip64 record is not in its place");
}

static bool find_directory(const WeightFile *file, Extent *out, Error *err) {
    size_t size = MIN(file->size, LOCATOR_BYTES + END_BYTES + UINT16_MAX); /* a comment may come last */
    char *tail = weight_file_load(file, file->size - size, size, err);
    if (!tail)
        return false;
    size_t after = END_BYTES;
    while (after <= size && !(is_record(tail + size - after, "PK\5\6") &&
                              END_BYTES + field(tail, size - after + 20, 2) <= after))
        after++;
    bool ok = after <= size
                  ? read_end(file, tail + size - after, size - after, out, err)
                  : error_input(
                        err, "%s ends after %s, with no zip directory. The copy is incomplete; copy it again",
                        file->path, size_text(file->size).text);
    free(tail);
    return ok;
}

/* The numbers that 32 bits could not hold follow one another in an extra field. */
static bool widen(const char *extra, size_t size, uint64_t numbers[3]) {
    size_t at = 0;
    while (at + 4 <= size && field(extra, at, 2) != EXTRA_ZIP64)
        at += 4 + field(extra, at + 2, 2);
    for (int i = 0; i < 3; i++) {
        if (numbers[i] != UINT32_MAX)
            continue;
        if (at + 12 > size)
            return false;
        numbers[i] = field(extra, at + 4, 8);
        at += 8;
    }
    return true;
}

/* Returns the entry's size, or 0. */
static size_t add_entry(Zip *zip, const char *entry, size_t left, Error *err) {
    if (left < ENTRY_BYTES || !is_record(entry, "PK\1\2"))
        return weight_file_damaged(zip->file, err, "its zip directory is malformed");
    size_t name_size = field(entry, 28, 2), extra_size = field(entry, 30, 2);
    size_t size = ENTRY_BYTES + name_size + extra_size + field(entry, 32, 2);
    const char *name = entry + ENTRY_BYTES;
    uint64_t numbers[3] = {field(entry, 24, 4), field(entry, 20, 4), field(entry, 42, 4)};
    if (size > left || !widen(name + name_size, extra_size, numbers))
        return weight_file_damaged(zip->file, err, "its zip directory is malformed");
    if (field(entry, 10, 2) != 0 || numbers[0] != numbers[1])
        return error_input(
            err,
            "%s is compressed, which torch.save never does. Use the original, or repack it with `zip -0`",
            zip->file->path);
    const char *slash = memchr(name, '/', name_size);
    size_t skipped = slash ? (size_t)(slash - name) + 1 : 0;
    if (slash && zip->count == 0)
        snprintf(zip->folder, sizeof zip->folder, "%.*s", (int)skipped - 1, name);
    zip->members[zip->count++] = (ZipMember){name + skipped, name_size - skipped, numbers[2], numbers[0],
                                             (uint32_t)field(entry, 16, 4)};
    return size;
}

static int compare_names(const void *left, const void *right) {
    const ZipMember *a = left, *b = right;
    return a->name_size != b->name_size ? (int)a->name_size - (int)b->name_size
                                        : memcmp(a->name, b->name, a->name_size);
}

bool zip_open(const WeightFile *file, Zip *out, Error *err) {
    *out = (Zip){.file = file};
    Extent extent;
    if (!find_directory(file, &extent, err))
        return false;
    if (extent.size > ZIP_MAX_DIRECTORY)
        return weight_file_damaged(file, err, "its zip directory is over the limit of %s",
                                   size_text(ZIP_MAX_DIRECTORY).text);
    out->directory = weight_file_load(file, extent.offset, extent.size, err);
    if (!out->directory)
        return false;
    out->members = malloc((extent.size / ENTRY_BYTES + 1) * sizeof *out->members);
    if (!out->members)
        return error_no_memory(err);
    uint64_t room = file->size; /* members that overlapped could make checking them take any time */
    for (size_t at = 0, size; at < extent.size; at += size) {
        size = add_entry(out, out->directory + at, extent.size - at, err);
        if (size == 0)
            return false;
        if (__builtin_sub_overflow(room, out->members[out->count - 1].size, &room))
            return weight_file_damaged(file, err, "its members are larger than it is");
    }
    qsort(out->members, out->count, sizeof *out->members, compare_names);
    return true;
}

void zip_close(Zip *zip) {
    free(zip->directory);
    free(zip->members);
    *zip = (Zip){0};
}

const ZipMember *zip_find(const Zip *zip, const char *name) {
    ZipMember key = {.name = name, .name_size = strlen(name)};
    return bsearch(&key, zip->members, zip->count, sizeof key, compare_names);
}

bool zip_locate(const Zip *zip, const ZipMember *member, uint64_t *offset, Error *err) {
    char header[LOCAL_BYTES];
    if (!weight_file_read(zip->file, member->header_offset, sizeof header, header, err))
        return false;
    if (!is_record(header, "PK\3\4"))
        return weight_file_damaged(zip->file, err, "%s is not where its zip directory says",
                                   stored_text(member->name, member->name_size).text);
    *offset = member->header_offset + LOCAL_BYTES + field(header, 26, 2) + field(header, 28, 2);
    return weight_file_holds(zip->file, *offset, member->size, err);
}

bool zip_verify_member(const Zip *zip, const ZipMember *member, const char *what, Error *err) {
    uint64_t offset;
    if (member->checksum == 0)
        return true;
    if (!zip_locate(zip, member, &offset, err))
        return false;
    uLong checksum = 0;
    Bytef chunk[64 * KIB];
    for (uint64_t done = 0; done < member->size; done += sizeof chunk) {
        size_t size = MIN(member->size - done, sizeof chunk);
        if (!weight_file_read(zip->file, offset + done, size, chunk, err))
            return false;
        checksum = crc32_z(checksum, chunk, size);
    }
    return checksum == member->checksum || weight_file_damaged(zip->file, err, "%s has a bad checksum", what);
}

bool zip_verify(const Zip *zip, Error *err) {
    for (const ZipMember *member = zip->members; member < zip->members + zip->count; member++)
        if (!zip_verify_member(zip, member, stored_text(member->name, member->name_size).text, err))
            return false;
    return true;
}
