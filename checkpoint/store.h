/* The tensors that a checkpoint's files hold, under their stored names. Containers fill it; layouts read it.
 */
#pragma once

#include "common/dtype.h"
#include "json/json.h"

enum { STORED_MAX_DIMENSIONS = 8 };

typedef struct {
    const char *name, *path; /* the store's own */
    uint64_t offset;         /* of its first byte */
    Dtype dtype;             /* DTYPE_AUTO for a type that is not read */
    char type_name[16];      /* as the file spells it */
    int dimensions;
    int64_t shape[STORED_MAX_DIMENSIONS]; /* row-major */
} StoredTensor;

/* Starts as {0}. */
typedef struct {
    json_t *numbers; /* name -> its place in `tensors` */
    json_t *paths;
    StoredTensor *tensors;
    size_t count, capacity;
} Store;

/* Copies the tensor and its strings. A name that is there already is an input error. */
bool store_add(Store *store, const StoredTensor *tensor, Error *err);

/* NULL where absent. The result lasts until the next store_add. */
const StoredTensor *store_find(const Store *store, const char *name);

void store_free(Store *store);

/* Opens a regular file, and gives its descriptor, or -1. */
int store_open_file(const char *path, uint64_t *size, Error *err);

/* Reads exactly `size` bytes. */
bool store_read_file(int descriptor, const char *path, uint64_t offset, size_t size, void *out, Error *err);
