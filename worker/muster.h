/* Keeps ranks in touch through one phase of start-up, so that all go on or all stop, with one message.
 * They exchange their state in rounds that never hold up a rank that is working. */
#pragma once

#include "worker/world.h"

typedef struct Muster Muster;

/* Set `world`, and if wanted the callback; the rest starts as 0. */
struct Muster {
    const World *world;
    /* Hears the slowest rank's share after each round. Returning false stops all ranks, with ERROR_NONE. */
    bool (*heard)(void *context, double share);
    void *context;

    MPI_Request round;
    double mine[2], least[2]; /* a share, and the rank if it has failed */
    bool in_round, stop_wanted, over;
    bool broken; /* a rank never answered, so no further collective is safe */
};

/* Tells the share of this rank's work that is done. False once some rank has failed or stopped. */
bool muster_report(Muster *muster, double share);

/* Waits until every rank has finished or one has failed. Then all return false with the same error. */
bool muster_finish(Muster *muster, bool ok, Error *err);
