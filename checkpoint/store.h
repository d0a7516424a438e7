/* The tensors that a checkpoint's files hold, under their stored names. Containers fill it; layouts read it.
 */
#pragma once

#include "checkpoint/stamp.h"
#include "common/tensor/dtype.h"
#include "json/json.h"

enum { STORED_MAX_DIMENSIONS = 8 };

typedef struct {
    const char *name, *path; /* the store's own */
    int shard;               /* a name is unique inside its shard. Most layouts have only shard 0 */
    uint64_t offset;         /* of its first byte */
    Dtype dtype;             /* DTYPE_AUTO for a type that is not read */
    char type_name[16];      /* as safetensors spells it, in any container */
    size_t element_size;     /* 0 if the type is unknown, and then nothing says that the file holds it all */
    int dimensions;
    int64_t shape[STORED_MAX_DIMENSIONS];
    int64_t strides[STORED_MAX_DIMENSIONS]; /* in elements. Only torch's files have any but row-major ones */
    uint64_t checksums, bytes;     /* where its file has the checksums of its blocks, and its size; or 0 */
    Stamp stamp;                   /* of its file, from before the header was read */
    const struct GgmlType *blocks; /* if it is in one of GGUF's quantized types: see encodings/ggml.h */
    bool taken;                    /* the model has a use for it */
} StoredTensor;

/* Starts as {0}. */
typedef struct {
    json_t *numbers; /* for each shard: name -> its place in `tensors` */
    json_t *paths;   /* path -> its shard, in the order of their adding */
    Stamps stamps;   /* of those files */
    StoredTensor *tensors;
    size_t count, capacity;
} Store;

/* Counts a file among the checkpoint's, even if it turns out to hold no tensor. Call it before reading the
 * file. */
bool store_add_file(Store *store, const char *path, int shard, Error *err);

/* Copies the tensor and its strings. A name that its shard has already is an input error. */
bool store_add(Store *store, const StoredTensor *tensor, Error *err);

/* NULL where absent. The result lasts until the next store_add. The first looks in shard 0. */
const StoredTensor *store_find(const Store *store, const char *name);
const StoredTensor *store_find_in(const Store *store, int shard, const char *name);

/* store_find_in, for a tensor that the model will use if it is there. What nobody takes is surplus. */
const StoredTensor *store_take(const Store *store, int shard, const char *name);

/* Sets `type_name`, and from it `dtype` and `element_size`. */
void store_set_type(StoredTensor *tensor, const char *type_name);

/* Makes a contiguous tensor of a known type into one column of U8, which is its bytes. */
void store_view_as_bytes(const Store *store, const StoredTensor *tensor);

/* Whether its elements follow one another in row-major order. */
bool stored_is_contiguous(const StoredTensor *tensor);

/* Bytes from a file, cut short and made printable ASCII. */
typedef struct {
    char text[256];
} StoredText;
StoredText stored_text(const char *data, size_t size);

void store_free(Store *store);
