/* Replicas joining, reporting and leaving: what that does to the router, and what the log says of it. The log
 * and `status` get hosts, pids and paths. Clients get a replica's number alone. */
#pragma once

#include "coordinator/router.h"

typedef struct {
    Router *router;
    bool quiet; /* whoever started us reports on the replicas, and they log their own failures */
} Membership;

/* Answers the peer. */
void membership_take_join(Membership *membership, Peer peer, Wire__Join *join);

/* Any message of a replica that has joined. The replica may be gone afterwards. */
void membership_take_message(Membership *membership, Replica *replica, const Wire__Message *message);

/* Ends its connection. The fault's words follow the replica's name, and reach clients too. */
void membership_refuse(Membership *membership, Replica *replica, const Error *fault);

/* Call this once a heartbeat. */
void membership_beat(Membership *membership);
