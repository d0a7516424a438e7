#include "worker/muster.h"

enum { SHARE, FAILED_RANK };
static const double FINISHED = 2, STOPPED = -1;

static void begin_round(Muster *muster, double share, bool ok) {
    const World *world = muster->world;
    muster->mine[SHARE] = share;
    muster->mine[FAILED_RANK] = muster->stop_wanted ? STOPPED : ok ? world->size : world->rank;
    MPI_Iallreduce(muster->mine, muster->least, 2, MPI_DOUBLE, MPI_MIN, world->all, &muster->round);
    muster->in_round = true;
}

static bool has_failed(const Muster *muster) {
    return muster->least[FAILED_RANK] < muster->world->size;
}

static void end_round(Muster *muster) {
    muster->in_round = false;
    muster->over = has_failed(muster) || muster->least[SHARE] == FINISHED;
    if (!muster->over && muster->heard && !muster->heard(muster->context, MIN(muster->least[SHARE], 1)))
        muster->stop_wanted = true;
}

bool muster_report(Muster *muster, double share) {
    if (!muster->in_round && !muster->over)
        begin_round(muster, share, true);
    int done = 0;
    if (muster->in_round)
        MPI_Test(&muster->round, &done, MPI_STATUS_IGNORE);
    if (done)
        end_round(muster);
    return !muster->over;
}

static bool await(Muster *muster, Error *err) {
    muster->broken = !world_complete(muster->world, &muster->round, "word from a starting rank", err);
    return !muster->broken;
}

bool muster_finish(Muster *muster, bool ok, Error *err) {
    const World *world = muster->world;
    while (!muster->over) {
        if (!muster->in_round)
            begin_round(muster, FINISHED, ok);
        if (!await(muster, err))
            return false;
        end_round(muster);
    }
    if (!has_failed(muster))
        return true;
    int failed = (int)muster->least[FAILED_RANK];
    if (failed == STOPPED) {
        *err = (Error){.kind = ERROR_NONE};
        return false;
    }
    if (failed == world->rank && failed > 0)
        error_add_context(err, "rank %d on %s", world->rank, world->host_name);
    MPI_Ibcast(err, sizeof *err, MPI_BYTE, failed, world->all, &muster->round);
    await(muster, err);
    return false;
}
