/* The replicas of one plan: one version of a model, in one shape. */
#pragma once

#include "cli/launch/member.h"

typedef struct {
    LaunchPlan plan;
    int count;
    Member *members[MAX_REPLICAS]; /* owned; NULL for a replica that another lineup has */
} Lineup;

/* Goes through the members that are there. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here. */
#define EACH_MEMBER(member, lineup)                                                                         \
    for (Member *const *at_ = (lineup)->members, *member; at_ < (lineup)->members + (lineup)->count; at_++) \
        if ((member = *at_))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Gives a zeroed lineup, once it has a plan, a member that is off for each replica. `skipped` is NULL, or
 * marks the replicas that get none. */
bool lineup_fill(Lineup *lineup, const bool *skipped, Error *err);

/* Asks all its programs to end, without waiting. Accepts NULL. */
void lineup_stop(Lineup *lineup);

/* Returns once its programs have ended. Accepts NULL. */
void lineup_free(Lineup *lineup);
