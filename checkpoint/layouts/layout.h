/* A layout is a way to spread a model over files. checkpoint.c has the table of them. */
#pragma once

#include "checkpoint/index.h"

typedef struct {
    const char *name;

    /* Whether the folder has a file that only this layout would have. It may still be incomplete. */
    bool (*detect)(const char *folder);

    /* Needs no weights, unless the layout keeps its config among them. */
    bool (*read_config)(const char *folder, Model *out, Error *err);

    /* Scans the files and adds every tensor's pieces. May settle what the config left open. */
    bool (*index)(const char *folder, Model *model, Index *index, Error *err);
} Layout;

/* model.safetensors, or the files that model.safetensors.index.json names. */
extern const Layout LAYOUT_HUGGINGFACE;
