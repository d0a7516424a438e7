/* A client of a cluster that is ready, and the cluster itself if we started it. Every wait here ends on
 * Ctrl-C, and when a process of our cluster does. */
#pragma once

#include "cli/launch/cluster.h"
#include "client/llmclient.h"

/* Starts as {0}. Close it even if opening it failed. */
typedef struct {
    Cluster *cluster; /* NULL if it is someone else's */
    LlmClient *client;
    const char *model; /* the served name that requests ask for; NULL or empty for the first */
    LlmStatus *status;
    const LlmReplica *replica; /* one that was ready, in `status` */
    double next_check;
} CliSession;

/* Starts a cluster, and shows its progress until every replica is ready. */
bool session_start(CliSession *session, const Settings *settings, ClusterKind kind, Error *err);

/* Connects to --coordinator, and waits for one replica of --served-model-name to be ready. */
bool session_connect(CliSession *session, const Settings *settings, Error *err);

/* A client of --coordinator, with --key-file. */
LlmClient *session_open_client(const Settings *settings, LlmError *cause);

void session_close(CliSession *session);

bool session_submit(CliSession *session, const LlmRequest *request, Error *err);

/* Waits for the next event. A request must be in flight. */
const LlmEvent *session_next(CliSession *session, Error *err);

/* Always fails, with the client library's error. */
bool session_error(const LlmError *cause, Error *err);
