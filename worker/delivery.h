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
    const atomic_bool *abandoned; /* while it is escorted */
} Delivery;

/* Both ends must give the same number of bytes. These two return when the rank's own part is over. */
bool delivery_send(const World *world, int peer, const Message *message, Error *err);
bool delivery_receive(const World *world, int peer, const Message *message, Error *err);

/* Receives up to `message->count` bytes, and sets that to how many came. A rank that is `idle` has no
 * deadline until the peer sends them. */
bool delivery_receive_some(const World *world, int peer, Message *message, bool idle, Error *err);

/* Starts to receive. The message then also advances whenever the rank waits for something else. End it with
 * delivery_finish, or with a delivery_has_ended that is true. */
Delivery delivery_expect(const World *world, int peer, const Message *message);
bool delivery_finish(Delivery *delivery, Error *err);
bool delivery_has_ended(Delivery *delivery);

/* Starts to send. End it as above, or on another thread with delivery_escort, which waits without a deadline
 * until the message has gone or is `abandoned`. */
Delivery delivery_start(const World *world, int peer, const Message *message);
void delivery_escort(Delivery *delivery, const atomic_bool *abandoned);
