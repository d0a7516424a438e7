/* The header of one GGUF file: its keys, and what it says of its tensors. Strings and arrays stay in the file
 * until values.h reads them, so a large vocabulary takes no memory here. */
#pragma once

#include "common/file.h"
#include "common/volume.h"

#define GGUF_MAX_HEADER (256 * MIB)
#define GGUF_MAX_STRING (64 * MIB)
#define GGUF_MAX_WEIGHTS ((uint64_t)1 << 48) /* in one tensor */

enum {
    GGUF_MAX_KEYS = 4096,
    GGUF_MAX_TENSORS = 65536,
    GGUF_MAX_NAME = 255,      /* bytes in the name of a key or a tensor */
    GGUF_MAX_ITEMS = 1 << 22, /* in an array, which may not hold arrays */
    GGUF_MAX_DIMENSIONS = 4,
    GGUF_MAX_ALIGNMENT = 1 << 20,
};

/* The numbers are the format's. */
typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT,
} GgufType;

typedef struct {
    char *name;    /* printable ASCII */
    GgufType type; /* of the value, or of an array's items */
    bool is_array;
    size_t count;    /* of items; 1 if it is no array */
    uint64_t offset; /* of the first item in the file */
    size_t bytes;    /* that the items take there */
} GgufKey;

typedef struct {
    char *name; /* printable ASCII */
    int dimensions;
    int64_t shape[GGUF_MAX_DIMENSIONS]; /* outermost first, which is the reverse of the file's order */
    uint32_t type;                      /* ggml's number, which is not checked here */
    uint64_t offset;                    /* from the start of the file, which need not be that long */
} GgufTensor;

typedef struct {
    Path path;
    OpenFile source; /* it points to `path`, so an open GgufFile must not be moved */
    uint64_t size;
    GgufKey *keys; /* in order of name, and each name once */
    size_t key_count;
    GgufTensor *tensors; /* in the file's order */
    size_t tensor_count;
} GgufFile;

/* Every failure names the file, and leaves nothing to close. */
bool gguf_open(const char *path, GgufFile *out, Error *err);

void gguf_close(GgufFile *file);

/* NULL where absent. */
const GgufKey *gguf_key(const GgufFile *file, const char *name);

/* Shows `visit` each of a key's strings that is no longer than a name may be, without holding the others in
 * memory. `text` is followed by a NUL, and lasts for the call. A visit that is false ends the walk. */
typedef bool (*GgufVisit)(void *context, size_t item, Bytes text, Error *err);
bool gguf_visit_short_strings(const GgufFile *file, const GgufKey *key, GgufVisit visit, void *context,
                              Error *err);

/* The bytes of a number or a flag, and 0 for the other types. */
size_t gguf_type_size(GgufType type);

/* Reads exactly `size` bytes, which the file had when it was opened. */
bool gguf_read_at(const GgufFile *file, uint64_t offset, size_t size, void *out, Error *err);
