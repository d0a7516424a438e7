/* The answer to `llm-cluster status`. */
#pragma once

#include "coordinator/router.h"

void status_send(const Router *router, Peer peer, uint64_t question);
