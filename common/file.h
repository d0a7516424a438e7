/* Paths and whole small files, on any volume (volume.h). */
#pragma once

#include "common/error.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX];
} Path;

bool path_join(Path *out, const char *folder, const char *name, Error *err);

/* True for a dangling link too, so that opening it reports the damage. */
bool file_exists(const char *path);

/* Reads a whole file or pipe of at most `limit` bytes. The caller frees `out->data`, which is followed by a
 * NUL. */
bool file_read(const char *path, size_t limit, Bytes *out, Error *err);

/* The same from an open descriptor, which stays open. `name` is for messages. */
bool file_read_descriptor(int descriptor, const char *name, size_t limit, Bytes *out, Error *err);

/* Makes text as editors save it plain UTF-8: drops a byte-order mark, and converts UTF-16 that has one.
 * `text->data` must come from malloc, is followed by a NUL, and may be replaced. */
bool file_decode_text(Bytes *text, Error *err);

/* The size of the UTF-8 byte-order mark that `text` starts with, or 0. */
size_t file_mark_size(const char *text);

/* file_read, then file_decode_text. */
bool file_read_text(const char *path, size_t limit, Bytes *out, Error *err);

/* A size for messages: "1.2 GiB". Use as `size_text(bytes).text`. */
typedef struct {
    char text[24];
} SizeText;
SizeText size_text(uint64_t bytes);
