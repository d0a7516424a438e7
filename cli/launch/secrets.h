/* The keys of the programs that llm-cluster starts. They are made afresh for each cluster, and reach no file
 * or command line. */
#pragma once

#include "proto/keys.h"

/* Texts as in proto/keys.h, each empty where no key is needed. */
typedef struct {
    char coordinator[256], worker[256], client[256];
} Secrets;

/* Makes a worker's and a client's key, and the lines that admit them. `key_file` is the coordinator's, or ""
 * for a cluster with no keys. */
bool secrets_make(const char *key_file, Secrets *out, Error *err);
