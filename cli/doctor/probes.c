#include "cli/doctor/probes.h"

#include "cli/interrupt.h"
#include "cli/launch/child.h"
#include "common/clock.h"
#include "proto/findings.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { AT_ONCE = 32, TICK_MS = 10 };

typedef struct {
    Child child;
    Probe *probe;
    double deadline;
    bool is_late;
} Running;

/* Runs of blanks and control characters become one space. */
static void complain(Probe *probe, const char *text) {
    size_t used = strlen(probe->complaint);
    for (; *text && used + 1 < sizeof probe->complaint; text++) {
        if ((unsigned char)*text > ' ')
            probe->complaint[used++] = *text;
        else if (used > 0 && probe->complaint[used - 1] != ' ')
            probe->complaint[used++] = ' ';
    }
    probe->complaint[used] = '\0';
}

static bool hear(void *context, const char *line) {
    const Running *running = context;
    size_t mark = strlen(PROBE_MARK);
    if (strncmp(line, PROBE_MARK, mark) == 0)
        json_array_append_new(running->probe->findings, json_loads(line + mark, 0, NULL));
    else if (!running->is_late)
        complain(running->probe, line);
    return true;
}

static bool start(const Survey *survey, const Hosts *hosts, bool of_links, Running *running, Error *err) {
    Child *child = &running->child;
    running->probe->findings = json_array();
    running->deadline = clock_seconds() + survey->timeout;
    if (!child_init(child, err))
        return false;
    child->hear = hear;
    child->context = running;
    Words command = {0};
    Placing placing = {
        .hosts = hosts, .ranks = {0, hosts->count}, .network = &survey->network, .scratch = child->scratch};
    command_line_of_ranks(&survey->programs, &placing, &command);
    words_add(&command, of_links ? PROBE_LINKS_FLAG : PROBE_HOST_FLAG);
    if (!of_links) {
        words_add(&command, "%s", survey->model ? survey->model : "-");
        words_add(&command, "%s", survey->interface ? survey->interface : "-");
        if (survey->adapter)
            words_add(&command, "%s", survey->adapter);
    }
    bool ok = child_start(child, &command, survey->is_called_off ? SIGTERM : SIGUSR1, err);
    words_free(&command);
    return ok;
}

/* Returns whether it still runs. */
static bool tend(const Survey *survey, Running *running) {
    Child *child = &running->child;
    Probe *probe = running->probe;
    if (child_poll(child)) {
        if (!probe->complaint[0])
            complain(probe, *child->held ? child->held : "mpirun said nothing ");
    } else if (child->keeper && !running->is_late && clock_seconds() > running->deadline) {
        char text[64];
        snprintf(text, sizeof text, "no answer within %g s ", survey->timeout);
        complain(probe, text);
        running->is_late = true;
        child_stop(child);
    }
    return child->keeper;
}

static bool await(const Survey *survey, Running *all, int count, bool ok, Error *err) {
    for (bool busy = true; ok && busy; poll(NULL, 0, TICK_MS)) {
        busy = false;
        for (int i = 0; i < count; i++)
            busy |= tend(survey, &all[i]);
        bool is_called_off = survey->is_called_off && *survey->is_called_off;
        ok = is_called_off ? error_reported(err, ERROR_RUNTIME) : interrupt_check(err);
    }
    for (int i = 0; i < count; i++)
        child_stop(&all[i].child);
    for (int i = 0; i < count; i++)
        child_wait(&all[i].child);
    return ok;
}

bool probes_ask_hosts(const Survey *survey, Probe *out, Error *err) {
    Running *all = calloc(AT_ONCE, sizeof *all);
    Hosts *one = calloc(1, sizeof *one);
    bool ok = (all && one) || error_no_memory(err);
    for (int first = 0; ok && first < survey->hosts.count; first += AT_ONCE) {
        int count = 0;
        for (; ok && count < MIN(AT_ONCE, survey->hosts.count - first); count++) {
            one->items[0] = survey->hosts.items[first + count];
            one->count = one->slots = one->items[0].slots = 1;
            all[count] = (Running){.probe = &out[first + count]};
            ok = start(survey, one, false, &all[count], err);
        }
        ok = await(survey, all, count, ok, err);
    }
    free(one);
    free(all);
    return ok;
}

bool probes_time_links(const Survey *survey, const Hosts *hosts, Probe *out, Error *err) {
    Running running = {.probe = out};
    return await(survey, &running, 1, start(survey, hosts, true, &running, err), err);
}
