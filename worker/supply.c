#include "worker/supply.h"

#include "checkpoint/feed/recorder.h"
#include "common/log.h"
#include "common/settings/importer.h"
#include "text/adapted.h"
#include "worker/muster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each has a block of up to some 256 KiB on its way, so together they have what 30 Gbit/s carry in 1 ms. */
enum { FED_THREADS = 16 };

static bool agree(Supply *supply, bool ok, Error *err) {
    Muster muster = {.world = supply->world};
    bool all_ok = muster_finish(&muster, ok, err);
    *supply->out_of_step = muster.broken;
    return all_ok && ok;
}

static bool complete(Supply *supply, MPI_Request *request, Error *err) {
    *supply->out_of_step = !world_complete(supply->world, request, "word from a starting rank", err);
    return !*supply->out_of_step;
}

/* ---- Where the model is ---- */

/* `*out` is the first rank that has all of the model, or else the number of ranks. */
static bool elect(Supply *supply, bool has_all, int *out, Error *err) {
    const World *world = supply->world;
    MPI_Request request;
    *out = has_all ? world->rank : world->size;
    MPI_Iallreduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_MIN, world->all, &request);
    return complete(supply, &request, err);
}

bool supply_find(Supply *supply, const char *model, const char *adapter, ModelPaths *out, Error *err) {
    const World *world = supply->world;
    bool ok = world->rank > 0 || model_paths_find(model, adapter, out, err);
    int finder;
    if (!elect(supply, world->rank == 0 && ok && !lacks_any(model_paths_lack(out)), &finder, err))
        return false;
    if (finder == world->size && world->local.count < world->size) {
        Error ignored;
        bool has_all = world->rank > 0 && world->rank == world->local.begin &&
                       model_paths_find(model, adapter, out, &ignored) && !lacks_any(model_paths_lack(out));
        if (!elect(supply, has_all, &finder, err))
            return false;
        ok = ok || finder < world->size || error_context(err, "no host of this replica has all of the model");
    }
    if (!agree(supply, ok, err))
        return false;
    MPI_Bcast(out, sizeof *out, MPI_BYTE, finder < world->size ? finder : 0, world->all);
    return true;
}

/* ---- Who feeds whom ---- */

static bool wants(const Supply *supply, int rank) {
    return rank == 0 || !supply->only_for_first;
}

/* The ranks that have the model take turns: every host's first, then every host's second, and so on. So the
 * work is spread over links before it is over one host's ranks. Returns how many ranks are fed. */
static int choose_feeders(Supply *supply, int *holders) {
    int size = supply->world->size, count = 0, fed = 0;
    SupplyRank *ranks = supply->ranks;
    for (int place = 0, seen = 0; seen < size; place++)
        for (int rank = 0; rank < size; rank++) {
            seen += ranks[rank].place == place;
            if (ranks[rank].place == place && !lacks_any(ranks[rank].lack))
                holders[count++] = rank;
        }
    for (int rank = 0; rank < size; rank++)
        ranks[rank].feeder =
            count > 0 && wants(supply, rank) && lacks_any(ranks[rank].lack) ? holders[fed++ % count] : -1;
    return fed;
}

static bool pair_ranks(Supply *supply, const ModelPaths *paths, Error *err) {
    const World *world = supply->world;
    supply->ranks = calloc((size_t)world->size, sizeof *supply->ranks);
    int *holders = calloc((size_t)world->size, sizeof *holders);
    SupplyRank self = {.place = world->rank - world->local.begin, .lack = model_paths_lack(paths)};
    memcpy(self.host, world->host_name, sizeof self.host);
    bool ok = agree(supply, (supply->ranks && holders) || error_no_memory(err), err);
    if (ok) {
        MPI_Allgather(&self, sizeof self, MPI_BYTE, supply->ranks, sizeof self, MPI_BYTE, world->all);
        supply->has_comm = choose_feeders(supply, holders) > 0;
    }
    if (supply->has_comm)
        MPI_Comm_dup(world->all, &supply->comm);
    free(holders);
    return ok;
}

static int own_feeder(const Supply *supply) {
    return supply->ranks ? supply->ranks[supply->world->rank].feeder : -1;
}

static int count_takers(const Supply *supply) {
    int count = 0;
    for (int rank = 0; rank < supply->world->size; rank++)
        count += supply->ranks[rank].feeder == supply->world->rank;
    return count;
}

/* ---- Opening ---- */

static bool has_properties(const ModelPaths *paths) {
    Path path;
    Error ignored;
    return path_join(&path, paths->base.text, PROPERTIES, &ignored) && file_exists(path.text);
}

/* Rank 0 reads more than the others. It will meet any fault in those files itself. */
static void read_as_first_rank(const ModelPaths *paths) {
    TextFiles files;
    Error ignored;
    if (text_files_read_adapted(paths->base.text, paths->adapter.text, &files, &ignored))
        text_files_free(&files);
    has_properties(paths);
}

static bool start_feeding(Supply *supply, const ModelPaths *paths, Checkpoint **out, uint64_t *packed_bytes,
                          Error *err) {
    Recorder recorder;
    if (!recorder_start(&recorder, &supply->catalogue, err))
        return false;
    *out = checkpoint_open_adapted(paths, err);
    if (*out && supply->ranks[0].feeder == supply->world->rank)
        read_as_first_rank(paths);
    Bytes packed;
    if (!recorder_stop(&recorder, err) || !*out || !catalogue_pack(&supply->catalogue, &packed, err))
        return false;
    catalogue_forget_excerpts(&supply->catalogue);
    supply->feeder = feeder_start(supply->comm, &supply->catalogue, packed, count_takers(supply), err);
    *packed_bytes = supply->feeder ? packed.size : 0;
    return supply->feeder;
}

/* Each taker hears the size of its feeder's catalogue, or 0 if that rank has failed and does not feed. */
static uint64_t share_packed_bytes(Supply *supply, uint64_t own) {
    const World *world = supply->world;
    for (int rank = 0; rank < world->size; rank++)
        if (supply->ranks[rank].feeder == world->rank)
            MPI_Send(&own, 1, MPI_UINT64_T, rank, FEED_TAGS, supply->comm);
    uint64_t feeders = 0;
    if (own_feeder(supply) >= 0)
        MPI_Recv(&feeders, 1, MPI_UINT64_T, own_feeder(supply), FEED_TAGS, supply->comm, MPI_STATUS_IGNORE);
    supply->is_expected = feeders > 0;
    return feeders;
}

static bool open_fed(Supply *supply, const ModelPaths *paths, uint64_t packed_bytes, Checkpoint **out,
                     Error *err) {
    supply->line = feed_connect(supply->comm, own_feeder(supply), supply_source_host(supply), err);
    supply->remote = (RemoteVolume){.catalogue = &supply->catalogue,
                                    .fetcher = {supply->line, feed_fetch},
                                    .paths = paths,
                                    .lack = supply->ranks[supply->world->rank].lack};
    if (!supply->line || !feed_fetch_catalogue(supply->line, packed_bytes, &supply->catalogue, err) ||
        !remote_mount(&supply->remote, err))
        return false;
    *out = checkpoint_open_adapted(paths, err);
    return *out;
}

bool supply_open(Supply *supply, const ModelPaths *paths, Checkpoint **out, Error *err) {
    if (!pair_ranks(supply, paths, err))
        return false;
    bool ok = true, is_wanted = wants(supply, supply->world->rank), is_fed = own_feeder(supply) >= 0;
    uint64_t packed_bytes = 0;
    if (count_takers(supply) > 0)
        ok = start_feeding(supply, paths, out, &packed_bytes, err);
    else if (is_wanted && !is_fed)
        ok = (*out = checkpoint_open_adapted(paths, err));
    if (!is_wanted) {
        checkpoint_close(*out);
        *out = NULL;
    }
    if (!supply->has_comm)
        return agree(supply, ok, err);
    /* A failure waits for the second round, so that every feeder that runs is known to its takers. */
    if (!agree(supply, true, err))
        return false;
    packed_bytes = share_packed_bytes(supply, packed_bytes);
    return agree(supply, ok && (!supply->is_expected || open_fed(supply, paths, packed_bytes, out, err)),
                 err);
}

const char *supply_source_host(const Supply *supply) {
    return own_feeder(supply) >= 0 ? supply->ranks[own_feeder(supply)].host : supply->world->host_name;
}

/* The hosts that feed the ranks from `first` to the end of its host, each once. */
static void name_feeders(const Supply *supply, int first, char *out, size_t size) {
    const SupplyRank *ranks = supply->ranks;
    size_t used = 0;
    for (int rank = first; rank < supply->world->size && ranks[rank].place == rank - first; rank++) {
        bool is_new = ranks[rank].feeder >= 0;
        for (int earlier = first; is_new && earlier < rank; earlier++)
            is_new = ranks[earlier].feeder < 0 ||
                     strcmp(ranks[ranks[earlier].feeder].host, ranks[ranks[rank].feeder].host) != 0;
        if (is_new && used < size)
            used += (size_t)snprintf(out + used, size - used, "%s%s", used ? ", " : "",
                                     ranks[ranks[rank].feeder].host);
    }
}

void supply_log(const Supply *supply, const ModelPaths *paths) {
    for (int rank = 0; supply->ranks && rank < supply->world->size; rank++) {
        const SupplyRank *taker = &supply->ranks[rank];
        if (taker->place > 0 || taker->feeder < 0)
            continue;
        char feeders[512] = "";
        name_feeders(supply, rank, feeders, sizeof feeders);
        log_line("%s lacks %s%s%s, and is fed from %s", taker->host, taker->lack.base ? paths->base.text : "",
                 taker->lack.base && taker->lack.adapter ? " and " : "",
                 taker->lack.adapter ? paths->adapter.text : "", feeders);
    }
}

void supply_warn(const Supply *supply, const ModelPaths *paths) {
    if (own_feeder(supply) >= 0 && supply->remote.lack.base && has_properties(paths))
        log_line("warning: the model's " PROPERTIES
                 " has no effect, since rank 0 is on %s, which lacks the model. Copy it there, "
                 "and give it with --config",
                 supply->world->host_name);
}

/* ---- Loading ---- */

void supply_trim(Supply *supply) {
    if (supply->line)
        catalogue_forget_excerpts(&supply->catalogue);
}

bool supply_widen(const Supply *supply, Stream *stream, Pool **pool, Error *err) {
    if (!supply->line)
        return true;
    int threads = MAX(pool_threads(stream->pool), FED_THREADS);
    stream->buffer_bytes -= MIN(stream->buffer_bytes / 2, (uint64_t)threads * FEED_MAX_BYTES);
    stream->is_remote = true;
    stream->pool = *pool = pool_create_patient(threads, err);
    return *pool;
}

void supply_close(Supply *supply) {
    volume_unmount(&supply->remote.volume);
    if (supply->is_expected)
        feed_leave(supply->line, supply->comm, own_feeder(supply));
    feeder_finish(supply->feeder);
    if (supply->has_comm)
        MPI_Comm_free(&supply->comm);
    catalogue_free(&supply->catalogue);
    free(supply->ranks);
    *supply = (Supply){0};
}
