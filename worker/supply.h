/* Gives a model to the ranks that want it, from their own host's copy or else from another host's.
 *
 * A rank that feeds others opens the model first, and records what that touches (checkpoint/feed/). Those
 * that it feeds then mount that record as a volume, and open the model just as if they had the files. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/feed/remote.h"
#include "worker/feed.h"
#include "worker/world.h"

typedef struct {
    char host[sizeof((World *)0)->host_name];
    int place; /* among its host's ranks */
    Lack lack;
    int feeder; /* the rank that feeds it, or -1 */
} SupplyRank;

/* Set the first three; the rest start as 0. It must not be moved. */
typedef struct {
    const World *world;
    bool *out_of_step;   /* is set if a rank never answers */
    bool only_for_first; /* no rank but 0 wants the model */

    SupplyRank *ranks;
    Catalogue catalogue;
    bool has_comm;
    MPI_Comm comm;
    Feeder *feeder;
    bool is_expected; /* its feeder runs, and waits for this rank to leave */
    FeedLine *line;
    RemoteVolume remote;
} Supply;

/* All ranks call these two together, and all return the same. `model` and `adapter` are as in the settings.
 * Their meaning is taken from the first rank that has both. */
bool supply_find(Supply *supply, const char *model, const char *adapter, ModelPaths *out, Error *err);

/* `*out` is set on the ranks that want it, and may be even after a failure. `paths` must outlive the supply.
 */
bool supply_open(Supply *supply, const ModelPaths *paths, Checkpoint **out, Error *err);

/* The host whose copy this rank reads. */
const char *supply_source_host(const Supply *supply);

/* Says which hosts are fed, and from where. */
void supply_log(const Supply *supply, const ModelPaths *paths);

/* For rank 0, which read its settings before it could see the model's folder. */
void supply_warn(const Supply *supply, const ModelPaths *paths);

/* Frees what served only to open the model and to read its tokenizer. */
void supply_trim(Supply *supply);

/* On a rank that is fed, gives the stream enough threads to keep the link full, and takes what they fetch
 * ahead out of its buffer. `*pool` is then the caller's to destroy after the load; else it is left alone. */
bool supply_widen(const Supply *supply, Stream *stream, Pool **pool, Error *err);

/* Ends the feeding, after which a fed rank can read no more. All ranks call it, unless they are out of step.
 * Accepts a supply that was never used. */
void supply_close(Supply *supply);
