/* How `llm-cluster doctor` has llm-worker examine the hosts. Each finding is a line on stdout: PROBE_MARK and
 * a JSON object. */
#pragma once

#define PROBE_HOST_FLAG \
    "--probe-host" /* then the model's folder and the interface, either of which may be "-" */
#define PROBE_LINKS_FLAG "--probe-links" /* in a job with one rank on each host */
#define PROBE_MARK "llm-probe: "
