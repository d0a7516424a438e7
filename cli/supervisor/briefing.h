/* Puts the wanted state into the coordinator's words. */
#pragma once

#include "cli/supervisor/change.h"
#include "cli/supervisor/reception.h"

/* `running` is the coordinator's plan, and `change` may be NULL. Call it after anything may have changed: it
 * sends only what is new. */
void briefing_give(Reception *reception, const LaunchPlan *running, const Portfolio *portfolio,
                   const Change *change);
