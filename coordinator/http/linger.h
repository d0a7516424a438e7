/* Closing a socket with unread data resets it, and a client that is still sending a refused body would get
 * that reset in place of the refusal. So such a socket is kept open a while, and what comes is dropped. */
#pragma once

#include "common/base.h"

/* Starts as {0}. */
typedef struct {
    struct {
        int descriptor;
        double deadline;
    } sockets[128];
    size_t count;
} Linger;

/* Keeps a duplicate of `descriptor`. Where there is no room, the oldest has had its time, and goes. */
void linger_add(Linger *linger, int descriptor);

/* Call this every LINGER_TICK_SECONDS while `count` is not 0. */
#define LINGER_TICK_SECONDS 0.005
void linger_advance(Linger *linger);

void linger_close(Linger *linger);
