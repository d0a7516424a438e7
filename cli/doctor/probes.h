/* Runs llm-worker's probes (worker/probe.h) through mpirun, as a replica would be run, and never waits long.
 */
#pragma once

#include "cli/launch/command_lines.h"
#include "json/json.h"

#include <stdatomic.h>

typedef struct {
    json_t *findings;     /* a list; the caller frees it */
    char complaint[1024]; /* all else that was said, in one line */
} Probe;

typedef struct {
    Programs programs;
    Hosts hosts;
    Network network;
    const char *model, *adapter, *interface; /* or NULL */
    double timeout;                          /* seconds for each probe */

    /* If not NULL, setting it makes the probes fail. One that is late is then also ended at once, though that
     * may leave files on its host. */
    const atomic_bool *is_called_off;
} Survey;

/* `out` has a zeroed place for each host. These two fail only if they are interrupted or cannot start a
 * process. */
bool probes_ask_hosts(const Survey *survey, Probe *out, Error *err);

/* From the first of `hosts` to each of the others. */
bool probes_time_links(const Survey *survey, const Hosts *hosts, Probe *out, Error *err);
