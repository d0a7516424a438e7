/* Rank 0's link to the coordinator. It has a thread of its own, which connects, reconnects and keeps the
 * heartbeat while the caller loads or computes. Call every function from one thread. No call but
 * link_receive and link_close waits, and a coordinator that is absent is no error: it may start later. */
#pragma once

#include "common/settings/settings.h"
#include "text/buffer.h"
#include "worker/link_replica.h"

typedef struct Link Link;

typedef enum {
    LINK_NOTHING,
    LINK_SUBMIT,     /* `request` and `grammar`, whose arrays last until the next link_receive */
    LINK_CANCEL,     /* `request.id`, which may have ended already */
    LINK_CANCEL_ALL, /* the coordinator that sent the running requests is gone */
    LINK_STOP,       /* exit with status 0 */
    LINK_FAILED,     /* exit with `error`: the coordinator refuses this replica */
} LinkCommandKind;

typedef struct {
    LinkCommandKind kind;
    Request request; /* with no constraint */
    Span grammar;    /* the description of the one that it needs, or empty */
    Error error;
} LinkCommand;

/* Announces a replica that is loading. A bad endpoint or key is an input error. */
Link *link_open(const Settings *settings, const LinkReplica *replica, Error *err);

/* Says goodbye, waiting a moment at most. With `failure`, the coordinator and its clients learn the cause. */
void link_close(Link *link, const Error *failure);

/* The share of the weights that is loaded, from 0 to 1. */
void link_report_progress(Link *link, double share);

/* `weights_digest` is the sum of the ranks' digests (checkpoint/digest.h). */
void link_report_ready(Link *link, uint64_t weights_digest);

/* Asks for no more requests. Some may be on their way. */
void link_report_draining(Link *link);

/* It goes with the next heartbeat, or at once if work has begun or ended. So when it comes before link_flush,
 * no client that has its answer can see an older tally with no page in use. */
void link_report_tally(Link *link, Tally tally);

/* Waits up to `timeout_ms` for a command, without using the processor. A signal may end the wait early. */
void link_receive(Link *link, int timeout_ms, LinkCommand *command);

/* Queues an event; link_flush sends those queued as one message. */
void link_report_event(Link *link, const RequestEvent *event);
void link_flush(Link *link);
