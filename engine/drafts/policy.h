/* Decides which guesses get rows: those that make the most tokens a second, as far as can be expected.
 *
 * A guess is worth the chance that it and all before it are right, since it then yields one more token.
 * Guesses are taken from all the drafts in order of worth, up to where the tokens over the time are highest.
 */
#pragma once

#include "engine/drafts/costs.h"
#include "engine/drafts/drafter.h"

/* With this many requests in a step, its time is all arithmetic, and a row costs as much as it can bring. */
enum { FULL_BATCH = 32 };

/* What some steps are expected to give and to take, the latter in the units of StepCosts. */
typedef struct {
    double tokens, cost;
} Outlook;

/* The step that is being filled. */
typedef struct {
    int rows; /* that it has for certain, one for each draft; or 0 if it is all guesses, for an idle stage */
    int most_rows; /* that it may have */
    Outlook ahead; /* the steps in flight before it */
} Opening;

Stakes policy_stakes(const StepCosts *costs, Opening opening);

/* Cuts each draft's `end` back to the guesses that are worth their rows, and returns the step's own outlook.
 * There are fewer than FULL_BATCH drafts. */
Outlook policy_trim(const StepCosts *costs, Opening opening, Draft *drafts, int count);
