/* Turns what the probes found into a list of checks: {host, check, result, detail}. A result is "ok",
 * "warning" or "failed", and the detail of the last two says what to change. */
#pragma once

#include "cli/doctor/probes.h"

/* `probes` has each host's. Adds those that can join a job to `sound`, with one slot each. */
void verdicts_on_hosts(const Survey *survey, const Probe *probes, json_t **checks, Hosts *sound);

/* `infiniband` is whether all of them have an active port. */
void verdicts_on_links(const Hosts *hosts, const Probe *links, bool infiniband, json_t **checks);

/* For each host that lacks the model while another has it. `sound` and `links` are as for the links. */
void verdicts_on_feeding(const Survey *survey, const Probe *probes, const Hosts *sound, const Probe *links,
                         json_t **checks);

bool verdicts_all_have_infiniband(const Survey *survey, const Probe *probes);
