/* The side of a host that has a model: it notes what opening the model touches, and then reads those files,
 * and no others, for the hosts that lack them. */
#pragma once

#include "checkpoint/feed/catalogue.h"

#define FEED_MAX_BYTES (512 * KIB) /* that one request may ask for */

typedef struct {
    Volume volume;
    Catalogue *catalogue;
    bool ran_out; /* of memory */
} Recorder;

/* Between these two, all that the process reads through volume.h is local, and goes into the catalogue. Only
 * one thread may read meanwhile. */
bool recorder_start(Recorder *recorder, Catalogue *catalogue, Error *err);
bool recorder_stop(Recorder *recorder, Error *err);

/* Whether stripes are some bytes, at most FEED_MAX_BYTES, which all lie in the first `size`. */
bool stripes_are_within(Stripes stripes, uint64_t size);

/* Reads stripes of an entry's file, and puts them side by side. Trusts neither number. Fails if the file has
 * changed since it was first seen. */
bool recorded_read(const Catalogue *catalogue, uint64_t entry, Stripes stripes, char *out, Error *err);
