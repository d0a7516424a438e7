/* Carries bytes of a model's files over MPI, from a rank that has them to ranks that do not.
 *
 * A feeder answers on a thread of its own, in the order of asking, so a reply needs no label. Any number of a
 * fed rank's threads may have a request under way, which is what keeps a link with a delay full. No wait here
 * has a deadline: the pulse finds a rank that is frozen, and the vigil a disk that has hung. */
#pragma once

#include "checkpoint/feed/catalogue.h"

#include <mpi.h>

enum { FEED_TAGS = 2 }; /* it uses the tags below this */

typedef struct Feeder Feeder;

/* Serves until `takers` ranks have each called feed_leave. The catalogue's entries must outlive it. It takes
 * over `packed`, which is that catalogue, and frees it once each of them has it. */
Feeder *feeder_start(MPI_Comm comm, const Catalogue *catalogue, Bytes packed, int takers, Error *err);

/* Waits for that. Accepts NULL. */
void feeder_finish(Feeder *feeder);

typedef struct FeedLine FeedLine;

/* `host` is the feeder's, for messages, and is kept. */
FeedLine *feed_connect(MPI_Comm comm, int feeder, const char *host, Error *err);

/* Once, before any other request. `bytes` is the size of the packed catalogue. */
bool feed_fetch_catalogue(FeedLine *line, uint64_t bytes, Catalogue *out, Error *err);

/* A Fetcher's function (remote.h). */
bool feed_fetch(void *line, uint64_t entry, Stripes stripes, char *out, Error *err);

/* Tells the feeder that no more will be asked, and frees the line, which may be NULL. */
void feed_leave(FeedLine *line, MPI_Comm comm, int feeder);
