/* What the writer and the reader of saved shards agree on. docs/shards.md specifies the format. */
#pragma once

#include "common/tensor/weights.h"
#include "model/model.h"
#include "json/json.h"

#define SAVED_MANIFEST "shards.json"
#define SAVED_UNFINISHED "shards.unfinished" /* becomes the manifest, last of all */
#define SAVED_FILE_PREFIX "shard-"
#define SAVED_FORMAT "llm-cluster shards"

/* Version 2 adds fp8 and fine scales. Shards that have neither are written as version 1. */
enum { SAVED_VERSION = 2, SAVED_MAX_FILES = 4096 };

/* The first version that holds a form. */
static inline int saved_version_of(const MatrixShape *form) {
    return form->dtype == DTYPE_FP8 || form->fine.type ? 2 : 1;
}

/* The arrays that can make up a piece. It has the first if it is of floats, and otherwise those of the rest
 * that its form needs. */
typedef enum {
    ARRAY_FLOATS,
    ARRAY_CODES,
    ARRAY_SCALES,
    ARRAY_ZEROS,
    ARRAY_GROUPS,
    ARRAY_FINE,
    ARRAY_KINDS
} ArrayKind;

typedef struct {
    const char *type; /* as safetensors spells it; NULL if a piece of this form has no such array */
    size_t element_size;
    int rows, columns;
} ArrayShape;

ArrayShape saved_array_shape(const MatrixShape *piece, ArrayKind kind);

typedef struct {
    TensorId tensor;
    ArrayKind kind;
    Rect rect; /* the piece */
} ArrayId;

typedef struct {
    char text[96];
} SavedName;

/* Such as "layers.3.query.scales[256:512,0:4096]". An expert's number follows the part's name. */
SavedName saved_array_name(ArrayId array);

/* False for a name that saved_array_name does not give, or with a number past a model's limits. */
bool saved_parse_array_name(const char *name, ArrayId *out);

SavedName saved_file_name(int number);

/* The array of a file's block checksums. */
SavedName saved_checksums_name(int file_number);

/* A checksum as JSON holds it. */
SavedName saved_hex(uint64_t checksum);

/* Such as "query" and "layers.3.query". It is the same for all of a layer's experts. */
SavedName saved_tensor_name(TensorId tensor);

/* A form is all of a shape but its sizes and its place. */
json_t *saved_form_to_json(const MatrixShape *form);
bool saved_form_from_json(const json_t *object, MatrixShape *out);

/* Covers every member but "checksum", and not the spacing. */
bool saved_manifest_checksum(json_t *manifest, SavedName *out, Error *err);

/* The text of a JSON file, which the caller frees. */
bool saved_json_text(const json_t *object, Bytes *out, Error *err);
