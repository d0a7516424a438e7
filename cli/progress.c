#include "cli/progress.h"

#include "common/clock.h"
#include "common/log.h"

#include <stdio.h>
#include <unistd.h>

#define TERMINAL_INTERVAL 0.1
#define LOG_INTERVAL 3.0

static bool is_quiet, is_on_screen;
static double next_time;

void progress_set_quiet(bool quiet) {
    is_quiet = quiet;
}

void progress_show(const char *activity, double share) {
    double now = clock_seconds();
    if (is_quiet || now < next_time)
        return;
    char extent[16] = "...";
    if (share > 0)
        snprintf(extent, sizeof extent, ": %d%%", (int)(100 * share));
    if (isatty(STDERR_FILENO)) {
        char line[256];
        snprintf(line, sizeof line, "\r%.200s%s\033[K", activity, extent);
        log_text(line);
        is_on_screen = true;
    } else if (next_time > 0) { /* what is quick needs no line in a log */
        log_line("%s%s", activity, extent);
    }
    next_time = now + (is_on_screen ? TERMINAL_INTERVAL : LOG_INTERVAL);
}

void progress_clear(void) {
    if (is_on_screen)
        log_text("\r\033[K");
    is_on_screen = false;
}
