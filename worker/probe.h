/* The hosts' side of `llm-cluster doctor`. */
#pragma once

#include "proto/findings.h"

/* Both give the exit status. The first does not start MPI, and its `adapter` may be empty. */
int probe_host(const char *model, const char *interface, const char *adapter);
int probe_links(void);
