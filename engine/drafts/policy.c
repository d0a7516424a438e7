#include "engine/drafts/policy.h"

#include <math.h>

/* Chances are estimates, and a row costs a little that no step's time shows. */
#define LEAST_WORTH 0.1

/* An idle stage is nearly free, but ranks may share a host's memory, and a step that turns out to be wrong
 * still holds up the right one for a moment. */
#define LEAST_TOKENS_OF_A_STEP 0.3

Stakes policy_stakes(const StepCosts *costs, Opening opening) {
    int rows = MAX(opening.rows, 1);
    double cost = costs_of_rows(costs, rows), cheapest_row = INFINITY;
    for (int more = 1; more <= MAX_DRAFT_ROWS; more++)
        cheapest_row = fmin(cheapest_row, (costs_of_rows(costs, rows + more) - cost) / more);
    double tokens = opening.ahead.tokens + opening.rows, tokens_a_unit = tokens / (opening.ahead.cost + cost);
    return (Stakes){.least_worth = (float)fmax(cheapest_row * tokens_a_unit, LEAST_WORTH),
                    .tokens = tokens,
                    .seconds_a_token = tokens > 0 ? costs->unit / tokens_a_unit : 0};
}

/* How far a draft has been taken. */
typedef struct {
    int end;
    double worth; /* of the guess at `end`; 0 if there is none */
} Cursor;

/* `before` is the chance that all the tokens before `position` are right. */
static Cursor cursor_at(const Draft *draft, int position, double before) {
    return (Cursor){position, position < draft->end ? before * draft->chances[position - draft->begin] : 0};
}

static int worthiest(const Cursor *cursors, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        best = cursors[i].worth > cursors[best].worth ? i : best;
    return best;
}

static double rate_of(Outlook ahead, Outlook own) {
    return (ahead.tokens + own.tokens) / (ahead.cost + own.cost);
}

Outlook policy_trim(const StepCosts *costs, Opening opening, Draft *drafts, int count) {
    Cursor cursors[FULL_BATCH] = {0};
    int ends[FULL_BATCH];
    for (int i = 0; i < count; i++) {
        cursors[i] = cursor_at(&drafts[i], drafts[i].begin, drafts[i].worth_at_begin);
        ends[i] = drafts[i].begin;
    }
    /* A stage that stands idle lets the time of a step pass all the same. */
    Outlook best = {opening.rows, costs_of_rows(costs, opening.rows)}, own = best;
    for (int rows = opening.rows + 1; rows <= opening.most_rows; rows++) {
        int next = worthiest(cursors, count);
        if (cursors[next].worth == 0)
            break;
        own = (Outlook){own.tokens + cursors[next].worth, costs_of_rows(costs, rows)};
        cursors[next] = cursor_at(&drafts[next], cursors[next].end + 1, cursors[next].worth);
        if (own.tokens < LEAST_TOKENS_OF_A_STEP ||
            rate_of(opening.ahead, own) <= rate_of(opening.ahead, best))
            continue;
        best = own;
        for (int i = 0; i < count; i++)
            ends[i] = cursors[i].end;
    }
    for (int i = 0; i < count; i++)
        drafts[i].end = ends[i];
    return best;
}
