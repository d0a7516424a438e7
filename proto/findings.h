/* How `llm-cluster doctor` has llm-worker examine the hosts. Each finding is a line on stdout: PROBE_MARK and
 * a JSON object. */
#pragma once

/* The model's folder and the interface follow it, either of which may be "-", and then any adapter's folder.
 */
#define PROBE_HOST_FLAG "--probe-host"
#define PROBE_LINKS_FLAG "--probe-links" /* in a job with one rank on each host */
#define PROBE_MARK "llm-probe: "
