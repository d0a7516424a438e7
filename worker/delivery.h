/* One message between two ranks, of any size.
 *
 * MPI moves a large message in fragments, and only while both ends call it. A rank that napped between two
 * calls would delay every fragment, and one that never napped would burn a core while the other computes. So
 * the two ends of a large message greet each other with an empty one. Each naps until it has been greeted,
 * and polls from then on. */
#pragma once

#include "worker/world.h"

typedef struct {
    void *data;
    int count;
    MPI_Datatype type;
    int tag;          /* below DELIVERY_TAGS */
    const char *what; /* for a timeout's message */
    bool awaited;     /* sending it ends only when the receiver takes it */
} Message;

enum { DELIVERY_TAGS = 16 };

typedef struct {
    const World *world;
    int peer, tag;
    const char *what;
    MPI_Request data, peers_greeting;
    bool large, owes_greeting;
} Delivery;

/* Both ends must give the same number of bytes. These two return when the rank's own part is over. */
bool delivery_send(const World *world, int peer, const Message *message, Error *err);
bool delivery_receive(const World *world, int peer, const Message *message, Error *err);

/* Receives up to `message->count` bytes. Until the peer sends them, the rank is idle and has no deadline. */
bool delivery_receive_when_sent(const World *world, int peer, const Message *message, Error *err);

/* Starts to receive. The message then also advances whenever the rank waits for something else. End it with
 * delivery_finish, or with a delivery_has_ended that is true. */
Delivery delivery_expect(const World *world, int peer, const Message *message);
bool delivery_finish(Delivery *delivery, Error *err);
bool delivery_has_ended(Delivery *delivery);
