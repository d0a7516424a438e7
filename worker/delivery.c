#include "worker/delivery.h"

/* Just under the most that Open MPI sends over TCP without waiting for the receiver. Inside a host, a message
 * of this size moves in the spin that follows a ring. */
enum { MOST_SMALL_BYTES = 63 * 1024 };

static int greeting_tag(const Delivery *delivery) {
    return DELIVERY_TAGS + delivery->tag;
}

static size_t bytes_of(const Message *message) {
    int element_bytes;
    MPI_Type_size(message->type, &element_bytes);
    return (size_t)element_bytes * (size_t)message->count;
}

static Delivery begin(const World *world, int peer, const Message *message) {
    Delivery delivery = {.world = world,
                         .peer = peer,
                         .tag = message->tag,
                         .what = message->what,
                         .peers_greeting = MPI_REQUEST_NULL};
    delivery.large = delivery.owes_greeting = bytes_of(message) > MOST_SMALL_BYTES;
    if (delivery.large)
        MPI_Irecv(NULL, 0, MPI_BYTE, peer, greeting_tag(&delivery), world->all, &delivery.peers_greeting);
    return delivery;
}

static void greet(Delivery *delivery) {
    if (!delivery->owes_greeting)
        return;
    MPI_Request request;
    MPI_Isend(NULL, 0, MPI_BYTE, delivery->peer, greeting_tag(delivery), delivery->world->all, &request);
    MPI_Request_free(&request);
    delivery->owes_greeting = false;
}

/* Each end sends one greeting and takes one, even if it is too late to matter, so that none is mistaken for
 * the next message's. */
static void end(Delivery *delivery) {
    greet(delivery);
    if (delivery->peers_greeting != MPI_REQUEST_NULL)
        MPI_Request_free(&delivery->peers_greeting);
    world_ring(delivery->world, delivery->peer);
}

static bool is_over(void *delivery) {
    return world_request_is_over(&((Delivery *)delivery)->data);
}

static bool has_been_greeted(void *delivery) {
    return world_request_is_over(&((Delivery *)delivery)->peers_greeting);
}

bool delivery_finish(Delivery *delivery, Error *err) {
    const World *world = delivery->world;
    Wait wait = {.is_over = is_over,
                 .context = delivery,
                 .is_moving = delivery->large ? has_been_greeted : NULL,
                 /* A peer that waits for something else takes fragments in, and does not ring. */
                 .unannounced = delivery->large || !world_is_local(world, delivery->peer),
                 .what = delivery->what};
    greet(delivery);
    world_ring(world, delivery->peer);
    bool ok = world_wait(world, &wait, err);
    end(delivery);
    return ok;
}

bool delivery_has_ended(Delivery *delivery) {
    if (!is_over(delivery))
        return false;
    end(delivery);
    return true;
}

static bool is_over_or_abandoned(void *delivery) {
    return is_over(delivery) || atomic_load(((Delivery *)delivery)->abandoned);
}

void delivery_escort(Delivery *delivery, const atomic_bool *abandoned) {
    delivery->abandoned = abandoned;
    /* The rank's own calls may take in what a ring announced, so this polls too. */
    Wait wait = {.is_over = is_over_or_abandoned,
                 .context = delivery,
                 .is_moving = delivery->large ? has_been_greeted : NULL,
                 .unannounced = true,
                 .endless = true,
                 .aside = true};
    world_wait(delivery->world, &wait, NULL);
    end(delivery);
}

Delivery delivery_start(const World *world, int peer, const Message *message) {
    Delivery delivery = begin(world, peer, message);
    greet(&delivery); /* before the data, behind which it would queue */
    (message->awaited ? MPI_Issend : MPI_Isend)(message->data, message->count, message->type, peer,
                                                message->tag, world->all, &delivery.data);
    world_ring(world, peer);
    trace_add_bytes(world->trace, bytes_of(message));
    return delivery;
}

bool delivery_send(const World *world, int peer, const Message *message, Error *err) {
    Delivery delivery = delivery_start(world, peer, message);
    return delivery_finish(&delivery, err);
}

Delivery delivery_expect(const World *world, int peer, const Message *message) {
    Delivery delivery = begin(world, peer, message);
    MPI_Irecv(message->data, message->count, message->type, peer, message->tag, world->all, &delivery.data);
    return delivery;
}

bool delivery_receive(const World *world, int peer, const Message *message, Error *err) {
    Delivery delivery = delivery_expect(world, peer, message);
    return delivery_finish(&delivery, err);
}

typedef struct {
    const World *world;
    int peer, tag;
    MPI_Status status;
} Lookout;

/* One look may only take the envelope in, and a second one find it. */
static bool has_been_sent(void *context) {
    Lookout *lookout = context;
    int found = 0;
    for (int i = 0; i < 2 && !found; i++)
        MPI_Iprobe(lookout->peer, lookout->tag, lookout->world->all, &found, &lookout->status);
    return found;
}

bool delivery_receive_some(const World *world, int peer, Message *message, bool idle, Error *err) {
    Lookout lookout = {.world = world, .peer = peer, .tag = message->tag};
    Wait wait = {.is_over = has_been_sent,
                 .context = &lookout,
                 .unannounced = !world_is_local(world, peer),
                 .endless = idle,
                 .what = message->what};
    if (!world_wait(world, &wait, err))
        return false;
    int sent;
    MPI_Get_count(&lookout.status, MPI_BYTE, &sent);
    message->count = MIN(sent, message->count);
    return delivery_receive(world, peer, message, err);
}
