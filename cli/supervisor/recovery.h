/* Proposes the changes that no user orders: doing without hosts that are lost, and taking them back.
 *
 * When a model has no replica left, its hosts are called. One that stays silent for some seconds is lost, and
 * the model is planned again on the rest. Lost hosts are then called now and then, until presence.h trusts
 * them. */
#pragma once

#include "cli/supervisor/errand.h"
#include "cli/supervisor/proposal.h"

/* Starts as {0}. */
typedef struct {
    Errand *call; /* NULL while none is out */
    Service *service;
    bool is_rescue; /* the call looks for lost hosts, and not for those that have returned */
} Recovery;

/* Call it often while no change is under way. Returns whether it has filled in a proposal. */
bool recovery_advance(Recovery *recovery, const LaunchPlan *running, const Portfolio *portfolio,
                      const LlmStatus *status, Proposal *out);

/* Gives up any call, and returns whether it has ended. That must come before the portfolio or `running`
 * changes. */
bool recovery_yield(Recovery *recovery);

/* Says what came of the last proposal. `failure` is NULL if it was carried out. */
void recovery_note_outcome(Recovery *recovery, const Error *failure);
