/* What a reader of the results must know of the host. */
#pragma once

#include "common/base.h"

typedef struct {
    int gpus;
    bool simulated;
} HostFacts;

/* Prints and saves them all. It ends the process if there is no GPU. */
HostFacts report_host(void);
