/* Learns how the time of a decoding step grows with its rows. A second row adds a twentieth to a step on one
 * processor, and over half on another, so this is measured and not assumed.
 *
 * The curve is a line that bends at each power of two, in units of a step of one row. That unit drifts with
 * the contexts' length and the host's load, so it is followed apart, and the curve learns only from how a
 * step compares with the few before it. */
#pragma once

enum { COST_SPANS = 6 };

typedef struct {
    double
        slopes[COST_SPANS]; /* what a row adds: the second, the third and fourth, the next four, and so on */
    double unit;            /* in seconds; 0 until a step has been timed */
    double recent[COST_SPANS]; /* how much each slope has weighed in the steps that gave the unit */
} StepCosts;

StepCosts costs_initial(void);

/* In units. */
double costs_of_rows(const StepCosts *costs, int rows);

void costs_learn(StepCosts *costs, int rows, double seconds);
