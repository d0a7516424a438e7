#include "worker/pulse.h"

#include "common/clock.h"
#include "common/futex.h"
#include "common/log.h"
#include "common/thread.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In seconds. */
static const double BEAT = 0.5, PARTING_POLL = 0.001;

typedef struct {
    char host[64];
    bool is_last;
} Note;

typedef struct {
    int rank;
    Note heard, incoming, outgoing;
    MPI_Request receiving, sending;
    int silent_beats; /* beats and not seconds, so that a job that was suspended whole blames no one */
} Partner;

struct Pulse {
    pthread_t thread;
    atomic_uint stopping;
    MPI_Comm comm;
    double patience;
    int partner_count;
    Partner partners[]; /* rank 0's are all the others, and theirs is rank 0 */
};

static void expect_note(const Pulse *pulse, Partner *partner) {
    MPI_Irecv(&partner->incoming, sizeof(Note), MPI_BYTE, partner->rank, 0, pulse->comm, &partner->receiving);
}

static bool is_done(MPI_Request *request) {
    int done;
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

static void take_notes(const Pulse *pulse, Partner *partner) {
    while (!partner->heard.is_last && is_done(&partner->receiving)) {
        partner->heard = partner->incoming;
        partner->silent_beats = 0;
        if (!partner->heard.is_last)
            expect_note(pulse, partner);
    }
}

static void send_note(const Pulse *pulse, Partner *partner, bool is_last) {
    if (partner->outgoing.is_last || !is_done(&partner->sending))
        return;
    partner->outgoing.is_last = is_last;
    MPI_Isend(&partner->outgoing, sizeof(Note), MPI_BYTE, partner->rank, 0, pulse->comm, &partner->sending);
}

static bool has_parted(Partner *partner) {
    return partner->heard.is_last && partner->outgoing.is_last && is_done(&partner->sending);
}

/* MPI_Abort may wait for the very rank that is frozen. */
static void check_silence(const Pulse *pulse, Partner *partner) {
    if (partner->heard.is_last || ++partner->silent_beats * BEAT <= pulse->patience)
        return;
    const char *host = partner->heard.host;
    log_line("rank %d%s%s has said nothing for %g s; it is frozen or cut off, so the replica ends",
             partner->rank, *host ? " on " : "", host, pulse->patience);
    log_flush();
    _exit(ERROR_RUNTIME);
}

/* Ends once each partner and this rank have both sent their last note. */
static void *run(void *argument) {
    Pulse *pulse = argument;
    for (double next_beat = 0;;) {
        unsigned stopping = pulse->stopping;
        bool is_beat = clock_seconds() >= next_beat, parted = true;
        if (is_beat)
            next_beat = clock_seconds() + BEAT;
        for (Partner *partner = pulse->partners; partner < pulse->partners + pulse->partner_count;
             partner++) {
            take_notes(pulse, partner);
            if (is_beat)
                check_silence(pulse, partner);
            if (is_beat || stopping)
                send_note(pulse, partner, stopping);
            parted = has_parted(partner) && parted;
        }
        if (parted)
            return NULL;
        futex_wait(&pulse->stopping, stopping,
                   stopping ? PARTING_POLL : MAX(next_beat - clock_seconds(), PARTING_POLL));
    }
}

bool pulse_start(const World *world, double silence_timeout, Pulse **out, Error *err) {
    *out = NULL;
    if (world->size == 1)
        return true;
    int level;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE)
        return error_runtime(err, "this MPI lacks MPI_THREAD_MULTIPLE; use Open MPI 4 or later");
    int count = world->rank == 0 ? world->size - 1 : 1;
    Pulse *pulse = calloc(1, sizeof *pulse + (size_t)count * sizeof(Partner));
    if (!pulse)
        return error_no_memory(err);
    pulse->partner_count = count;
    pulse->patience = silence_timeout + (world->rank > 1 ? 2 * BEAT : 0); /* rank 1 speaks for the rest */
    MPI_Comm_dup(world->all, &pulse->comm);
    for (int i = 0; i < count; i++) {
        Partner *partner = &pulse->partners[i];
        partner->rank = world->rank == 0 ? i + 1 : 0;
        partner->sending = MPI_REQUEST_NULL;
        memcpy(partner->outgoing.host, world->host_name, sizeof partner->outgoing.host);
        expect_note(pulse, partner);
    }
    *out = pulse;
    return thread_start(&pulse->thread, run, pulse, err);
}

void pulse_stop(Pulse *pulse) {
    if (!pulse)
        return;
    pulse->stopping = true;
    futex_wake_all(&pulse->stopping);
    pthread_join(pulse->thread, NULL);
    MPI_Comm_free(&pulse->comm);
    free(pulse);
}
