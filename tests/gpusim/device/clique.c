#include "tests/gpusim/device/clique.h"

#include "common/futex.h"
#include "tests/gpusim/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PIECE_SIZE (64 * KIB)
#define MUSTER_SECONDS 0.001
#define LIVENESS_SECONDS 0.05

/* Holds one piece of a message while `posted` is ahead of `taken`. */
typedef struct {
    atomic_uint posted, taken;
    Label label;
    uint8_t piece[PIECE_SIZE];
} Channel;

typedef struct {
    atomic_bool claimed, joined, left;
    int process, gpu;
    char host[64];
    _Atomic uint64_t stuck; /* the activity at which it could not go on, above a bit for each peer awaited */
} Seat;

struct Clique {
    atomic_uint activity; /* rises after each change; ranks sleep on it */
    atomic_int size;
    Seat seats[MAX_GPUS];
    Channel channels[MAX_GPUS][MAX_GPUS]; /* [from][to] */
};

_Static_assert(sizeof(Clique) <= MACHINE_SPAN, "a clique fits its span");

static void announce(Clique *clique) {
    clique->activity++;
    futex_wake_all(&clique->activity);
}

unsigned clique_reserve(void) {
    report_unless(machine_find(), FAULT_SIMULATOR, "this library works only under a running gpusim");
    unsigned number = ++machine_find()->cliques;
    report_unless(number <= MAX_CLIQUES, FAULT_UNMODELLED, "so many unique ids");
    return number;
}

void clique_join(Member *member, unsigned number, int gpu) {
    Clique *clique = member->clique = machine_map_span(number);
    int size = 0;
    if (!atomic_compare_exchange_strong(&clique->size, &size, member->size) && size != member->size)
        report(FAULT_COLLECTIVE, "rank %d counts %d ranks, and another counts %d", member->rank, member->size,
               size);
    Seat *seat = &clique->seats[member->rank];
    if (atomic_exchange(&seat->claimed, true))
        report(FAULT_COLLECTIVE, "rank %d has joined with this unique id already", member->rank);
    seat->process = machine_process();
    seat->gpu = gpu;
    const char *host = getenv("NCCL_HOSTID");
    snprintf(seat->host, sizeof seat->host, "%s", host ? host : "");
    seat->joined = true;
    announce(clique);
}

Muster clique_muster(const Member *member) {
    Clique *clique = member->clique;
    unsigned activity = clique->activity;
    bool shared = false;
    for (int rank = 0; rank < member->size; rank++) {
        if (!clique->seats[rank].joined) {
            futex_wait(&clique->activity, activity, MUSTER_SECONDS);
            return MUSTER_WAITING;
        }
        const Seat *own = &clique->seats[rank];
        for (const Seat *other = clique->seats; other < own; other++)
            shared |= other->gpu == own->gpu && strcmp(other->host, own->host) == 0;
    }
    return shared ? MUSTER_SHARED_GPU : MUSTER_COMPLETE;
}

void clique_leave(Member *member) {
    member->state = MEMBER_ABORTED;
    member->clique->seats[member->rank].left = true;
    announce(member->clique);
}

/* An empty message has one piece too, for its label. */
static bool all_moved(const Message *message) {
    return message->pieces_moved == MAX(CEIL_DIV(message->size, PIECE_SIZE), 1);
}

static size_t next_piece(Message *message, uint8_t **piece) {
    size_t offset = message->pieces_moved++ * PIECE_SIZE;
    *piece = message->bytes + offset;
    return MIN(message->size - offset, PIECE_SIZE);
}

static bool try_send(const Member *member, Message *message) {
    Channel *channel = &member->clique->channels[member->rank][message->peer];
    if (channel->posted != channel->taken)
        return false;
    message->done = all_moved(message);
    if (!message->done) {
        uint8_t *piece;
        size_t size = next_piece(message, &piece);
        memcpy(channel->piece, piece, size);
        channel->label = message->label;
        channel->posted++;
    }
    return true;
}

static bool try_receive(const Member *member, Message *message) {
    Channel *channel = &member->clique->channels[message->peer][member->rank];
    if (channel->posted == channel->taken)
        return false;
    if (strcmp(channel->label.text, message->label.text) != 0) {
        report_set_call(message->call);
        report(FAULT_COLLECTIVE, "rank %d is in %s, but rank %d is in %s", member->rank, message->label.text,
               message->peer, channel->label.text);
    }
    uint8_t *piece;
    size_t size = next_piece(message, &piece);
    memcpy(piece, channel->piece, size);
    channel->taken++;
    message->done = all_moved(message);
    return true;
}

/* Whether anything moved. `*awaited` gets a bit for each peer with which messages are left. */
static bool advance(const Member *member, Message *messages, size_t count, unsigned *awaited) {
    unsigned busy[2] = {0}; /* by direction */
    bool moved = false;
    for (Message *message = messages; message < messages + count; message++) {
        unsigned peer = 1u << message->peer;
        if (message->done || busy[message->sends] & peer)
            continue;
        moved |= message->sends ? try_send(member, message) : try_receive(member, message);
        if (!message->done)
            busy[message->sends] |= peer;
    }
    *awaited = busy[0] | busy[1];
    return moved;
}

static bool is_gone(const Seat *seat) {
    return seat->left || !machine_process_lives(seat->process);
}

static bool any_gone(const Member *member, unsigned ranks) {
    for (int rank = 0; rank < member->size; rank++)
        if (ranks >> rank & 1 && is_gone(&member->clique->seats[rank]))
            return true;
    return false;
}

/* Whether this rank, those it awaits, those they await and so on are all alive and stuck at `activity`. */
static bool is_deadlocked(const Member *member, unsigned activity) {
    unsigned involved = 1u << member->rank, seen = 0;
    while (involved != seen) {
        int rank = __builtin_ctz(involved & ~seen);
        uint64_t stuck = member->clique->seats[rank].stuck;
        if (stuck >> 32 != activity)
            return false;
        seen |= 1u << rank;
        involved |= (unsigned)stuck;
    }
    return !any_gone(member, involved) && member->clique->activity == activity;
}

_Noreturn static void report_deadlock(const Member *member, const Message *message) {
    while (message->done)
        message++;
    report_set_call(message->call);
    report(FAULT_COLLECTIVE, "the ranks wait for each other: rank %d cannot %s rank %d in %s", member->rank,
           message->sends ? "send to" : "receive from", message->peer, message->label.text);
}

bool clique_exchange(Member *member, Message *messages, size_t count) {
    Clique *clique = member->clique;
    bool notices_deaths = machine_find()->settings.dead_peer == DEAD_PEER_FAILS;
    unsigned gone = 0; /* peers found dead before the last attempt, which had therefore said all they would */
    for (;;) {
        unsigned activity = clique->activity, awaited;
        if (member->state == MEMBER_ABORTED)
            return false;
        bool moved = advance(member, messages, count, &awaited);
        if (moved)
            announce(clique);
        if (!awaited)
            return true;
        if (moved)
            continue;
        if (gone == awaited) {
            /* As in NCCL, the stream stays blocked until the program aborts the communicator. */
            MemberState fine = MEMBER_FINE;
            atomic_compare_exchange_strong(&member->state, &fine, MEMBER_LOST_PEER);
        }
        clique->seats[member->rank].stuck = (uint64_t)activity << 32 | awaited;
        if (is_deadlocked(member, activity))
            report_deadlock(member, messages);
        futex_wait(&clique->activity, activity, LIVENESS_SECONDS);
        gone = notices_deaths && any_gone(member, awaited) ? awaited : 0;
    }
}
