#include "engine/drafts/drafter.h"

bool draft_add(Draft *draft, int32_t token, float chance, Stakes stakes) {
    if (draft->end == draft->limit || draft->worth * chance < stakes.least_worth)
        return false;
    draft->chances[draft->end - draft->begin] = chance;
    draft->tokens[draft->end++] = token;
    draft->worth *= chance;
    return true;
}

float draft_worth_before(const Draft *draft, int position) {
    float worth = draft->worth_at_begin;
    for (int i = 0; i < position - draft->begin; i++)
        worth *= draft->chances[i];
    return worth;
}

void draft_cut(Draft *draft, int end) {
    draft->end = end;
    draft->worth = draft_worth_before(draft, end);
}

int draft_advance_constraint(const Draft *draft, int end) {
    Constraint *constraint = draft->request->constraint;
    Error ignored;
    bool allowed;
    for (int position = draft->begin; constraint && position < end; position++)
        if (!constraint->advance(constraint, draft->tokens[position], &allowed, &ignored) || !allowed)
            return position;
    return end;
}

void draft_rewind_constraint(const Draft *draft, int reached) {
    Constraint *constraint = draft->request->constraint;
    if (constraint && reached > draft->begin)
        constraint->rewind(constraint, reached - draft->begin);
}
