/* Reads an order to scale, load or unload, and says what the portfolio would then be. */
#pragma once

#include "cli/supervisor/portfolio.h"
#include "proto/wire.h"

typedef struct {
    Service *service; /* in the portfolio. One that has no deployment was added for this */
    Deployment *next; /* owned, and not yet planned; NULL to unload */
    bool has_new_hosts;
    char title[MODEL_NAME_BYTES + 64]; /* "scaling bloom" */
} Proposal;

/* `base` is what `serve` was started with. A model that is loaded gets `version`. */
bool proposal_read(const Wire__Order *order, Portfolio *portfolio, const Intent *base, int version,
                   Proposal *out, Error *err);
