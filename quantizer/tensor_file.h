/* A small safetensors file of the output: its tensors are listed, it is created, and they are written in any
 * order. */
#pragma once

#include "checkpoint/containers/safetensors_header.h"
#include "checkpoint/saved/destination.h"

enum { TENSOR_FILE_MAX_TENSORS = 48 };

/* Set `name`; the rest starts as 0. */
typedef struct {
    char name[48];
    SafetensorsEntry tensors[TENSOR_FILE_MAX_TENSORS];
    char tensor_names[TENSOR_FILE_MAX_TENSORS][192];
    int count;
    uint64_t data_bytes;

    Path path;
    int descriptor;
    uint64_t header_bytes;
} TensorFile;

/* Lists "<module>.<suffix>", unless it is listed already, and gives its offset among the data. The type is
 * "F16" or "I32", and `columns` is 0 for a vector. */
uint64_t tensor_file_list(TensorFile *file, const char *module, const char *suffix, const char *type,
                          int rows, int columns);

/* Whether the folder has a file of its name and size. */
bool tensor_file_exists(const TensorFile *file, const Destination *destination);

/* Replaces any that is there. Whatever the result, end with tensor_file_close. */
bool tensor_file_create(TensorFile *file, const Destination *destination, Error *err);

bool tensor_file_write(const TensorFile *file, uint64_t offset, const void *data, size_t size, Error *err);

/* Flushes it to the disk if all is `ok`. */
bool tensor_file_close(const TensorFile *file, bool ok, Error *err);
