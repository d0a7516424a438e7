/* The slow part of deciding: asking hosts, and reading a model's headers. An errand runs on a thread of its
 * own, so that supervision goes on meanwhile. What it borrows must not change until it has been freed. */
#pragma once

#include "cli/supervisor/berth.h"
#include "cli/supervisor/portfolio.h"

typedef struct Errand Errand;

/* Asks the `wanted` hosts for a sign of life, again and again until all have given one or `seconds` have
 * passed. A busy host gets longer. `running` is the cluster's plan, which it borrows. */
Errand *errand_call_hosts(const LaunchPlan *running, const Hosts *hosts, const bool *wanted, double seconds,
                          Error *err);

/* Plans `next`, which replaces `old`, and fits it in among the portfolio's replicas. `old` may be NULL. It
 * borrows `running` and the plan of `old`, and only reads the rest before it returns. */
Errand *errand_plan(const LaunchPlan *running, const Portfolio *portfolio, const LlmStatus *status,
                    const Deployment *old, const Deployment *next, Error *err);

bool errand_is_over(const Errand *errand);

/* Makes it fail soon. */
void errand_call_off(Errand *errand);

/* These three are for an errand that is over, and the last two for one that has succeeded. */
bool errand_check(const Errand *errand, Error *err);
bool errand_has_answered(const Errand *errand, int host);

/* The caller frees the lineup, whose members are off. It has none for the replicas that the berth keeps. */
Lineup *errand_take_lineup(Errand *errand, Berth *berth, Error *err);

/* Calls it off, and waits some seconds for it. Accepts NULL. */
void errand_free(Errand *errand);
