/* A file of weights while its header is read. */
#pragma once

#include "common/volume.h"

typedef struct {
    const char *path;
    OpenFile source;
    uint64_t size;
    char start[64]; /* its first bytes, and then NULs */
} WeightFile;

/* Refuses what a failed download leaves: nothing, an empty file, a Git LFS pointer or a web page. `path` must
 * outlive the result. */
bool weight_file_open(const char *path, WeightFile *out, Error *err);

void weight_file_close(WeightFile *file);

/* Refuses a file that ends before these bytes do. */
bool weight_file_holds(const WeightFile *file, uint64_t offset, uint64_t size, Error *err);

/* These check first that the file holds the bytes. The caller frees the second's result. */
bool weight_file_read(const WeightFile *file, uint64_t offset, size_t size, void *out, Error *err);
char *weight_file_load(const WeightFile *file, uint64_t offset, size_t size, Error *err);

/* Words an input error that says what is wrong inside the file as damage to it. Returns false. */
bool weight_file_blame(const WeightFile *file, Error *err);

#define weight_file_damaged(file, err, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), weight_file_blame(file, err), error_false())
