#include "worker/reduce.h"

#include <string.h>

enum {
    CHUNK = 16384,        /* doubles in a round, so that a round stays in cache and the area stays small */
    DIRECT_READS = 32768, /* up to which every rank adds all the others' values itself, and saves a barrier */
};

/* Rounds use the two sets of slots in turn: a rank may fill one while a slower rank still reads the other. */
struct ReduceArea {
    Doorbell doorbell;
    _Alignas(64) atomic_uint arrivals;
    _Alignas(64) double slots[][2][CHUNK];
};

void reducer_open(Reducer *reducer, const World *world, Range peers) {
    int begin = MAX(peers.begin, world->local.begin);
    int end = MIN(peers.begin + peers.count, world->local.begin + world->local.count);
    *reducer = (Reducer){.world = world,
                         .index = world->rank - begin,
                         .count = end - begin,
                         .spans_hosts = end - begin < peers.count};
    MPI_Comm neighbours;
    MPI_Comm_split(world->all, begin, world->rank, &neighbours);
    size_t bytes = sizeof(ReduceArea) + (size_t)reducer->count * sizeof reducer->area->slots[0];
    reducer->area = world_share(neighbours, bytes, &reducer->window);
    MPI_Comm_free(&neighbours);
    MPI_Comm_split(world->all, reducer->index == 0 ? peers.begin : MPI_UNDEFINED, world->rank,
                   &reducer->leaders);
}

void reducer_close(Reducer *reducer) {
    MPI_Win_free(&reducer->window);
    if (reducer->leaders != MPI_COMM_NULL)
        MPI_Comm_free(&reducer->leaders);
}

/* The doorbell rings once for each barrier, and no rank can be a whole barrier behind. */
static bool barrier_is_over(void *context) {
    const Reducer *reducer = context;
    return atomic_load(&reducer->area->doorbell.rings) == reducer->barriers;
}

static bool barrier(Reducer *reducer, Error *err) {
    ReduceArea *area = reducer->area;
    if (atomic_fetch_add(&area->arrivals, 1) + 1 == ++reducer->barriers * (unsigned)reducer->count) {
        doorbell_ring(&area->doorbell);
        return true;
    }
    Wait wait = {barrier_is_over, reducer, &area->doorbell, .what = "another rank's share of a sum"};
    return world_wait(reducer->world, &wait, err);
}

static void add(double *restrict sums, const double *restrict terms, int count) {
    for (int i = 0; i < count; i++)
        sums[i] += terms[i];
}

static bool sum_across_hosts(Reducer *reducer, double *values, int count, Error *err) {
    if (reducer->index == 0) {
        MPI_Request request;
        trace_add_bytes(reducer->world->trace, (size_t)count * sizeof *values);
        MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, reducer->leaders, &request);
        if (!world_complete(reducer->world, &request, "another host's share of a sum", err))
            return false;
    }
    return barrier(reducer, err);
}

static bool sum_chunk(Reducer *reducer, double *values, int count, Error *err) {
    ReduceArea *area = reducer->area;
    unsigned set = reducer->rounds++ % 2;
    memcpy(area->slots[reducer->index][set], values, (size_t)count * sizeof *values);
    if (!barrier(reducer, err))
        return false;
    if (!reducer->spans_hosts && count * (reducer->count - 1) <= DIRECT_READS) {
        for (int other = 0; other < reducer->count; other++)
            if (other != reducer->index)
                add(values, area->slots[other][set], count);
        return true;
    }
    /* Each rank adds up one slice, in the first rank's slot. */
    double *sums = area->slots[0][set];
    int begin = count * reducer->index / reducer->count, end = count * (reducer->index + 1) / reducer->count;
    for (int other = 1; other < reducer->count; other++)
        add(sums + begin, area->slots[other][set] + begin, end - begin);
    if (!barrier(reducer, err) || (reducer->spans_hosts && !sum_across_hosts(reducer, sums, count, err)))
        return false;
    memcpy(values, sums, (size_t)count * sizeof *values);
    return true;
}

bool reducer_sum(Reducer *reducer, double *values, size_t count, Error *err) {
    if (reducer->count == 1 && !reducer->spans_hosts)
        return true;
    for (size_t done = 0; done < count; done += CHUNK)
        if (!sum_chunk(reducer, values + done, (int)MIN(count - done, CHUNK), err))
            return false;
    return true;
}
