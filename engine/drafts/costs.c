#include "engine/drafts/costs.h"

#include "common/base.h"

#include <math.h>

#define EXPECTED_SLOPE 0.1
#define LEAST_SLOPE 0.01
#define SLOPE_GAIN 0.2
#define UNIT_GAIN 0.4
/* A step that the host interrupted counts as only this much slower, as a logarithm. */
#define MOST_SURPRISE 0.4
/* Slopes drift back to what is expected, so that rows which once seemed dear are tried again. */
#define DRIFT 0.001

StepCosts costs_initial(void) {
    StepCosts costs = {0};
    for (int span = 0; span < COST_SPANS; span++)
        costs.slopes[span] = EXPECTED_SLOPE;
    return costs;
}

static int rows_in_span(int rows, int span) {
    int before = 1 << span, beyond = MAX(rows - before, 0);
    return span == COST_SPANS - 1 ? beyond : MIN(beyond, before);
}

double costs_of_rows(const StepCosts *costs, int rows) {
    double cost = 1;
    for (int span = 0; span < COST_SPANS; span++)
        cost += costs->slopes[span] * rows_in_span(rows, span);
    return cost;
}

/* This is one step of normalized least mean squares, on the logarithm of the time. */
void costs_learn(StepCosts *costs, int rows, double seconds) {
    if (!(seconds > 0))
        return;
    bool is_first = costs->unit == 0;
    double cost = costs_of_rows(costs, rows), novelty[COST_SPANS], norm = 1;
    if (is_first)
        costs->unit = seconds / cost;
    for (int span = 0; span < COST_SPANS; span++) {
        novelty[span] = rows_in_span(rows, span) / cost - costs->recent[span];
        norm += novelty[span] * novelty[span];
        costs->recent[span] += novelty[span] * (is_first ? 1 : UNIT_GAIN);
    }
    double surprise = fmax(fmin(log(seconds / (costs->unit * cost)), MOST_SURPRISE), -MOST_SURPRISE);
    costs->unit *= exp(surprise * UNIT_GAIN);
    for (int span = 0; span < COST_SPANS; span++) {
        double slope = costs->slopes[span] + SLOPE_GAIN * surprise * novelty[span] / norm;
        costs->slopes[span] = fmax(slope + DRIFT * (EXPECTED_SLOPE - slope), LEAST_SLOPE);
    }
}
