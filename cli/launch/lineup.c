#include "cli/launch/lineup.h"

#include <stdlib.h>

bool lineup_fill(Lineup *lineup, const bool *skipped, Error *err) {
    lineup->count = lineup->plan.worker.replicas;
    for (int i = 0; i < lineup->count; i++) {
        if (skipped && skipped[i])
            continue;
        lineup->members[i] = member_create(err);
        if (!lineup->members[i])
            return false;
        member_assign(lineup->members[i], &lineup->plan, i);
    }
    return true;
}

void lineup_stop(Lineup *lineup) {
    if (!lineup)
        return;
    EACH_MEMBER(member, lineup) {
        child_stop(&member->child);
    }
}

void lineup_free(Lineup *lineup) {
    if (!lineup)
        return;
    lineup_stop(lineup);
    EACH_MEMBER(member, lineup) {
        child_wait(&member->child);
        free(member);
    }
    free(lineup);
}
