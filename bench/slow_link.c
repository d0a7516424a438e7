/* Makes a second host on this machine, and is the wire to it: each Ethernet frame is held for a fixed time.
 * It needs root, and no netem in the kernel.
 *
 * The device link0 appears both in the network namespace that this starts in, and in a new one with the host
 * name "second", which `nsenter --net --uts --target PID` enters. Then it prints a line, and runs until its
 * stdin is closed. Usage: bench-slow-link MICROSECONDS_EACH_WAY */
#include "common/clock.h"
#include "common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <math.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { FRAME_BYTES = 9216, FRAMES = 1024, WAYS = 2 };

typedef struct {
    double due;
    size_t size;
    char bytes[FRAME_BYTES];
} HeldFrame;

/* One direction. Frame i is at i % FRAMES, and while all places are taken the device's own queue fills. */
typedef struct {
    int from, to;
    size_t received, sent;
    HeldFrame frames[FRAMES];
} Way;

static bool open_device(int *out, Error *err) {
    struct ifreq request = {.ifr_name = "link0", .ifr_flags = IFF_TAP | IFF_NO_PI};
    *out = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return (*out >= 0 && ioctl(*out, TUNSETIFF, &request) == 0) ||
           error_runtime(err, "cannot make a TAP device: %s. Run this as root", strerror(errno));
}

static bool become_second_host(Error *err) {
    static const char NAME[] = "second";
    return (unshare(CLONE_NEWNET | CLONE_NEWUTS) == 0 && sethostname(NAME, strlen(NAME)) == 0) ||
           error_runtime(err, "cannot make namespaces: %s. Run this as root", strerror(errno));
}

static bool has_room(const Way *way) {
    return way->received - way->sent < FRAMES;
}

static void receive_frames(Way *way, double delay) {
    for (; has_room(way); way->received++) {
        HeldFrame *frame = &way->frames[way->received % FRAMES];
        ssize_t size = read(way->from, frame->bytes, sizeof frame->bytes);
        if (size <= 0)
            return;
        frame->size = (size_t)size;
        frame->due = clock_seconds() + delay;
    }
}

/* Sends the frames that are due, and says when the next one is. A device that is down loses them. */
static bool send_frames(Way *way, double *next_due, Error *err) {
    for (; way->sent < way->received; way->sent++) {
        const HeldFrame *frame = &way->frames[way->sent % FRAMES];
        if (frame->due > clock_seconds()) {
            *next_due = fmin(*next_due, frame->due);
            break;
        }
        if (write(way->to, frame->bytes, frame->size) < 0 && errno != EIO)
            return error_runtime(err, "cannot pass a frame on: %s", strerror(errno));
    }
    return true;
}

static bool forward(Way *ways, double delay, Error *err) {
    struct pollfd waits[WAYS + 1] = {[WAYS] = {STDIN_FILENO, POLLIN, 0}};
    while (!waits[WAYS].revents) {
        double next_due = clock_seconds() + 0.5;
        for (int i = 0; i < WAYS; i++) {
            if (waits[i].revents)
                receive_frames(&ways[i], delay);
            if (!send_frames(&ways[i], &next_due, err))
                return false;
            waits[i] = (struct pollfd){ways[i].from, has_room(&ways[i]) ? POLLIN : 0, 0};
        }
        struct timespec pause = {.tv_nsec = (long)(1e9 * fmax(next_due - clock_seconds(), 0))};
        ppoll(waits, COUNT_OF(waits), &pause, NULL);
    }
    return true;
}

static bool run(double delay, Error *err) {
    static Way ways[WAYS];
    if (!open_device(&ways[0].from, err) || !become_second_host(err) || !open_device(&ways[1].from, err))
        return false;
    ways[0].to = ways[1].from;
    ways[1].to = ways[0].from;
    /* A wire does not wait for a core. */
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) != 0)
        log_line("warning: without real-time priority, busy cores lengthen the delay: %s", strerror(errno));
    puts("ready");
    fflush(stdout);
    return forward(ways, delay, err);
}

int main(int argc, char **argv) {
    log_set_program("bench-slow-link");
    Error err;
    bool ok = argc == 2 ? run(strtod(argv[1], NULL) / 1e6, &err)
                        : error_input(&err, "give the delay each way, in microseconds");
    return ok ? 0 : log_failure(&err);
}
