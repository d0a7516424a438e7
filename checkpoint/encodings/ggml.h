/* The types of GGUF's tensors. A quantized one keeps each row as whole blocks, and each block has its own
 * codes and scales. */
#pragma once

#include "checkpoint/store.h"
#include "common/tensor/fine.h"

enum { GGML_MAX_BLOCK = 256 };

typedef struct GgmlType GgmlType;
struct GgmlType {
    const char *name;
    int block_weights, block_bytes; /* 0 for a type that is not read */
    Dtype dtype;
    FineForm fine;
    /* Gives a block's codes and its fine groups' scales, as fine.h defines them. NULL for floats. */
    void (*decode)(const uint8_t *block, int8_t *codes, FineScale *scales);
};

/* Sets the tensor's type from its number in a GGUF file, and its strides, and gives its size in bytes. It
 * must have its name, its path and its shape, outermost first and with a product below 2^56. A type that is
 * not read is refused by name, and so is a row that is not whole blocks.
 *
 * A float tensor is then like any container's. A quantized one has `blocks`, a shape that counts weights, and
 * strides that count bytes, but for the last. slice_add takes either kind. */
bool ggml_set_type(StoredTensor *tensor, uint32_t number, uint64_t *bytes, Error *err);
