#pragma once

/* Seconds since an arbitrary start. Never goes back. */
double clock_seconds(void);

/* The CPU time that the calling thread has used. */
double clock_thread_seconds(void);

/* The time of day in UTC: "2025-01-31T09:30:00.250Z". Use as `clock_stamp().text`. */
typedef struct {
    char text[sizeof "2025-01-31T09:30:00.250Z"];
} Timestamp;
Timestamp clock_stamp(void);

/* Times a wait that looks at it at least once a second. A longer gap means that the process was suspended,
 * which is no fault of what it waits for. Start it as {.last = clock_seconds()}. */
typedef struct {
    double last, seconds;
} Patience;

/* The seconds waited by `now`. */
static inline double patience_spent(Patience *patience, double now) {
    patience->seconds += now - patience->last < 1 ? now - patience->last : 1;
    patience->last = now;
    return patience->seconds;
}
