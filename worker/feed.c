#include "worker/feed.h"

#include "checkpoint/feed/recorder.h"
#include "common/clock.h"
#include "common/futex.h"
#include "common/thread.h"

#include <stdlib.h>
#include <string.h>

enum { TAG_REQUEST, TAG_REPLY };

/* A reply is the bytes in parts, and then a verdict, which is empty or an Error. Open MPI sends a part of
 * this size over TCP at once, and would spend another round trip on a larger one. */
enum { PART_BYTES = 63 * 1024, MOST_MESSAGES = CEIL_DIV(FEED_MAX_BYTES, PART_BYTES) + 1 };

enum { REPLIES_UNDER_WAY = 4, TURN_BELLS = 64, TESTS_BEFORE_NAP = 4 };

/* In seconds. */
static const double SHORTEST_NAP = 20e-6, LONGEST_NAP = 0.02;

typedef enum { WISH_FILE, WISH_CATALOGUE, WISH_TO_LEAVE } FeedWish;

typedef struct {
    uint64_t wish, entry;
    Stripes stripes;
} FeedRequest;

/* MPI's own wait would spin, on cores that have weights to pack. The kernel's buffers keep the link busy
 * meanwhile. */
static void await(MPI_Request *request, MPI_Status *status) {
    for (double start = clock_seconds();;) {
        for (int done, i = 0; i < TESTS_BEFORE_NAP; i++) {
            MPI_Test(request, &done, status);
            if (done)
                return;
        }
        atomic_uint never = 0;
        futex_wait(&never, 0, MIN(MAX((clock_seconds() - start) / 32, SHORTEST_NAP), LONGEST_NAP));
    }
}

static void await_all(MPI_Request *requests, int count) {
    for (int i = 0; i < count; i++)
        await(&requests[i], MPI_STATUS_IGNORE);
}

/* ---- The feeder ---- */

typedef struct {
    MPI_Request messages[MOST_MESSAGES];
    int count;
    Error verdict;
    char data[FEED_MAX_BYTES];
} FeedReply;

struct Feeder {
    pthread_t thread;
    MPI_Comm comm;
    const Catalogue *catalogue;
    Bytes packed;
    int takers, takers_of_packed; /* that have yet to leave, and to fetch its end */
    FeedReply replies[REPLIES_UNDER_WAY];
};

static bool copy_packed(Feeder *feeder, Stripes stripes, char *out, Error *err) {
    if (stripes.count != 1 || !stripes_are_within(stripes, feeder->packed.size))
        return error_runtime(err, "it was asked for bytes past the list of the model's files");
    memcpy(out, feeder->packed.data + stripes.offset, stripes.length);
    if (stripes.offset + stripes.length == feeder->packed.size && --feeder->takers_of_packed == 0) {
        free(feeder->packed.data);
        feeder->packed = (Bytes){0};
    }
    return true;
}

/* After a failure the parts still go, empty, since the taker waits for each. */
static void answer(Feeder *feeder, const FeedRequest *request, int taker, FeedReply *reply) {
    Stripes stripes = request->stripes;
    bool ok = request->wish == WISH_CATALOGUE
                  ? copy_packed(feeder, stripes, reply->data, &reply->verdict)
                  : recorded_read(feeder->catalogue, request->entry, stripes, reply->data, &reply->verdict);
    size_t bytes = MIN(stripes.length * stripes.count, FEED_MAX_BYTES);
    reply->count = 0;
    for (size_t done = 0; done < bytes; done += PART_BYTES)
        MPI_Isend(reply->data + done, ok ? (int)MIN(bytes - done, PART_BYTES) : 0, MPI_BYTE, taker, TAG_REPLY,
                  feeder->comm, &reply->messages[reply->count++]);
    MPI_Isend(&reply->verdict, ok ? 0 : sizeof reply->verdict, MPI_BYTE, taker, TAG_REPLY, feeder->comm,
              &reply->messages[reply->count++]);
}

static void *serve(void *argument) {
    Feeder *feeder = argument;
    for (size_t turn = 0; feeder->takers > 0; turn++) {
        FeedRequest request;
        MPI_Request arrival;
        MPI_Status status;
        MPI_Irecv(&request, sizeof request, MPI_BYTE, MPI_ANY_SOURCE, TAG_REQUEST, feeder->comm, &arrival);
        await(&arrival, &status);
        FeedReply *reply = &feeder->replies[turn % REPLIES_UNDER_WAY];
        await_all(reply->messages, reply->count);
        if (request.wish == WISH_TO_LEAVE)
            feeder->takers--;
        else
            answer(feeder, &request, status.MPI_SOURCE, reply);
    }
    for (int i = 0; i < REPLIES_UNDER_WAY; i++)
        await_all(feeder->replies[i].messages, feeder->replies[i].count);
    return NULL;
}

Feeder *feeder_start(MPI_Comm comm, const Catalogue *catalogue, Bytes packed, int takers, Error *err) {
    Feeder *feeder = calloc(1, sizeof *feeder);
    if (feeder) {
        feeder->comm = comm;
        feeder->catalogue = catalogue;
        feeder->packed = packed;
        feeder->takers = feeder->takers_of_packed = takers;
    }
    if (feeder ? thread_start(&feeder->thread, serve, feeder, err) : error_no_memory(err))
        return feeder;
    free(packed.data);
    free(feeder);
    return NULL;
}

void feeder_finish(Feeder *feeder) {
    if (!feeder)
        return;
    pthread_join(feeder->thread, NULL);
    free(feeder->packed.data);
    free(feeder);
}

/* ---- A rank that is fed ---- */

/* Threads take turns in the order of their requests. Only the one whose reply comes next polls for it. */
struct FeedLine {
    MPI_Comm comm;
    int feeder;
    const char *host;
    pthread_mutex_t asking;
    unsigned asked;
    atomic_uint answered, bells[TURN_BELLS];
};

FeedLine *feed_connect(MPI_Comm comm, int feeder, const char *host, Error *err) {
    FeedLine *line = malloc(sizeof *line);
    if (line)
        *line = (FeedLine){.comm = comm, .feeder = feeder, .host = host, .asking = PTHREAD_MUTEX_INITIALIZER};
    else
        error_no_memory(err);
    return line;
}

static void await_turn(FeedLine *line, unsigned turn) {
    atomic_uint *bell = &line->bells[turn % TURN_BELLS];
    for (unsigned rings = *bell; line->answered != turn; rings = *bell)
        futex_wait(bell, rings, -1);
}

static void pass_turn(FeedLine *line) {
    atomic_uint *bell = &line->bells[++line->answered % TURN_BELLS];
    ++*bell;
    futex_wake_all(bell);
}

static bool ask(FeedLine *line, const FeedRequest *request, char *out, Error *err) {
    if (!stripes_are_within(request->stripes, UINT64_MAX))
        return error_runtime(err, "a request for the model's bytes is empty or too large");
    size_t bytes = request->stripes.length * request->stripes.count;
    MPI_Request messages[MOST_MESSAGES + 1];
    int count = 0;
    Error verdict = {0};

    pthread_mutex_lock(&line->asking);
    unsigned turn = line->asked++;
    for (size_t done = 0; done < bytes; done += PART_BYTES)
        MPI_Irecv(out + done, (int)MIN(bytes - done, PART_BYTES), MPI_BYTE, line->feeder, TAG_REPLY,
                  line->comm, &messages[count++]);
    MPI_Irecv(&verdict, sizeof verdict, MPI_BYTE, line->feeder, TAG_REPLY, line->comm, &messages[count++]);
    MPI_Isend(request, sizeof *request, MPI_BYTE, line->feeder, TAG_REQUEST, line->comm, &messages[count++]);
    pthread_mutex_unlock(&line->asking);

    await_turn(line, turn);
    await_all(messages, count);
    pass_turn(line);
    if (verdict.kind == ERROR_NONE)
        return true;
    *err = verdict;
    return error_context(err, "fed from %s", line->host);
}

bool feed_fetch_catalogue(FeedLine *line, uint64_t bytes, Catalogue *out, Error *err) {
    Bytes packed = {malloc(bytes), bytes};
    bool ok = packed.data || error_no_memory(err);
    for (uint64_t done = 0; ok && done < bytes; done += FEED_MAX_BYTES) {
        uint64_t length = MIN(bytes - done, FEED_MAX_BYTES);
        FeedRequest request = {.wish = WISH_CATALOGUE, .stripes = {done, length, length, 1}};
        ok = ask(line, &request, packed.data + done, err);
    }
    ok = ok && catalogue_unpack(packed, out, err);
    free(packed.data);
    return ok;
}

bool feed_fetch(void *line, uint64_t entry, Stripes stripes, char *out, Error *err) {
    return ask(line, &(FeedRequest){WISH_FILE, entry, stripes}, out, err);
}

void feed_leave(FeedLine *line, MPI_Comm comm, int feeder) {
    FeedRequest request = {.wish = WISH_TO_LEAVE};
    MPI_Request departure;
    MPI_Isend(&request, sizeof request, MPI_BYTE, feeder, TAG_REQUEST, comm, &departure);
    await(&departure, MPI_STATUS_IGNORE);
    free(line);
}
