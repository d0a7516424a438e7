#include "worker/courier.h"

#include "common/futex.h"
#include "common/thread.h"

#include <stdlib.h>
#include <string.h>

struct Courier {
    const World *world;
    pthread_t thread;
    Doorbell done;
    atomic_uint alarm; /* what the thread sleeps on */
    atomic_bool busy, stopping;

    /* The thread's while it is busy, and otherwise the rank's: */
    char *data;
    size_t room, used;
    const char *what; /* of the last message */
    int count, ended;
    Delivery deliveries[];
};

static void *see_parcels_off(void *context) {
    Courier *courier = context;
    for (;;) {
        unsigned seen = atomic_load(&courier->alarm);
        if (atomic_load(&courier->stopping))
            return NULL;
        if (!atomic_load(&courier->busy)) {
            futex_wait(&courier->alarm, seen, -1);
            continue;
        }
        for (int i = courier->ended; i < courier->count; i++)
            delivery_escort(&courier->deliveries[i], &courier->stopping);
        atomic_store(&courier->busy, false);
        doorbell_ring(&courier->done);
    }
}

static void wake(Courier *courier) {
    atomic_fetch_add(&courier->alarm, 1);
    futex_wake_all(&courier->alarm);
}

Courier *courier_create(const World *world, int most_messages, Error *err) {
    size_t bytes = ROUND_UP(sizeof(Courier) + (size_t)most_messages * sizeof(Delivery), _Alignof(Courier));
    Courier *courier = aligned_alloc(_Alignof(Courier), bytes);
    if (!courier) {
        error_no_memory(err);
        return NULL;
    }
    memset(courier, 0, bytes);
    courier->world = world;
    if (thread_start(&courier->thread, see_parcels_off, courier, err))
        return courier;
    free(courier);
    return NULL;
}

void courier_free(Courier *courier) {
    if (!courier)
        return;
    atomic_store(&courier->stopping, true);
    wake(courier);
    pthread_join(courier->thread, NULL);
    free(courier->data);
    free(courier);
}

static bool is_idle(void *courier) {
    return !atomic_load(&((Courier *)courier)->busy);
}

bool courier_await(Courier *courier, Error *err) {
    return world_wait(courier->world, &(Wait){is_idle, courier, &courier->done, .what = courier->what}, err);
}

bool courier_begin(Courier *courier, size_t bytes, Error *err) {
    if (!courier_await(courier, err))
        return false;
    courier->used = 0;
    courier->count = courier->ended = 0;
    if (bytes <= courier->room)
        return true;
    free(courier->data);
    courier->data = malloc(bytes);
    courier->room = courier->data ? bytes : 0;
    return courier->data || error_no_memory(err);
}

void *courier_copy(Courier *courier, const void *data, size_t bytes) {
    courier->used += bytes;
    return memcpy(courier->data + courier->used - bytes, data, bytes);
}

void courier_send(Courier *courier, int peer, const Message *message) {
    courier->deliveries[courier->count++] = delivery_start(courier->world, peer, message);
    courier->what = message->what;
}

/* Small messages have gone already, and need no thread. */
void courier_dispatch(Courier *courier) {
    while (courier->ended < courier->count && delivery_has_ended(&courier->deliveries[courier->ended]))
        courier->ended++;
    if (courier->ended == courier->count)
        return;
    atomic_store(&courier->busy, true);
    wake(courier);
}
