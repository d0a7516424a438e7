/* Finds and scans the files of a checkpoint's folder. */
#pragma once

#include "checkpoint/store.h"
#include "common/file.h"

/* Counts the entries whose names match a shell pattern, and gives the first in order of name. */
int folder_find(const char *folder, const char *pattern, Path *first);

bool folder_has(const char *folder, const char *pattern);

/* Joins a formatted name to the folder. */
bool folder_path(Path *out, const char *folder, Error *err, const char *format, ...) PRINTF_LIKE(4);

/* Reads the one line of a file, such as "latest", that names a subfolder. */
bool folder_read_pointer(const char *path, StoredText *out, Error *err);

/* Whether a name from an index or a manifest, which may be NULL, stays inside the folder. */
bool folder_keeps_inside(const char *name);

/* Adds a file of either container to shard 0 of the store, unless it is there already. */
bool folder_scan_once(const char *path, Store *store, Error *err);
