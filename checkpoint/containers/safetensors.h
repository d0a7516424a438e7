/* The safetensors container: a length, a JSON header, and the tensors' bytes. */
#pragma once

#include "checkpoint/store.h"

#define SAFETENSORS_MAX_HEADER (100 * MIB)

/* Adds a file's tensors to the store, having checked that each lies inside it. Reads only the header. */
bool safetensors_scan(const char *path, Store *store, Error *err);
