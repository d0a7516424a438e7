#include "common/clock.h"

#include <stdio.h>
#include <time.h>

static double read_seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_seconds(void) {
    return read_seconds(CLOCK_MONOTONIC);
}

double clock_thread_seconds(void) {
    return read_seconds(CLOCK_THREAD_CPUTIME_ID);
}

Timestamp clock_stamp(void) {
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    Timestamp stamp;
    size_t size = strftime(stamp.text, sizeof stamp.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    snprintf(stamp.text + size, sizeof stamp.text - size, ".%03uZ", (unsigned)(now.tv_nsec / 1000000) % 1000);
    return stamp;
}
