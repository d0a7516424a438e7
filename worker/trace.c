#include "worker/trace.h"

#include "common/clock.h"
#include "common/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MARKS = 1 << 20, TAG_MARKS = 99 }; /* of all ranks, which take about a second to write */

/* The start of an activity, and the end of the one before. */
typedef struct {
    double seconds;
    Activity activity;
    int rows;
    size_t bytes; /* that were sent in it */
} Mark;

struct Trace {
    MPI_Comm ranks;
    int rank, size;
    const char *path;
    FILE *file; /* rank 0's */
    double start;
    Activity activity;
    int rows, count, capacity;
    char host[64];
    Mark marks[];
};

bool trace_open(MPI_Comm ranks, const char *host, const char *path, Trace **out, Error *err) {
    int rank, size;
    MPI_Comm_rank(ranks, &rank);
    MPI_Comm_size(ranks, &size);
    int capacity = MOST_MARKS / size;
    Trace *trace = *out = calloc(1, sizeof *trace + (size_t)capacity * sizeof(Mark));
    MPI_Barrier(ranks); /* hosts' clocks differ, so each counts from here */
    if (!trace)
        return error_no_memory(err);
    *trace = (Trace){.ranks = ranks,
                     .rank = rank,
                     .size = size,
                     .path = path,
                     .start = clock_seconds(),
                     .capacity = capacity};
    snprintf(trace->host, sizeof trace->host, "%s", host);
    for (char *at = trace->host; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"\\", *at))
            *at = '?';
    if (trace->rank == 0)
        trace->file = fopen(path, "we");
    return trace->rank > 0 || trace->file ||
           error_input(err, "cannot write the trace %s: %s", path, strerror(errno));
}

void trace_free(Trace *trace) {
    if (trace && trace->file)
        fclose(trace->file);
    free(trace);
}

Activity trace_enter(Trace *trace, Activity activity) {
    if (!trace)
        return ACTIVITY_IDLE;
    Activity before = trace->activity;
    trace->activity = activity;
    if (activity != before && trace->count < trace->capacity)
        trace->marks[trace->count++] = (Mark){clock_seconds() - trace->start, activity, trace->rows, 0};
    return before;
}

void trace_set_rows(Trace *trace, int rows) {
    if (trace)
        trace->rows = rows;
}

void trace_add_bytes(Trace *trace, size_t bytes) {
    if (trace && trace->count > 0)
        trace->marks[trace->count - 1].bytes += bytes;
}

static void print_rank(FILE *file, int rank, const char *host, const Mark *marks, int count) {
    static const char *const NAMES[] = {"idle",    "schedule", "compute",  "all-reduce", "gather",
                                        "receive", "send",     "announce", "results",    "wait"};
    _Static_assert(COUNT_OF(NAMES) == ACTIVITY_WAIT + 1, "each activity has a name");
    fprintf(file,
            "%s{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d on %s\"}}",
            rank ? ",\n" : "", rank + 1, rank, host);
    for (const Mark *mark = marks; mark + 1 < marks + count; mark++) {
        long long begin = (long long)(mark->seconds * 1e9),
                  length = (long long)(mark[1].seconds * 1e9) - begin;
        if (mark->activity != ACTIVITY_IDLE)
            fprintf(file,
                    ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%lld.%03lld,\"dur\":%lld.%"
                    "03lld,\"args\":{\"rows\":%d,\"bytes\":%zu}}",
                    NAMES[mark->activity], rank + 1, rank + 1, begin / 1000, begin % 1000, length / 1000,
                    length % 1000, mark->rows, mark->bytes);
    }
}

bool trace_write(Trace *trace, Error *err) {
    trace_enter(trace, ACTIVITY_IDLE);
    if (trace->rank > 0) {
        MPI_Send(trace->host, sizeof trace->host, MPI_BYTE, 0, TAG_MARKS, trace->ranks);
        MPI_Send(trace->marks, trace->count * (int)sizeof(Mark), MPI_BYTE, 0, TAG_MARKS, trace->ranks);
        return true;
    }
    bool is_full = false;
    fputs("{\"traceEvents\":[\n", trace->file);
    for (int rank = 0, bytes; rank < trace->size; rank++) {
        if (rank > 0) {
            MPI_Status status;
            MPI_Recv(trace->host, sizeof trace->host, MPI_BYTE, rank, TAG_MARKS, trace->ranks, &status);
            MPI_Recv(trace->marks, trace->capacity * (int)sizeof(Mark), MPI_BYTE, rank, TAG_MARKS,
                     trace->ranks, &status);
            MPI_Get_count(&status, MPI_BYTE, &bytes);
            trace->count = bytes / (int)sizeof(Mark);
        }
        is_full |= trace->count == trace->capacity;
        print_rank(trace->file, rank, trace->host, trace->marks, trace->count);
    }
    fputs("\n]}\n", trace->file);
    if (is_full)
        log_line("warning: %s holds only the first %d spans of each rank", trace->path, trace->capacity);
    return (fflush(trace->file) == 0 && !ferror(trace->file)) ||
           error_runtime(err, "cannot write the trace %s: %s", trace->path, strerror(errno));
}
