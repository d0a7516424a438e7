/* Writes the header of a safetensors file. Names and values must need no escaping. */
#pragma once

#include "common/file.h"

#include <stdio.h>

typedef struct {
    const char *name, *type;
    int dimensions; /* 1 or 2 */
    int64_t shape[2];
    uint64_t begin, bytes; /* among the data that follow the header */
} SafetensorsEntry;

/* Starts one with a single pair of metadata, or gives NULL. The caller frees `out->data`, on failure too. */
FILE *safetensors_header_begin(const char *key, const char *value, Bytes *out, Error *err);

void safetensors_header_add(FILE *text, const SafetensorsEntry *entry);

/* Closes `text`. `out` then has the length and the header, padded so that the data are aligned to 8 bytes. */
bool safetensors_header_end(FILE *text, Bytes *out, Error *err);
