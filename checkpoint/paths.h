/* Where the model lies that --model and --adapter mean. Never downloads. */
#pragma once

#include "common/file.h"

#define ADAPTER_OFF "off"

/* For a program's log: the adapter's folder, and then the base model's. */
#define MERGING_LINE "merging the adapter in %s into %s"

/* Plain data, so that one rank can send it to the others. Both paths are absolute. */
typedef struct {
    Path base;    /* as model_folder_find gives it */
    Path adapter; /* empty for none */
} ModelPaths;

/* `model` may be an adapter's folder, whose config then names the base model. `adapter` is a folder,
 * ADAPTER_OFF, or empty for the one in the model's folder, if there is any. */
bool model_paths_find(const char *model, const char *adapter, ModelPaths *out, Error *err);

/* What stands for the whole model, in a name or a message. */
const char *model_paths_name(const ModelPaths *paths);

/* Which of the two this host has nothing of: the path is absent, or an empty folder. A folder with anything
 * in it counts as a copy, so that half of one is refused and never mixed with another host's. */
typedef struct {
    bool base, adapter;
} Lack;

Lack model_paths_lack(const ModelPaths *paths);

static inline bool lacks_any(Lack lack) {
    return lack.base || lack.adapter;
}
