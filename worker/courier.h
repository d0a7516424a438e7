/* Sends a step's messages while the rank goes on to its next step.
 *
 * A parcel is some messages, and copies of their data. The rank starts them itself, so they keep their order
 * and lose no time. But MPI moves a large message only while its sender calls MPI, so a thread then sees them
 * off. There is one parcel at a time. Only the rank's waits have a deadline, and so the thread cannot fail.
 */
#pragma once

#include "worker/delivery.h"

typedef struct Courier Courier;

/* For parcels of up to `most_messages`. */
Courier *courier_create(const World *world, int most_messages, Error *err);

/* Accepts NULL. A parcel that is still on its way is abandoned. */
void courier_free(Courier *courier);

/* Waits until the last parcel has gone. */
bool courier_await(Courier *courier, Error *err);

/* Does that, and begins a parcel with room to copy `bytes` in all. */
bool courier_begin(Courier *courier, size_t bytes, Error *err);
void *courier_copy(Courier *courier, const void *data, size_t bytes);

/* The message's data must be such a copy. */
void courier_send(Courier *courier, int peer, const Message *message);

/* Ends the parcel. */
void courier_dispatch(Courier *courier);
