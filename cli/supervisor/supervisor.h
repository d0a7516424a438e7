/* What `serve` does once its cluster is ready: it holds the wanted state (portfolio.h) and works towards it.
 *
 * An order (proposal.h) or the loss of a host (recovery.h) proposes another state. An errand checks that it
 * fits (errand.h), and a change carries it out (change.h). There is one of these at a time. All the while,
 * whatever dies is started again, and the coordinator is told what is wanted (briefing.h). */
#pragma once

#include "cli/launch/cluster.h"

/* Takes the cluster's lineup, and has stopped every replica when it returns. SIGHUP and a first SIGTERM
 * drain, and any other signal ends it at once. `settings` are those that the cluster was started with, and
 * `status` is the one that showed it ready. */
bool supervisor_run(Cluster *cluster, const Settings *settings, const LlmStatus *status, Error *err);
