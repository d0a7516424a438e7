#include "coordinator/http/linger.h"

#include "common/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LINGER_SECONDS 10

static void remove_at(Linger *linger, size_t at) {
    close(linger->sockets[at].descriptor);
    memmove(&linger->sockets[at], &linger->sockets[at + 1], (--linger->count - at) * sizeof *linger->sockets);
}

void linger_add(Linger *linger, int descriptor) {
    if (linger->count == COUNT_OF(linger->sockets))
        remove_at(linger, 0);
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    linger->sockets[linger->count].descriptor = copy;
    linger->sockets[linger->count++].deadline = clock_seconds() + LINGER_SECONDS;
}

/* False once the client has finished. */
static bool discard(int descriptor) {
    char dropped[64 * KIB];
    ssize_t size = 1;
    for (int reads = 0; size > 0 && reads < 16; reads++)
        size = recv(descriptor, dropped, sizeof dropped, MSG_DONTWAIT | MSG_TRUNC);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

void linger_advance(Linger *linger) {
    for (size_t i = linger->count; i-- > 0;) {
        if (!discard(linger->sockets[i].descriptor) || clock_seconds() > linger->sockets[i].deadline)
            remove_at(linger, i);
    }
}

void linger_close(Linger *linger) {
    while (linger->count > 0)
        close(linger->sockets[--linger->count].descriptor);
}
