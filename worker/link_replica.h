/* What a replica tells the coordinator about itself. */
#pragma once

#include "engine/request.h"
#include "model/traits.h"
#include "text/files.h"

typedef struct {
    char host[64];
    int pid;
    int stage;
    int threads;
    Range layers, heads;
    uint64_t weight_bytes, kv_bytes, state_bytes;
} LinkRank;

/* Everything here is copied. */
typedef struct {
    const char *model_folder;
    TextFiles files;  /* of that folder, for the coordinator */
    const char *name; /* may be NULL */
    const char *family, *dtype, *device;
    uint64_t fingerprint; /* the checkpoint's. Replicas of one model agree on it, and on the traits */
    Traits traits;
    const int32_t *end_tokens;
    int end_token_count;
    Limits limits;
    int tp, pp; /* tp is the widest stage */
    const LinkRank *ranks;
    int rank_count;
    const char *served_name, *version; /* each may be NULL */
} LinkReplica;
