/* The side of a host that lacks a model: a volume that answers from another host's catalogue, and fetches the
 * bytes that are not in it. An open file holds at most FEED_MAX_BYTES for each track, and never more than it
 * was told to expect. */
#pragma once

#include "checkpoint/feed/catalogue.h"
#include "checkpoint/paths.h"

typedef struct {
    void *context;
    /* Has the other host call recorded_read. Called from several threads. */
    bool (*fetch)(void *context, uint64_t entry, Stripes stripes, char *out, Error *);
} Fetcher;

/* Set all but the first. What is pointed to must outlive the mount. */
typedef struct {
    Volume volume;
    const Catalogue *catalogue;
    Fetcher fetcher;
    const ModelPaths *paths;
    Lack lack; /* what this host does have is read from its own disk */
} RemoteVolume;

/* volume_unmount undoes it. */
bool remote_mount(RemoteVolume *remote, Error *err);
